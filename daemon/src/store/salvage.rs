//! Making a new store of all that can still be read in a damaged one.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::ops::Bound;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::{panic, thread};

use jiff::Timestamp;
use redb::{
    BackendError, ConcurrencyMode, Database, ReadableDatabase, ReadableTable, StorageBackend,
    TableError,
};

use super::{AnyTable, file, format, row};
use crate::error::{Context, Result};

/// The most spans that are tried in each table. A pass that ends in a panic leaves its thread
/// behind.
const MAX_SPANS: usize = 12;

#[derive(Default)]
pub struct Report {
    /// Where the damaged file is now.
    pub old_store: PathBuf,
    pub saved: usize,
    /// The records that were found damaged, each as `table/key`.
    pub damaged: BTreeSet<String>,
    /// The tables of which an unknown part could not be reached.
    pub incomplete: BTreeSet<&'static str>,
    /// The file had no checksums, so a saved record may be wrong.
    pub unverified: bool,
}

impl Report {
    pub fn may_lack(&self, table: AnyTable) -> bool {
        let is_of_it = |record: &String| record.split('/').next() == Some(table.name);
        self.incomplete.contains(table.name) || self.damaged.iter().any(is_of_it)
    }
}

/// Salvages the store at `path`. Call this only while no daemon runs. The old file is kept under
/// another name.
pub fn run(path: &Path, tables: &[AnyTable]) -> Result<Report> {
    outlive_panics_of_readers();
    let mut stored_format = None;
    read(path, format::META, &Span::ALL, false, |key, number| {
        stored_format = stored_format
            .or(serde_json::from_slice(&number).ok().filter(|_| key == format::FORMAT_KEY));
        Ok(())
    })?;
    if let Some(newer) = stored_format.filter(|stored| *stored > format::CURRENT) {
        return Err(format::too_new(newer));
    }
    let draft = file::draft(path)?;
    let write = draft.begin_write()?;
    let mut report = Report::default();
    for table in tables {
        let mut rows = write.open_table(row::definition(table.name))?;
        let mut save = |key: &str, row: Vec<u8>| {
            // Where the format's number is lost, the first row with a checksum tells.
            if stored_format.is_none() && row::unwrap(table.name, key, &row).is_some() {
                stored_format = Some(format::CURRENT);
            }
            let is_bare = stored_format
                .map_or_else(|| (table.decodes)(&row), |it| it == format::WITHOUT_CHECKSUMS);
            report.unverified |= is_bare;
            let row = if is_bare { row::wrap(table.name, key, row) } else { row };
            if row::unwrap(table.name, key, &row).is_some_and(table.decodes) {
                report.saved += usize::from(rows.insert(key, &*row)?.is_none());
            } else {
                report.damaged.insert(format!("{}/{}", table.name, key.escape_debug()));
            }
            Ok(())
        };
        if !copy(path, table.name, &mut save)? {
            report.incomplete.insert(table.name);
        }
    }
    write.commit()?;
    let now = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    report.old_store = path.with_extension(format!("damaged-{now}.redb"));
    fs::hard_link(path, &report.old_store).context(path.display())?;
    file::install(path, draft).map(|()| report)
}

/// The keys above one and up to another.
#[derive(Clone)]
struct Span {
    after: Option<String>,
    until: Option<String>,
}

impl Span {
    const ALL: Self = Self { after: None, until: None };

    /// A key near the middle of the span. Most keys are hexadecimal, or begin with a number.
    fn middle(&self) -> Option<String> {
        let after = self.after.as_deref().unwrap_or("0");
        let until = self.until.as_deref().unwrap_or("g");
        let longer = (0..=after.len()).filter_map(|length| after.get(..length)).map(|start| {
            let keys = "0123456789abcdef".chars().map(|digit| format!("{start}{digit}"));
            Vec::from_iter(keys.filter(|key| after < &**key && &**key < until))
        });
        longer.into_iter().find_map(|keys| keys.get(keys.len() / 2).cloned())
    }
}

