//! Telling one turn's commands from the other processes of a shared runtime.

use std::io;

use crate::process::{Identity, Process, ProcessTable};
use crate::turns::Turn;
use crate::{blocking, time};

/// Codex puts the thread's id into the environment of each command.
const THREAD_VARIABLE: &str = "CODEX_THREAD_ID";

#[derive(Default)]
pub struct Findings {
    /// Processes that surely belong to the turn.
    pub commands: Vec<Process>,
    /// Processes that may belong to the turn. codexd ends them only with the runtime.
    pub strays: Vec<Process>,
}

pub fn find(keeper: &Identity, turn: &Turn) -> io::Result<Findings> {
    blocking::run(|| search(keeper, turn))
}

fn search(keeper: &Identity, turn: &Turn) -> io::Result<Findings> {
    let table = ProcessTable::read()?;
    // Check the keeper after reading the table. If it is alive now, the table shows all its
    // descendants under it.
    keeper.find()?.ok_or(io::ErrorKind::NotFound)?;
    let descendants = table.descendants(keeper.pid);
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for process in &descendants {
        match process.variable(THREAD_VARIABLE) {
            Some(owner) if turn.concerns(&owner) => ours.push(process),
            Some(_) => theirs.push(process),
            None => {}
        }
    }
    let mut commands = table.families(ours);
    let theirs = table.families(theirs);
    let attributed =
        |process: &Process| commands.iter().chain(&theirs).any(|p| p.pid == process.pid);
    let codex = descendants.first().map(|oldest| oldest.pid);
    let could_be_command = |process: &&Process| {
        let recent = process.age() <= time::between(turn.began_at, time::now());
        // A sealed job's commands never leave their PID namespace. A thread's can be let out.
        let is_orphan = process.parent == keeper.pid && Some(process.pid) != codex;
        let fits = process.is_sandboxed() || turn.kind.can_leave_sandbox() && is_orphan;
        !process.dead && !attributed(process) && recent && fits
    };
    let strays = descendants.iter().filter(could_be_command).cloned().collect();
    commands.retain(|process| !process.dead);
    Ok(Findings { commands, strays })
}
