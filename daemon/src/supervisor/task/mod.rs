//! The task that owns one Codex process, from the keeper's first report to confirmed cleanup.
//!
//! Its rule: fold reports, commit them with their position, and only then tell anyone, the keeper
//! included. A crash at any point therefore loses nothing and repeats nothing.

mod commit;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use codexd_proto::ids::WorkId;
use codexd_proto::keeper::order::Order;
use codexd_proto::keeper::report::Report;
use codexd_proto::keeper::{self, Empty};
use codexd_proto::replies::{CleanupMethod, Exit};
use codexd_proto::socket;
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::commit::{Commit, Waiter};
use super::cleanup::Case;
use super::handle::{Handle, Message};
use super::listener::Listener;
use super::record::{ProcessRecord, Role};
use super::shared::Shared;
use super::strays;
use crate::codex::last_message;
use crate::process::link::{self, Link};
use crate::process::sweep::{self, Remains};
use crate::process::{Process, ProcessTable, SUBREAPING};
use crate::time::{Backoff, if_some};
use crate::turns::{Kind, Turn, rollout};
use crate::{blocking, fault};

/// How long output that nobody is waiting for may gather for one commit, and how much of it.
const GATHER: Duration = Duration::from_millis(100);
const GATHER_BYTES: usize = 2 << 20;
/// How long killed processes may take to vanish before their cleanup counts as pending.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct ProcessTask {
    shared: Arc<Shared>,
    listener: Listener,
    messages: mpsc::UnboundedReceiver<Message>,
    published: watch::Sender<ProcessRecord>,
    stopping: bool,
    /// When the next commit is due, if there is anything to commit.
    commit_at: Option<Instant>,
    gathered: usize,
    /// Those who wait for the next commit.
    waiters: Vec<Waiter>,
    /// The commit under way. Reports and messages are taken meanwhile, and share the next one.
    committing: Option<Commit>,
}

impl ProcessTask {
    pub fn spawn(
        shared: &Arc<Shared>,
        record: ProcessRecord,
        turns: Vec<(WorkId, Turn)>,
    ) -> Handle {
        let (sender, messages) = mpsc::unbounded_channel();
        let published = watch::Sender::new(record.clone());
        let handle = Handle { messages: sender, record: published.subscribe() };
        let mut listener = Listener::new(record, turns, shared.settings.answer_time);
        listener.taps = shared.taps.clone();
        let turns =
            listener.tracks.iter().map(|(work, track)| (work.clone(), track.stored.subscribe()));
        shared.turns.lock().extend(turns);
        shared.processes.send_modify(|all| _ = all.insert(handle.id(), handle.clone()));
        let shared = shared.clone();
        let stopping = listener.record.exit.is_some() || listener.record.overdue;
        let task = Self {
            shared,
            listener,
            messages,
            published,
            stopping,
            commit_at: None,
            gathered: 0,
            waiters: Vec::new(),
            committing: None,
        };
        if task.listener.record.overdue {
            task.shared.cleanup.reopen_case(task.case(sweep::KEEPER_METHOD));
        }
        tokio::spawn(task.run());
        handle
    }

