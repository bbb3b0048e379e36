//! The whole of an id, from the start that a person has typed.

use codexd_proto::ids::{ThreadId, WorkId};
use codexd_proto::replies::{Code, CompletedId, IdKind};
use serde::de::DeserializeOwned;

use crate::coordination::lease::Lease;
use crate::error::{Raise, Result};
use crate::exec::session::SESSIONS;
use crate::jobs::live;
use crate::jobs::record::{JOBS, Job};
use crate::policy::callers::Viewer;
use crate::records::revised::Revised;
use crate::services::Services;
use crate::store::{Keys, Read, Store, Table};
use crate::threads::LoadedThread;
use crate::turns::approval::APPROVALS;
use crate::turns::claims::CLAIMS;
use crate::{blocking, text};

/// The most ids that are looked at for each kind.
const MOST: usize = 20;

/// An id that matches nothing comes back as it is, for the next call to report. A job's, a thread's
/// or an approval's id stands for any of the three.
pub fn complete(services: &Services, kind: IdKind, prefix: &str) -> Result<CompletedId> {
    let mut found = starting_with(services, kind, prefix)?;
    if found.is_empty() && !matches!(kind, IdKind::Lease | IdKind::Session) {
        found = [
            starting_with(services, IdKind::Work, prefix)?,
            starting_with(services, IdKind::Approval, prefix)?,
        ]
        .concat();
    }
    if found.len() > 1 {
        let ids = text::some_of(&found.iter().map(|(_, id)| id).collect::<Vec<_>>());
        return Err(Code::InvalidArguments
            .error(format_args!("Several ids begin like that, such as {ids}.")));
    }
    let (kind, id) = match found.pop() {
        None => (kind, prefix.to_owned()),
        Some((named, id)) if named == kind || kind == IdKind::Work && named != IdKind::Approval => {
            (named, id)
        }
        Some((named, id)) => on_thread(services, kind, thread_of(services, named, &id)?)?,
    };
    let work_id = match kind {
        IdKind::Thread => work_on_thread(services, &ThreadId(id.clone()))?,
        _ => None,
    };
    Ok(CompletedId { kind, work_id: work_id.unwrap_or(WorkId(id.clone())), id })
}

fn thread_of(services: &Services, kind: IdKind, id: &str) -> Result<ThreadId> {
    let of_turn = || services.supervisor.current_turn(&WorkId(id.to_owned()))?.thread;
    let thread = match kind {
        IdKind::Job => services.store.get(JOBS, id)?.and_then(|job| job.thread).or_else(of_turn),
        IdKind::Approval => services.store.get(APPROVALS, id)?.map(|request| {
            // A sub-agent's request is its parent's.
            let mut loaded = services.driver.registry.all::<LoadedThread>().into_iter();
            let parent = loaded.find(|it| it.turn.borrow().concerns(&request.thread_id.0));
            parent.map_or(request.thread_id, |parent| parent.id.clone())
        }),
        IdKind::Thread => Some(ThreadId(id.to_owned())),
        IdKind::Session | IdKind::Lease | IdKind::Work => of_turn(),
    };
    thread.ok_or_else(|| {
        Code::ThreadNotFound.error(
            "That job has no thread: it is queued or held before its first turn, or its attempts are still at work. `codexctl jobs` shows which.",
        )
    })
}

/// What a thread has of the `wanted` kind.
fn on_thread(services: &Services, wanted: IdKind, thread: ThreadId) -> Result<(IdKind, String)> {
    match wanted {
        IdKind::Job => {
            let job = live::current_on(services, Viewer::Owner, &thread)?;
            let job = job.ok_or_else(|| {
                Code::JobNotFound.error(format_args!(
                    "That thread has no job. `codexctl attach {thread}` joins it, and \
                     `codexctl logs {thread}` shows it."
                ))
            })?;
            Ok((wanted, job.id.0))
        }
        IdKind::Approval => {
            let mut loaded = services.driver.registry.all::<LoadedThread>().into_iter();
            let pending =
                loaded.find(|it| it.id == thread).map(|it| it.turn.borrow().pending().to_vec());
            match &pending.unwrap_or_default()[..] {
                [request] => Ok((wanted, request.id.0.clone())),
                [] => Err(Code::ApprovalUnknown.error("That work waits for no answer.")),
                _ => Err(Code::InvalidArguments.error(
                    "That work waits for several answers. `codexctl approvals` has their ids.",
                )),
            }
        }
        _ => Ok((IdKind::Thread, thread.0)),
    }
}

/// The work whose events are those of that thread: the loaded thread, a job or a session that is at
/// work on it, or else its latest job.
fn work_on_thread(services: &Services, thread: &ThreadId) -> Result<Option<WorkId>> {
    let is_on_it = |work: &WorkId| {
        services
            .supervisor
            .current_turn(work)
            .is_some_and(|turn| turn.thread.as_ref() == Some(thread))
    };
    let registry = &services.driver.registry;
    let loaded = registry.all::<LoadedThread>().into_iter().find(|it| it.id == *thread);
    match loaded.map(|it| it.work.clone()).or_else(|| registry.ids().into_iter().find(is_on_it)) {
        Some(work) => Ok(Some(work)),
        None => Ok(blocking::run(|| Job::latest_on(&services.store, Viewer::Owner, thread))?
            .map(|job| job.id)),
    }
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
