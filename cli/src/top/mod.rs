//! `top`: a live view of all work. The daemon sends each change, and nothing is polled.

mod action;
mod draw;
mod rows;

use std::io::{self, IsTerminal};
use std::time::Duration;

use codexd_proto::api::output::Output;
use codexd_proto::client::Call;
use codexd_proto::replies::{LiveOverview, WorkEvents};
use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use ratatui::DefaultTerminal;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::StreamExt;

use self::action::Action;
use self::rows::Row;
use crate::daemon::Daemon;
use crate::failure::{Failure, Result};
use crate::logs::Log;
use crate::reply::{self, Reply};
use crate::{attach, print};

const FOLLOWED_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Top {
    /// Missing until the daemon has sent its first update.
    live: Option<LiveOverview>,
    rows: Vec<Row>,
    /// The id of the selected row. An index would not do, since rows come and go.
    selected: String,
    /// The log of the work that is followed, and the end of its text.
    followed: Option<(Log, String)>,
    /// The action that waits for a yes. An action names an id, so it can't slip to another row.
    proposed: Option<Action>,
    /// Whether the screen had room for all of the selected request.
    is_request_whole: bool,
    notice: String,
}

pub async fn run(daemon: &Daemon, json: bool) -> Result<()> {
    if json {
        let mut watch = daemon.begin("codexd.watch", json!({}));
        loop {
            print::json_line(&update(&mut watch).await?)?;
        }
    }
    if !io::stdout().is_terminal() {
        return Err(Failure::Usage(
            "top needs a terminal. Use `codexctl status`, or `codexctl top --json`.".to_owned(),
        ));
    }
    let mut top = Top::default();
    loop {
        let mut terminal = ratatui::try_init()?;
        let outcome = top.show(daemon, &mut terminal).await;
        drop(terminal);
        ratatui::restore();
        let Some(id) = outcome? else { return Ok(()) };
        if let Err(failure) = attach::run(daemon, Some(id)).await {
            top.notice = failure.to_string();
        }
    }
}

/// Waits for the next overview, which `--json` prints without decoding it.
async fn update(watch: &mut Call) -> Result<Value> {
    loop {
        match watch.next().await? {
            Output::Update(json) => return reply::parse(&json),
            Output::Reply(message) => return Ok(Reply::<IgnoredAny>::read(&message)?.json),
            Output::Progress(_)
            | Output::Question(_)
            | Output::Withdrawn(_)
            | Output::Outage(_) => {}
        }
    }
}

impl Top {
    /// Returns the id to attach to, or `None` if the person quits.
    async fn show(
        &mut self,
        daemon: &Daemon,
        terminal: &mut DefaultTerminal,
    ) -> Result<Option<String>> {
        let mut events = EventStream::new();
        let mut watch = daemon.begin("codexd.watch", json!({}));
        let mut terminate = signal(SignalKind::terminate())?;
        // The clock only keeps the times on the screen current.
        let mut clock = tokio::time::interval(Duration::from_secs(1));
        let mut acting = None;
        let mut reading = None;
        loop {
            terminal.draw(|frame| self.draw(frame))?;
            if let Some((log, _)) =
                self.followed.as_ref().filter(|(log, _)| !log.is_over && reading.is_none())
            {
                reading = Some(Box::pin(log.ask(daemon, true)));
            }
            tokio::select! {
                overview = update(&mut watch) => self.take(reply::decode(&overview?)?),
                Some(reply) = async { Some(reading.as_mut()?.await) } => {
                    reading = None;
                    self.extend_log(reply);
                }
                Some(notice) = async { Some(acting.as_mut()?.await) } => {
                    acting = None;
                    self.notice = notice;
                }
                event = events.next() => match event {
                    Some(Ok(Event::Key(key))) if key.is_press() => match self.press(key) {
                        Pressed::Quit => return Ok(None),
                        Pressed::Attach(id) => return Ok(Some(id)),
                        Pressed::Act(action) => acting = Some(Box::pin(action.perform(daemon))),
                        Pressed::Follow => reading = None,
                        Pressed::Nothing => {}
                    },
                    Some(Ok(_)) => {}
                    Some(Err(_)) | None => return Ok(None),
                },
                _ = terminate.recv() => return Ok(None),
                _ = clock.tick() => {}
            }
        }
    }

