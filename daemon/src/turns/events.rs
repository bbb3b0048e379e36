//! The event log: one bounded stream for each piece of work, with cursors 1, 2, 3…

use std::ops::ControlFlow;

use codexd_proto::ids::{Subject, WorkId};
use codexd_proto::replies::{EventPage, LogEvent};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::settings::Settings;
use crate::store::{AnyTable, Keys, Read, Table, Txn};
use crate::time;

const EVENTS: Table<LogEvent> = Table::new("events");
const STREAMS: Table<Stream> = Table::new("event_streams");
const TOTAL: Table<u64> = Table::new("event_bytes");

pub const TABLES: [AnyTable; 3] = [EVENTS.any(), STREAMS.any(), TOTAL.any()];

/// A page ends with the event that takes it past this size.
const PAGE_BYTES: u64 = 1 << 20;

/// An event of this moment. It gets its cursor when it is appended.
pub fn new(kind: &str, payload: &impl Serialize) -> LogEvent {
    let payload = serde_json::value::to_raw_value(payload).unwrap_or_default();
    LogEvent { timestamp: time::now(), kind: kind.to_owned(), payload, ..LogEvent::default() }
}

fn size(event: &LogEvent) -> u64 {
    (event.kind.len() + event.payload.get().len()) as u64
}

#[derive(Serialize, Deserialize)]
struct Stream {
    work: WorkId,
    /// Events up to this cursor are gone.
    dropped: u64,
    last: u64,
    bytes: u64,
    written_at: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub events: u64,
    pub bytes: u64,
    pub total_bytes: u64,
}

impl From<&Settings> for Limits {
    fn from(settings: &Settings) -> Self {
        Self {
            events: settings.max_events.get() as u64,
            bytes: settings.max_event_bytes.get() as u64,
            total_bytes: settings.max_total_event_bytes.get() as u64,
        }
    }
}

/// Adds events to a stream, numbering them, and drops the oldest past the limits. Returns the
/// cursor of the last.
pub fn append(txn: &Txn, work: &WorkId, events: &[LogEvent], limits: Limits) -> Result<u64> {
    if events.is_empty() {
        return Ok(0);
    }
    let mut stream = Stream::load(txn, work)?;
    let others = total(txn)?.saturating_sub(stream.bytes);
    for event in events {
        stream.last += 1;
        stream.bytes += size(event);
        txn.put(
            EVENTS,
            key(work, stream.last),
            &LogEvent { cursor: stream.last, ..event.clone() },
        )?;
    }
    stream.written_at = time::now();
    stream.trim(txn, limits.events, limits.bytes)?;
    let mut total = others + stream.bytes;
    if total > limits.total_bytes {
        // Finding the oldest streams takes a scan, so make room for many appends at once.
        let goal = limits.total_bytes / 10 * 9;
        let mut streams = txn.all(STREAMS)?;
        streams.sort_by_key(|stream| (stream.work == *work, stream.written_at));
        for mut stream in streams {
            let before = stream.bytes;
            if total > goal && before > 0 {
                stream.trim(txn, u64::MAX, before.saturating_sub(total - goal))?;
                total -= before - stream.bytes;
            }
        }
    }
    txn.put(TOTAL, "all", &total).map(|()| stream.last)
}

/// Notes the newest `count` events of a thread in the one stream over all its subject's threads.
pub fn index(
    txn: &Txn,
    subject: &Subject,
    work: &WorkId,
    last: u64,
    count: usize,
    limits: Limits,
) -> Result<()> {
    let pointers: Vec<_> =
        (last + 1 - count as u64..=last).map(|cursor| new("", &(work, cursor))).collect();
    append(txn, &index_of(subject), &pointers, Limits { events: u64::MAX, ..limits }).map(drop)
}

/// A page over all of a subject's threads, with cursors of its own.
pub fn indexed_page(
    store: &impl Read,
    subject: &Subject,
    after: u64,
    max: usize,
) -> Result<EventPage> {
    let mut page = page(store, &index_of(subject), after, max)?;
    let mut bytes = 0;
    for pointer in std::mem::take(&mut page.events) {
        if bytes >= PAGE_BYTES {
            page.remaining_events += page.next_cursor + 1 - pointer.cursor;
            page.next_cursor = pointer.cursor - 1;
            break;
        }
        let (work, cursor) =
            serde_json::from_str(pointer.payload.get()).context("the index of events")?;
        match store.get(EVENTS, key(&work, cursor)).unwrap_or(None) {
            Some(event) => {
                bytes += size(&event);
                page.events.push(LogEvent { cursor: pointer.cursor, ..event });
            }
            None => page.missed_events += 1,
        }
    }
    Ok(page)
}

fn index_of(subject: &Subject) -> WorkId {
    WorkId::derive(subject, "index", "")
}