    async fn run(mut self) {
        let id = self.listener.record.id.clone();
        let keeper = self.listener.record.keeper.clone();
        let mut backoff = Backoff::new(5, 1000);
        let (method, link) = loop {
            let position = self.listener.record.position;
            let error = match Link::attach(&self.shared.home, &id, position).await {
                Ok(mut link) => match self.serve(&mut link).await {
                    Ok(method) => break (method, Some(link)),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            let unreachable =
                socket::is_absent(&error) || error.kind() == io::ErrorKind::Unsupported;
            if unreachable || matches!(keeper.find(), Ok(None)) {
                tracing::warn!(process = %id, "lost the keeper: {error}");
                break (self.sweep().await, None);
            }
            backoff.pause().await;
        };
        let method = self.outwait_suspects(method, link.as_ref()).await;
        self.shared.cleanup.close_cases(&id);
        self.listener.cleaned(method);
        self.commit_now().await;
        self.shared.turns.lock().retain(|work, _| !self.listener.tracks.contains_key(work));
        self.messages.close();
        while self.messages.try_recv().is_ok() {}
        if let Some(link) = &link {
            link.order(Order::Dismiss(Empty {}));
        }
        let buried = tokio::spawn(async move { sweep::bury(&keeper).await });
        if method != CleanupMethod::Forgotten {
            let _ = buried.await;
        }
        let _ = fs::remove_file(link::socket_path(&self.shared.home, &id));
        self.shared.processes.send_modify(|all| _ = all.remove(&id));
    }

    /// Returns when no process is left, or when a person has written them off.
    async fn serve(&mut self, link: &mut Link) -> io::Result<CleanupMethod> {
        link.order(Order::Go(Empty {}));
        self.listener.attached();
        // Repeat the stored position. The last daemon may have died before it sent that, and the
        // keeper's buffer may be full.
        link.order(Order::Stored(self.published.borrow().position));
        let mut stop_ordered = false;
        let mut overdue_at = None;
        let mut written_off = None;
        loop {
            if self.next_commit().is_some_and(|due| due <= Instant::now()) {
                // Send the orders before the commit. After it, the keeper does not repeat the
                // reports that caused them.
                self.listener.orders().for_each(|order| link.order(order));
                self.begin_commit();
            }
            self.stopping |= self.listener.enforce() || self.listener.record.exit.is_some();
            self.listener.orders().for_each(|order| link.order(order));
            if self.stopping && !std::mem::replace(&mut stop_ordered, true) {
                link.order(Order::Stop(Empty {}));
                overdue_at = Some(Instant::now() + self.shared.settings.stop_grace + PATIENCE);
            }
            if self.published.borrow().overdue && written_off.is_none() {
                overdue_at = None;
                written_off = Some(self.await_write_off());
            }
            // While the store takes nothing, output stays with the keeper.
            let has_room = self.gathered <= GATHER_BYTES;
            let next_commit = self.next_commit();
            tokio::select! {
                () = if_some(self.committing.as_mut().map(Commit::stored)) => {
                    self.publish().await;
                    link.order(Order::Stored(self.published.borrow().position));
                }
                report = link.report(), if has_room => match report? {
                    (_, Report::Clean(_)) => return Ok(sweep::KEEPER_METHOD),
                    (_, Report::Memo(memo)) => self.listener.remember(memo),
                    (number, report) => self.take(number, report).await,
                },
                Some(message) = self.messages.recv() => match message {
                    Message::Dismiss => link.order(Order::Dismiss(Empty {})),
                    message => self.obey(message),
                },
                () = if_some(next_commit.map(sleep_until)) => {}
                () = if_some(overdue_at.map(sleep_until)) => {
                    overdue_at = None;
                    self.listener.record.overdue = true;
                    self.commit_within(Duration::ZERO);
                }
                method = if_some(written_off.as_mut()) => {
                    self.listener.exited(Exit::Stuck);
                    return Ok(method);
                }
            }
        }
    }

    async fn take(&mut self, number: u64, report: Report) {
        if std::mem::replace(&mut self.listener.record.position, number) == 0 {
            self.listener.announce("session.started", json!({}));
        }
        self.gathered += report.encoded_len();
        match report {
            Report::Lines(lines) => self.listener.lines(&lines),
            Report::Oversized(line) => self.listener.oversized(line),
            Report::Stderr(bytes) => self.listener.record.capture.add_stderr(&bytes),
            Report::Exit(keeper::Exit { exit }) => {
                fault::point("exit seen").await;
                self.listener.exited(exit.map_or(Exit::Code(-1), Exit::from));
                self.read_rollouts();
                self.write_last_messages();
                // `Clean` usually follows at once, and both then take one commit.
                return self.commit_within(Duration::from_millis(5));
            }
            Report::Protocol(_) | Report::Memo(_) | Report::Clean(_) => {}
        }
        if let Some(quota) = self.listener.quota.take() {
            self.shared.note_quota(&self.listener.record.claimant, quota);
        }
        self.commit_within(GATHER);
    }

    fn read_rollouts(&mut self) {
        if self.listener.record.role == Role::Exec {
            let turns = self.listener.tracks.values_mut().map(|track| &mut track.turn);
            if let Some(quota) = blocking::run(|| turns.filter_map(rollout::complete).last()) {
                self.shared.note_quota(&self.listener.record.claimant, quota);
            }
        }
    }

    /// Runs before the commit, so that whoever learns of the exit finds the file.
    fn write_last_messages(&mut self) {
        for turn in self.listener.tracks.values_mut().map(|track| &mut track.turn) {
            if let Kind::Session { last_message: Some(file), .. } = &turn.kind
                && let Some(answer) = &turn.messages.answer
                && let Err(error) =
                    blocking::run(|| last_message::write(&file.path, answer, file.umask))
            {
                turn.warnings.push(format!("output_last_message was not written: {error}"));
            }
        }
    }

    fn obey(&mut self, message: Message) {
        let listener = &mut self.listener;
        match message {
            Message::Unfollow { work, reply } => {
                listener.record.works.remove(&work);
                let track = listener.tracks.get(&work);
                if track.is_some_and(|track| track.turn.kind.outlives_turns()) {
                    // A thread's record stays, so a later daemon must see that it is not loaded.
                    listener.close(&work);
                    self.after_next_commit(Waiter::Unfollow { work, reply });
                } else {
                    listener.tracks.remove(&work);
                    self.after_present_commit(Waiter::Unfollow { work, reply });
                }
            }
            // Codex has exited. The sender learns that when its message is dropped.
            _ if listener.record.exit.is_some() => {}
            Message::Request { method, params, reply } => listener.request(&method, params, reply),
            Message::RequestOnce { work, key, method, params } => {
                listener.request_once(&work, &key, &method, params);
            }
            Message::Follow { work, turn, reply } => {
                let stored = listener.follow(work.clone(), *turn);
                self.after_next_commit(Waiter::Follow { work, stored, reply });
            }
            Message::Answer { id, answer, reply } => {
                let was_pending = listener.answer(&id, answer);
                self.after_next_commit(Waiter::Answer { was_pending, reply });
            }
            Message::Unredacted { id, reply } => {
                drop(reply.send(listener.unredacted.get(&id).cloned()))
            }
            Message::Halt { work, why } => {
                listener.halt(&work, why);
                self.commit_within(Duration::ZERO);
            }
            Message::AwaitUnload { thread, reply } => listener.await_unload(thread, reply),
            Message::Stop | Message::Dismiss => self.stopping = true,
        }
    }

    /// Lists as pending the processes that a living keeper has not ended in time, while the keeper
    /// goes on trying. The future ends when a person writes them off.
    fn await_write_off(&self) -> Pin<Box<dyn Future<Output = CleanupMethod> + Send>> {
        let shared = self.shared.clone();
        let case = self.case(sweep::KEEPER_METHOD);
        let keeper = self.listener.record.keeper.clone();
        Box::pin(async move {
            let look = || {
                let keeper = keeper.find()?.ok_or(io::ErrorKind::NotFound)?;
                keeper.signal(Signal::CONT);
                let left = ProcessTable::read()?.kin_of(&keeper);
                // Never report an empty list: only the keeper's `Clean` report closes this case.
                Ok(if left.is_empty() { vec![keeper] } else { left })
            };
            shared.cleanup.confirm(case, Duration::ZERO, look).await
        })
    }

    /// Ends the processes that a dead keeper has left behind.
    async fn sweep(&mut self) -> CleanupMethod {
        let ProcessRecord { keeper, mark, .. } = self.listener.record.clone();
        let remains = Remains::of(keeper, mark);
        let rebooted = remains.method == CleanupMethod::Reboot;
        self.listener.exited(if rebooted { Exit::Reboot } else { Exit::KeeperLost });
        self.commit_now().await;
        self.confirm(remains.method, || remains.sweep()).await
    }

    /// Keeps cleanup unconfirmed while an orphan lives that may be from one of the turns.
    async fn outwait_suspects(
        &mut self,
        method: CleanupMethod,
        link: Option<&Link>,
    ) -> CleanupMethod {
        if SUBREAPING || method != CleanupMethod::Mark {
            return method;
        }
        self.commit_now().await;
        // The keeper can do nothing about them, and must not start a daemon for their sake.
        link.inspect(|link| link.order(Order::Dismiss(Empty {})));
        let turns = Vec::from_iter(self.listener.tracks.values().map(|track| track.turn.clone()));
        let look = || {
            let table = ProcessTable::read()?;
            Ok(turns.iter().flat_map(|turn| strays::suspects(&table, turn)).collect())
        };
        self.confirm(method, look).await
    }

    /// Takes messages until `look` finds no process, or a person has written them off.
    async fn confirm(
        &mut self,
        method: CleanupMethod,
        look: impl FnMut() -> io::Result<Vec<Process>>,
    ) -> CleanupMethod {
        let shared = self.shared.clone();
        let patience = if self.listener.record.overdue { Duration::ZERO } else { PATIENCE };
        let overdue_at = Instant::now() + patience;
        let confirmed = shared.cleanup.confirm(self.case(method), patience, look);
        tokio::pin!(confirmed);
        loop {
            tokio::select! {
                method = &mut confirmed => return method,
                () = sleep_until(overdue_at), if !self.listener.record.overdue => {
                    self.listener.record.overdue = true;
                    self.commit_now().await;
                }
                Some(message) = self.messages.recv() => {
                    self.obey(message);
                    if !self.waiters.is_empty() {
                        self.commit_now().await;
                    }
                }
            }
        }
    }

    fn case(&self, method: CleanupMethod) -> Case {
        let Listener { record, tracks, .. } = &self.listener;
        Case::new(
            &record.id,
            &record.claimant.subject,
            method,
            tracks.values().map(|track| &track.turn),
        )
    }
}
