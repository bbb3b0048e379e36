//! The life of the keeper's program: its start, its output and its end.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use codexd_proto::conditions::Conditions;
use codexd_proto::keeper::exit::Exit;
use codexd_proto::keeper::report::Report;
use codexd_proto::keeper::{self, Empty, Launch};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::signal::unix::{self as signals, SignalKind};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::family::Family;
use super::lines::Lines;
use crate::process::{Mark, conditions};

/// How long a program may live on with its standard output closed.
const MUTE: Duration = Duration::from_millis(500);
const CHUNK_BYTES: usize = 64 << 10;
/// The most that a pipe holds: what a program can have written before its exit, unread.
const PIPE_BYTES: usize = 1 << 20;
/// This many reads in a row without a pause of `LULL` are a flood.
const FLOOD_READS: usize = 1000;
const LULL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Ordered,
    Abandoned,
}

#[derive(Clone)]
pub struct Stopper(watch::Sender<Option<Stop>>);

impl Stopper {
    pub fn stop(&self, why: Stop) {
        self.0.send_modify(|stop| *stop = stop.or(Some(why)));
    }

    async fn stopped(&self) -> Stop {
        let stop = self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|stop| *stop);
        stop.unwrap_or(Stop::Ordered)
    }
}

pub struct Controls {
    pub stopper: Stopper,
    go: CancellationToken,
    input: mpsc::UnboundedSender<Bytes>,
}

impl Controls {
    pub fn go(&self) {
        self.go.cancel();
    }

    pub fn write(&self, data: Bytes) {
        let _ = self.input.send(data);
    }
}

/// The reports are the program's output, then one `Exit`, then `Clean`.
pub fn supervise(launch: Launch, mark: Mark) -> (Controls, mpsc::Receiver<Report>) {
    let (input, queue) = mpsc::unbounded_channel();
    let (reports, receiver) = mpsc::channel(1);
    let go = CancellationToken::new();
    let stopper = Stopper(watch::Sender::new(None));
    let controls = Controls { stopper: stopper.clone(), go: go.clone(), input };
    tokio::spawn(async move {
        let wanted = tokio::select! {
            biased;
            _ = stopper.stopped() => false,
            () = go.cancelled() => true,
        };
        let lived = if wanted {
            live(launch, mark, queue, &stopper, &reports).await
        } else {
            Err(io::Error::other("it was stopped first"))
        };
        if let Err(error) = lived {
            let _ = reports.send(exited(Exit::NotStarted(error.to_string()))).await;
        }
        let _ = reports.send(Report::Clean(Empty {})).await;
    });
    (controls, receiver)
}

/// Fails only before the program starts, and otherwise returns when no descendant is left.
async fn live(
    launch: Launch,
    mark: Mark,
    mut queue: mpsc::UnboundedReceiver<Bytes>,
    stopper: &Stopper,
    reports: &mpsc::Sender<Report>,
) -> io::Result<()> {
    let deaths = signals::signal(SignalKind::child())?;
    let (its_input, input) = io::pipe()?;
    let (output, its_output) = io::pipe()?;
    let (errors, its_errors) = io::pipe()?;
    let mut input = pipe::Sender::from_owned_fd(input.into())?;
    let reader = |fd: io::PipeReader| pipe::Receiver::from_owned_fd(OwnedFd::from(fd));
    let output = reader(output)?;
    let errors = reader(errors)?;
    let pid = command(&launch, mark, [its_input.into(), its_output.into(), its_errors.into()])
        .spawn()?
        .id();
    let feeder = tokio::spawn(async move {
        input.write_all(&launch.input).await?;
        while launch.interactive
            && let Some(data) = queue.recv().await
        {
            input.write_all(&data).await?;
        }
        io::Result::Ok(())
    });

    let exit = watch::Sender::new(None);
    let ended = CancellationToken::new();
    let closed = CancellationToken::new();
    let mut family = Family { program: pid as i32, known: Vec::new(), deaths, exit: exit.clone() };
    let end_all = async {
        let mute = async {
            closed.cancelled().await;
            sleep(MUTE).await;
        };
        let cause = tokio::select! {
            () = family.program_exit() => None,
            stop = stopper.stopped() => {
                (stop == Stop::Abandoned).then_some(Exit::Abandoned(Empty {}))
            }
            () = mute => Some(Exit::Mute(Empty {})),
        };
        feeder.abort();
        family.end(Duration::from_millis(launch.grace_ms), cause).await;
    };
    let relay_output = async {
        let mut lines = Lines::new(launch.max_line_bytes as usize);
        relay(output, &ended, reports, |chunk| lines.feed(chunk)).await;
        closed.cancel();
        for report in lines.finish() {
            let _ = reports.send(report).await;
        }
    };
    let relay_errors =
        relay(errors, &ended, reports, |chunk| vec![Report::Stderr(Bytes::copy_from_slice(chunk))]);
    let report_all = async {
        let await_exit = async {
            let exit =
                exit.subscribe().wait_for(Option::is_some).await.ok().and_then(|e| e.clone());
            ended.cancel();
            exit
        };
        if let ((), (), Some(exit)) = tokio::join!(relay_output, relay_errors, await_exit) {
            let _ = reports.send(exited(exit)).await;
        }
    };
    tokio::join!(end_all, report_all);
    Ok(())
}

fn command(launch: &Launch, mark: Mark, [input, output, errors]: [Stdio; 3]) -> Command {
    let variables = launch.environment.iter().filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let mut command = Command::new(OsStr::from_bytes(&launch.program));
    command.args(launch.arguments.iter().map(|argument| OsStr::from_bytes(argument)));
    command.env_clear().env(Mark::VARIABLE, mark.to_string());
    for (name, value) in variables {
        if name != Conditions::VARIABLE {
            command.env(name, value);
        } else if let Ok(callers) = value.to_string_lossy().parse() {
            conditions::impose(&mut command, callers);
        }
    }
    // The program gets its own process group, so that a signal to that group misses the keeper.
    command.current_dir(OsStr::from_bytes(&launch.directory)).process_group(0);
    command.stdin(input).stdout(output).stderr(errors);
    command
}

fn exited(exit: Exit) -> Report {
    Report::Exit(keeper::Exit { exit: Some(exit) })
}

/// Reports what a pipe brings until it closes, or until the program has `ended` and the pipe is
/// drained: a grandchild may hold it open for ever.
async fn relay(
    mut pipe: pipe::Receiver,
    ended: &CancellationToken,
    reports: &mpsc::Sender<Report>,
    mut frame: impl FnMut(&[u8]) -> Vec<Report>,
) {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut drained = 0;
    let mut streak = 0;
    let mut read_at = Instant::now();
    while drained < PIPE_BYTES {
        let read = tokio::select! {
            biased;
            // Read from the kernel directly, as tokio may not have heard of the last bytes yet.
            () = ended.cancelled() => {
                let length = rustix::io::read(&pipe, &mut chunk).ok();
                drained += length.unwrap_or(0);
                length
            }
            read = pipe.read(&mut chunk) => read.ok(),
        };
        let Some(length @ 1..) = read else { return };
        for report in frame(&chunk[..length]) {
            let _ = reports.send(report).await;
        }
        streak = if read_at.elapsed() < LULL { streak + 1 } else { 0 };
        read_at = Instant::now();
        // In a flood, short lines are left to gather, or each would wake the keeper and the daemon.
        if streak > FLOOD_READS && length < CHUNK_BYTES / 4 {
            sleep(Duration::from_millis(1)).await;
        }
    }
}