/// Reads up to the damage from both ends, and then tries again inside what is left. Returns whether
/// the table was read without meeting damage.
fn copy(
    path: &Path,
    table: &'static str,
    save: &mut impl FnMut(&str, Vec<u8>) -> Result<()>,
) -> Result<bool> {
    let mut spans = VecDeque::from([Span::ALL]);
    let mut is_whole = true;
    for _ in 0..MAX_SPANS {
        let Some(Span { mut after, mut until }) = spans.pop_front() else { break };
        let mut pass = |span: Span, backwards, reached: &mut Option<String>| {
            read(path, table, &span, backwards, |key, row| {
                *reached = Some(key.to_owned());
                save(key, row)
            })
        };
        if pass(Span { after: after.clone(), until: until.clone() }, false, &mut after)? {
            continue;
        }
        is_whole = false;
        pass(Span { after: after.clone(), until: until.clone() }, true, &mut until)?;
        let rest = Span { after, until };
        if let Some(middle) = rest.middle() {
            spans.push_back(Span { after: rest.after, until: Some(middle.clone()) });
            spans.push_back(Span { after: Some(middle), until: rest.until });
        }
    }
    Ok(is_whole)
}

/// A key and its row, or `None` at the end of the span.
type Next = Option<(String, Vec<u8>)>;

thread_local! {
    static READER: RefCell<Option<SyncSender<Next>>> = const { RefCell::new(None) };
}

/// One pass, on a thread of its own. Returns whether it came to the end of the span.
fn read(
    path: &Path,
    table: &'static str,
    span: &Span,
    backwards: bool,
    mut visit: impl FnMut(&str, Vec<u8>) -> Result<()>,
) -> Result<bool> {
    let file = File::open(path).context(path.display())?;
    let span = span.clone();
    let (sender, rows) = mpsc::sync_channel(1);
    thread::spawn(move || -> Result<()> {
        READER.set(Some(sender));
        let send = |next: Next| {
            READER.with_borrow(|sender| sender.as_ref().is_some_and(|to| to.send(next).is_ok()))
        };
        // Only a reader beside a live writer takes the file as it is, and checks nothing.
        let database = Database::builder()
            .set_concurrency_mode(ConcurrencyMode::SingleWriter)
            .open_read_only_with_backend(BesideAWriter(file))?;
        match database.begin_read()?.open_table(row::definition(table)) {
            Err(TableError::TableDoesNotExist(_)) => {}
            table => {
                let after = span.after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
                let until = span.until.as_deref().map_or(Bound::Unbounded, Bound::Included);
                let table = table?;
                let mut rows = table.range((after, until))?;
                while let Some(row) = if backwards { rows.next_back() } else { rows.next() } {
                    let (key, row) = row?;
                    if !send(Some((key.value().to_owned(), row.value().to_vec()))) {
                        return Ok(());
                    }
                }
            }
        }
        send(None);
        Ok(())
    });
    // Damaged pages can lead in a circle.
    let mut seen = BTreeSet::new();
    for next in rows {
        let Some((key, row)) = next else { return Ok(true) };
        visit(&key, row)?;
        if !seen.insert(key) {
            break;
        }
    }
    Ok(false)
}

/// redb can panic on a damaged page, and a panic aborts the program once this hook returns. So the
/// hook ends the reader's pass, and never returns.
fn outlive_panics_of_readers() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if READER.take().is_none() {
            return report(panic);
        }
        loop {
            thread::park();
        }
    }));
}

/// A file that answers redb's questions about locks as if a writer had it open.
#[derive(Debug)]
struct BesideAWriter(File);

type Answer<T> = std::result::Result<T, BackendError>;

impl StorageBackend for BesideAWriter {
    fn len(&self) -> Answer<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Answer<()> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, _: u64) -> Answer<()> {
        Err(BackendError::Unsupported)
    }

    fn sync_data(&self) -> Answer<()> {
        Err(BackendError::Unsupported)
    }

    fn write(&self, _: u64, _: &[u8]) -> Answer<()> {
        Err(BackendError::Unsupported)
    }

    fn try_lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Answer<bool> {
        Ok(true)
    }

    fn lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Answer<()> {
        Ok(())
    }

    fn unlock_range(&self, _: Bound<u64>, _: Bound<u64>) -> Answer<()> {
        Ok(())
    }

    /// A writer shows that it lives by locking single bytes. Ranges stand for other versions of
    /// redb.
    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Answer<bool> {
        Ok(start == end)
    }
}
