//! The programs that the daemon runs for itself, such as git and `notify`, and their orphans.
//!
//! The daemon is a subreaper for the sake of dead keepers, so these orphans come to it too. They
//! carry the daemon's own mark, which keeps a sweep from killing them, and are reaped here.

use std::io;
use std::ops::{Deref, DerefMut};
use std::process::{Output, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::signal::unix::Signal;

use super::sweep;

/// Lets the deaths of a burst gather, and leaves tokio the time to reap its own children.
const GATHER: Duration = Duration::from_millis(200);

/// The children whose exit status somebody waits for.
static AWAITED: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// A child process that is killed when this value is dropped.
pub struct Helper {
    child: Child,
    pid: u32,
}

impl Helper {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut awaited = AWAITED.lock();
        let child = command.kill_on_drop(true).spawn()?;
        let pid = child.id().unwrap_or_default();
        awaited.push(pid);
        Ok(Self { child, pid })
    }

    /// Runs the command to its end, with no input.
    pub async fn output(command: &mut Command) -> io::Result<Output> {
        let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut helper = Self::spawn(command)?;
        let stdout = read(helper.stdout.take());
        let stderr = read(helper.stderr.take());
        let (stdout, stderr, status) = tokio::try_join!(stdout, stderr, helper.wait())?;
        Ok(Output { status, stdout, stderr })
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        pipe.read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

impl Deref for Helper {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl DerefMut for Helper {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.child
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        AWAITED.lock().retain(|pid| *pid != self.pid);
    }
}

/// `deaths` is SIGCHLD.
pub async fn reap_orphans(mut deaths: Signal) {
    let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    loop {
        if matches!(waitid(WaitId::All, without_reaping), Ok(Some(_))) {
            let reap = || sweep::reap_dead_children(|pid| AWAITED.lock().contains(&pid));
            let _ = tokio::task::spawn_blocking(reap).await;
        }
        deaths.recv().await;
        tokio::time::sleep(GATHER).await;
    }
}
