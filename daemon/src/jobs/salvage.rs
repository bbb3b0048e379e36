//! The unfinished jobs of a salvaged store. A record that is left out looks like a step not taken.

use std::path::PathBuf;

use codexd_proto::Home;
use codexd_proto::replies::Code;

use super::record::{JOBS, UNFINISHED, Unfinished};
use crate::error::{Error, Raise, Result};
use crate::store::{Read, Txn};
use crate::supervisor::record::PROCESSES;
use crate::turns::TURNS;

/// Marks the jobs that can neither be followed nor safely be launched, so that the next daemon
/// fails them. Returns where the files of such delegates are kept.
pub fn give_up_lost(txn: &Txn, home: &Home, may_lack_turns: bool) -> Result<Vec<PathBuf>> {
    let mut kept = Vec::new();
    for job in txn.all(JOBS)?.into_iter().filter(|job| job.cleanup.is_none()) {
        let turn = txn.get(TURNS, &job.id)?;
        let is_turn_lost = match &turn {
            Some(turn) => turn.cleanup.is_none() && txn.get(PROCESSES, &turn.process)?.is_none(),
            None => may_lack_turns,
        };
        if is_turn_lost {
            txn.remove(TURNS, &job.id)?;
            let place = home.kept().join(job.id.as_ref());
            if let Some(delegation) = &job.delegation {
                let _ = delegation.slot.set_aside(&place);
            }
            kept.extend(place.exists().then_some(place));
        }
        if is_turn_lost || txn.get(UNFINISHED, &job.id)?.is_none() {
            let lost = Unfinished { is_lost: true, ..Unfinished::new(job, String::new()) };
            txn.put(UNFINISHED, &lost.job.id, &lost)?;
        }
    }
    Ok(kept)
}

pub fn lost() -> Error {
    Code::StoreDamaged
        .error("A record of this job was damaged, and the salvage had to leave it out.")
}
