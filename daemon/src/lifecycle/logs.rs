//! The daemon's log: a few files of bounded size in the state directory.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use codexd_proto::Home;
use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::error::{Context, Result};
use crate::{redact, store};

const FILE_BYTES: usize = 4 << 20;
const OLD_FILES: usize = 3;

pub fn init(home: &Home) {
    let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
    let files =
        FileRotate::new(home.log(), AppendCount::new(OLD_FILES), limit, Compression::None, None);
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    // Only codexd's own events are logged: a library's debug output could hold a prompt.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    tracing_subscriber::registry()
        .with(lines.with_writer(Mutex::new(Redacting(files))))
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

/// Each write is one whole entry.
struct Redacting<W>(W);

impl<W: Write> Write for Redacting<W> {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        self.0
            .write_all(redact::text(&String::from_utf8_lossy(entry)).as_bytes())
            .map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Tells the launcher that the daemon is ready.
pub fn detach_stderr() -> Result<()> {
    let null = File::options().write(true).open("/dev/null").context("/dev/null")?;
    rustix::stdio::dup2_stderr(null).context("closing standard error")
}