    /// A new request draws the selection, unless the person is in the middle of something.
    fn take(&mut self, live: LiveOverview) {
        let waited = self.rows.iter().filter(|row| row.request.is_some());
        let waited: Vec<_> = waited.map(|row| row.id.clone()).collect();
        self.rows = rows::of(&live);
        self.live = Some(live);
        let is_browsing = self.followed.is_some() || self.proposed.is_some();
        let is_new = |row: &Row| row.request.is_some() && !waited.contains(&row.id);
        let is_passed_over =
            |row: &Row| row.request.is_none() && !is_browsing && self.rows.iter().any(is_new);
        if self.row().is_none_or(is_passed_over) {
            self.selected = self.rows.first().map(|row| row.id.clone()).unwrap_or_default();
        }
    }

    fn extend_log(&mut self, reply: Result<WorkEvents>) {
        let Some((log, shown)) = &mut self.followed else { return };
        match reply {
            Ok(reply) => {
                let page = log.take(reply);
                shown.push_str(&log.render(&page));
                shown.drain(..shown.ceil_char_boundary(shown.len().saturating_sub(FOLLOWED_BYTES)));
            }
            Err(failure) => {
                self.notice = failure.to_string();
                self.followed = None;
            }
        }
    }

    fn row(&self) -> Option<&Row> {
        self.rows.iter().find(|row| row.id == self.selected)
    }

    fn press(&mut self, key: KeyEvent) -> Pressed {
        self.notice.clear();
        let proposed = self.proposed.take();
        let request = self.row().and_then(|row| row.request.as_ref());
        let request = request.map(|request| request.id.clone());
        match (key.code, proposed) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Pressed::Quit;
            }
            (KeyCode::Char('y'), Some(action)) => return Pressed::Act(action),
            (_, Some(_)) => {}
            (KeyCode::Char('q'), _) => return Pressed::Quit,
            (KeyCode::Down | KeyCode::Char('j'), _) => return self.select(1),
            (KeyCode::Up | KeyCode::Char('k'), _) => return self.select(-1),
            (KeyCode::Enter | KeyCode::Char('f') | KeyCode::Esc, _) => {
                let is_wanted = self.followed.is_none() && key.code != KeyCode::Esc;
                let row = self.row().filter(|_| is_wanted);
                self.followed = row.map(|row| (Log::of(row.work.clone()), String::new()));
                return Pressed::Follow;
            }
            (KeyCode::Char('t'), _) if let Some(row) = self.row() => {
                return Pressed::Attach(row.id.clone());
            }
            (KeyCode::Char('a' | 'd'), _) if request.is_none() => {
                self.notice = "That row waits for no answer.".to_owned()
            }
            (KeyCode::Char('a'), _) if !self.is_request_whole => {
                self.notice = "Not all of it fits here. See `codexctl approvals`.".to_owned()
            }
            (KeyCode::Char('a'), _) => self.proposed = request.map(Action::Approve),
            (KeyCode::Char('d'), _) => self.proposed = request.map(Action::Deny),
            (KeyCode::Char('c'), _) => {
                self.proposed = self.row().and_then(|row| row.cancel.clone())
            }
            _ => {}
        }
        Pressed::Nothing
    }

    fn select(&mut self, step: isize) -> Pressed {
        let at = self.rows.iter().position(|row| row.id == self.selected).unwrap_or(0);
        let Some(row) = self.rows.get(at.saturating_add_signed(step)) else {
            return Pressed::Nothing;
        };
        self.selected = row.id.clone();
        self.followed = self.followed.take().map(|_| (Log::of(row.work.clone()), String::new()));
        Pressed::Follow
    }
}

enum Pressed {
    Nothing,
    /// The work that is followed has changed.
    Follow,
    Act(Action),
    Attach(String),
    Quit,
}