pub fn page(store: &impl Read, work: &WorkId, after: u64, max: usize) -> Result<EventPage> {
    let stream = Stream::load(store, work)?;
    let mut events = Vec::new();
    let mut bytes = 0;
    store.scan(EVENTS, keys(work).after(Some(key(work, after))), |event| {
        bytes += size(&event);
        events.push(event);
        let full = events.len() >= max || bytes >= PAGE_BYTES;
        if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    // Whatever lies before the next cursor and is not on the page was dropped, or is damaged.
    let is_full = events.len() >= max || bytes >= PAGE_BYTES;
    let next_cursor =
        events.last().filter(|_| is_full).map_or(after.max(stream.last), |event| event.cursor);
    Ok(EventPage {
        missed_events: (next_cursor - after).saturating_sub(events.len() as u64),
        events,
        next_cursor,
        remaining_events: stream.last.saturating_sub(next_cursor),
    })
}

/// Shows `visit` the events of a stream from the newest back, until it breaks.
pub fn rewind(
    store: &impl Read,
    work: &WorkId,
    visit: impl FnMut(LogEvent) -> ControlFlow<()>,
) -> Result<()> {
    store.scan(EVENTS, keys(work).backwards(), visit)
}

/// Appends all events of one stream to another.
pub fn copy(txn: &Txn, from: &WorkId, to: &WorkId, limits: Limits) -> Result<()> {
    append(txn, to, &txn.first(EVENTS, keys(from), usize::MAX, |_| true)?, limits).map(drop)
}

pub fn remove(txn: &Txn, work: &WorkId) -> Result<()> {
    let remaining = total(txn)?.saturating_sub(Stream::load(txn, work)?.bytes);
    txn.put(TOTAL, "all", &remaining)?;
    txn.remove_all(EVENTS, keys(work))?;
    txn.remove(STREAMS, work)
}

impl Stream {
    fn load(store: &impl Read, work: &WorkId) -> Result<Self> {
        let empty =
            || Self { work: work.clone(), dropped: 0, last: 0, bytes: 0, written_at: time::now() };
        Ok(store.get(STREAMS, work)?.unwrap_or_else(empty))
    }

    /// Drops events until the stream fits, and saves it.
    fn trim(&mut self, txn: &Txn, events: u64, bytes: u64) -> Result<()> {
        while self.last > self.dropped && (self.last - self.dropped > events || self.bytes > bytes)
        {
            self.dropped += 1;
            let oldest = key(&self.work, self.dropped);
            self.bytes -= txn.get(EVENTS, &oldest).ok().flatten().map_or(0, |event| size(&event));
            txn.remove(EVENTS, oldest)?;
        }
        txn.put(STREAMS, &self.work, self)
    }
}

fn total(store: &impl Read) -> Result<u64> {
    // Every append needs the total, so a damaged total is added up again from the streams.
    let add_up = |_| Ok(store.all(STREAMS)?.iter().map(|stream| stream.bytes).sum());
    store.get(TOTAL, "all").map(Option::unwrap_or_default).or_else(add_up)
}

fn key(work: &WorkId, cursor: u64) -> String {
    format!("{work} {cursor:016x}")
}

fn keys(work: &WorkId) -> Keys {
    Keys::starting_with(format!("{work} "))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::store::Store;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_event_is_either_read_or_counted_as_missed(
            appends in vec((0..3usize, vec(0..60usize, 1..5)), 1..12), page_size in 1..5usize,
        ) {
            let store = Store::in_memory();
            let limits = Limits { events: 6, bytes: 150, total_bytes: 300 };
            let (mut appended, mut total) = ([0; 3], 0);
            for (stream, sizes) in appends {
                let event = |size: &usize| new("", &"e".repeat(*size));
                let work = WorkId(stream.to_string());
                let events = Vec::from_iter(sizes.iter().map(event));
                store.write_now(move |txn| append(txn, &work, &events, limits).map(drop));
                appended[stream] += sizes.len() as u64;
            }
            for (stream, appended) in appended.into_iter().enumerate() {
                let mut cursor = 0;
                let mut kept = 0;
                let mut bytes = 0;
                while cursor < appended {
                    let work = WorkId(stream.to_string());
                    let page = page(&store, &work, cursor, page_size).unwrap();
                    cursor += page.missed_events;
                    for event in &page.events {
                        cursor += 1;
                        kept += 1;
                        bytes += event.payload.get().len() as u64;
                        prop_assert_eq!(event.cursor, cursor);
                    }
                    prop_assert_eq!(page.next_cursor, cursor);
                    prop_assert_eq!(page.remaining_events, appended - cursor);
                }
                prop_assert!(kept <= limits.events && bytes <= limits.bytes);
                total += bytes;
            }
            prop_assert!(total <= limits.total_bytes);
        }
    }
}
