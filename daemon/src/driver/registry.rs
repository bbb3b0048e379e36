//! The one list of all work under way. Status, leases and the completion of ids read it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use codexd_proto::ids::{ConnectionId, Subject, ThreadId, WorkId};
use parking_lot::Mutex;

use crate::blocking;
use crate::real_path::RealPath;

/// What the task of a piece of work shares with the rest of the daemon.
pub trait ActiveWork: Any + Send + Sync {
    /// Where the work is at this moment. `None` while it is in nobody's way.
    fn footprint(&self) -> Option<Footprint>;

    /// The connection that started the work, where that is known.
    fn connection(&self) -> Option<ConnectionId> {
        None
    }

    /// Whether stopping the work's runtime would harm it even between its turns.
    fn needs_its_runtime(&self) -> bool {
        false
    }
}

/// Where a piece of work runs, and where it can write.
#[derive(Clone)]
pub struct Footprint {
    pub subject: Subject,
    pub thread: Option<ThreadId>,
    pub cwd: Option<RealPath>,
    pub writes: Vec<RealPath>,
}

impl Footprint {
    pub fn writes_in(&self, directory: &RealPath) -> bool {
        self.writes.iter().any(|place| place.overlaps(directory))
    }

    pub fn is_in(&self, directory: &RealPath) -> bool {
        self.writes_in(directory) || self.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(directory))
    }
}

/// For work that stays where it is, such as a call that writes.
impl ActiveWork for Footprint {
    fn footprint(&self) -> Option<Footprint> {
        Some(self.clone())
    }
}

#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<BTreeMap<WorkId, Arc<dyn ActiveWork>>>>);

/// Takes the work off the list when it is dropped.
pub struct Registration {
    registry: Registry,
    id: WorkId,
    work: Arc<dyn ActiveWork>,
}

impl Registry {
    pub fn enter(&self, id: WorkId, work: Arc<dyn ActiveWork>) -> Registration {
        self.0.lock().insert(id.clone(), work.clone());
        Registration { registry: self.clone(), id, work }
    }

    /// `None` also if the work with that id is of another kind.
    pub fn find<W: ActiveWork>(&self, id: &WorkId) -> Option<Arc<W>> {
        downcast(self.0.lock().get(id)?)
    }

    /// All work of one kind.
    pub fn all<W: ActiveWork>(&self) -> Vec<Arc<W>> {
        self.0.lock().values().filter_map(downcast).collect()
    }

    pub fn ids(&self) -> Vec<WorkId> {
        self.0.lock().keys().cloned().collect()
    }

    pub fn connection_of(&self, id: &WorkId) -> Option<ConnectionId> {
        let work = self.0.lock().get(id)?.clone();
        work.connection()
    }

    pub fn needs_its_runtime(&self, id: &WorkId) -> bool {
        let work = self.0.lock().get(id).cloned();
        work.is_some_and(|work| work.needs_its_runtime())
    }

    /// The footprints of all work. Some kinds read the store or the process table to find theirs,
    /// so this runs off the async workers.
    pub fn footprints(&self) -> Vec<Footprint> {
        let all: Vec<_> = self.0.lock().values().cloned().collect();
        blocking::run(|| all.iter().filter_map(|work| work.footprint()).collect())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut all = self.registry.0.lock();
        // Later work may have taken the id.
        if all.get(&self.id).is_some_and(|work| Arc::ptr_eq(work, &self.work)) {
            all.remove(&self.id);
        }
    }
}

fn downcast<W: ActiveWork>(work: &Arc<dyn ActiveWork>) -> Option<Arc<W>> {
    (work.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}
