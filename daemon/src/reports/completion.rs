//! The whole of an id, from the start that a person has typed.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::{Code, CompletedId, IdKind};
use serde::de::DeserializeOwned;

use crate::coordination::lease::Lease;
use crate::error::{Raise, Result};
use crate::exec::session::SESSIONS;
use crate::jobs::record::JOBS;
use crate::records::revised::Revised;
use crate::services::Services;
use crate::store::{Keys, Read, Store, Table};
use crate::text;
use crate::threads::LoadedThread;
use crate::turns::approval::APPROVALS;
use crate::turns::claims::CLAIMS;

/// The most ids that are looked at for each kind.
const MOST: usize = 20;

/// An id that matches nothing comes back as it is, for the next call to report.
pub fn complete(services: &Services, kind: IdKind, prefix: &str) -> Result<CompletedId> {
    let mut found = starting_with(services, kind, prefix)?;
    if found.len() > 1 {
        let ids = text::some_of(&found.iter().map(|(_, id)| id).collect::<Vec<_>>());
        return Err(Code::InvalidArguments
            .error(format_args!("Several ids begin like that, such as {ids}.")));
    }
    let (kind, id) = found.pop().unwrap_or((kind, prefix.to_owned()));
    let work_id = work_on_thread(services, &id).unwrap_or(WorkId(id.clone()));
    Ok(CompletedId { kind, id, work_id })
}

/// The live work whose events are those of that thread: the loaded thread, a job or a session.
fn work_on_thread(services: &Services, thread: &str) -> Option<WorkId> {
    let is_on_it = |work: &WorkId| {
        let turn = services.supervisor.current_turn(work);
        turn.is_some_and(|turn| turn.thread.is_some_and(|id| id.0 == thread))
    };
    let registry = &services.driver.registry;
    let loaded = registry.all::<LoadedThread>().into_iter().find(|it| it.id.0 == thread);
    loaded.map(|it| it.work.clone()).or_else(|| registry.ids().into_iter().find(is_on_it))
}

fn starting_with(services: &Services, kind: IdKind, prefix: &str) -> Result<Vec<(IdKind, String)>> {
    let store = &services.store;
    let mut ids = match kind {
        IdKind::Job => stored(store, JOBS, prefix, |job| (!job.is_part).then_some(job.id.0)),
        IdKind::Session => stored(store, SESSIONS, prefix, |session| Some(session.id.0)),
        IdKind::Thread => stored(store, CLAIMS, prefix, |claim| Some(claim.thread_id.0)),
        IdKind::Approval => stored(store, APPROVALS, prefix, |request| Some(request.id.0)),
        IdKind::Lease => stored(store, Lease::TABLE, prefix, |lease| Some(lease.head.id.0)),
        IdKind::Work => {
            let mut all = Vec::new();
            for kind in [IdKind::Job, IdKind::Session, IdKind::Thread] {
                all.extend(starting_with(services, kind, prefix)?);
            }
            return Ok(all);
        }
    }?;
    ids.dedup();
    Ok(ids.into_iter().map(|id| (kind, id)).collect())
}

fn stored<T: DeserializeOwned>(
    store: &Store,
    table: Table<T>,
    prefix: &str,
    id_of: impl Fn(T) -> Option<String>,
) -> Result<Vec<String>> {
    let records = store.first(table, Keys::starting_with(prefix), MOST, |_| true)?;
    Ok(records.into_iter().filter_map(id_of).collect())
}
