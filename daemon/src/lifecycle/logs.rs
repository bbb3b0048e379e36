//! The daemon's log: a few files of bounded size in the state directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use codexd_proto::Home;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::error::{Context, Result};
use crate::{redact, store};

const FILE_BYTES: u64 = 4 << 20;
const OLD_FILES: usize = 3;

pub fn init(home: &Home) {
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    // Only codexd's own events are logged: a library's debug output could hold a prompt.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    tracing_subscriber::registry()
        .with(lines.with_writer(Mutex::new(Log(home.log()))))
        .with(ours)
        .init();
    let store = home.store();
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!("{panic}");
        print(panic);
        store::doubt(&store);
        // Half a daemon is worse than none: the next one takes all work over.
        std::process::abort();
    }));
}

/// Each write is one whole entry, and is redacted. Entries are rare, so the file is not kept open.
struct Log(PathBuf);

impl Log {
    /// The log becomes `.1`, that becomes `.2`, and so on.
    fn rotate(&self) -> io::Result<()> {
        let old = |number: usize| self.0.with_added_extension(number.to_string());
        for number in (1..OLD_FILES).rev() {
            let _ = fs::rename(old(number), old(number + 1));
        }
        fs::rename(&self.0, old(1))
    }
}

impl Write for Log {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        if fs::metadata(&self.0).is_ok_and(|log| log.len() > FILE_BYTES) {
            self.rotate()?;
        }
        let mut file = File::options().create(true).append(true).open(&self.0)?;
        file.write_all(redact::text(&String::from_utf8_lossy(entry)).as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Tells the launcher that the daemon is ready.
pub fn detach_stderr() -> Result<()> {
    let null = File::options().write(true).open("/dev/null").context("/dev/null")?;
    rustix::stdio::dup2_stderr(null).context("closing standard error")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_entries_are_kept_in_a_bounded_number_of_files() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = Log(directory.path().join("a.log"));
        for number in 0..6 {
            log.write_all(format!("{number}").as_bytes()).unwrap();
            File::options().write(true).open(&log.0).unwrap().set_len(FILE_BYTES + 1).unwrap();
        }
        let first_byte = |name| fs::read(directory.path().join(name)).ok().map(|it| it[0]);
        let kept = ["a.log", "a.log.1", "a.log.3", "a.log.4"].map(first_byte);
        assert_eq!(kept, [Some(b'5'), Some(b'4'), Some(b'2'), None]);
    }
}
