//! Telling one turn's commands from the other processes of a shared runtime.

use std::io;
use std::path::PathBuf;

use crate::process::{Identity, Process, ProcessTable, SUBREAPING};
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

/// The orphans that the turn may have left, where the system does not say whose they are. They are
/// waited for, and never signalled.
pub fn suspects(table: &ProcessTable, turn: &Turn) -> Vec<Process> {
    let is_in_place = |directory: PathBuf| {
        turn.copy
            .as_deref()
            .into_iter()
            .chain([&*turn.workspace])
            .any(|it| directory.starts_with(it))
    };
    let fits = |process: &Process| match process.variable(THREAD_VARIABLE) {
        // The user's Codex settings can keep the mark from a command.
        Some(thread) => turn.concerns(&thread),
        None => process.hides_its_variables() && process.directory().is_some_and(is_in_place),
    };
    table.orphans().filter(|process| is_recent(process, turn) && fits(process)).cloned().collect()
}

fn is_recent(process: &Process, turn: &Turn) -> bool {
    process.age() <= time::between(turn.began_at, time::now())
}

fn search(keeper: &Identity, turn: &Turn) -> io::Result<Findings> {
    let table = ProcessTable::read()?;
    // Check the keeper after reading the table. If it is alive now, the table shows all its
    // descendants under it.
    let keeper = keeper.find()?.ok_or(io::ErrorKind::NotFound)?;
    let descendants = table.kin_of(&keeper);
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for process in &descendants {
        let Some(owner) = process.variable(THREAD_VARIABLE) else { continue };
        // The shell that leads a command's session may hide its own variables.
        let shell = descendants.iter().find(|it| !SUBREAPING && it.pid == process.session);
        let side = if turn.concerns(&owner) { &mut ours } else { &mut theirs };
        side.extend(shell.into_iter().chain([process]));
    }
    let mut commands = table.clans(ours, &keeper.identity());
    let theirs = table.clans(theirs, &keeper.identity());
    let attributed =
        |process: &Process| commands.iter().chain(&theirs).any(|p| p.pid == process.pid);
    let codex = descendants.first().map(|oldest| oldest.pid);
    let could_be_command = |process: &&Process| {
        let is_orphan =
            Some(process.pid) != codex && !descendants.iter().any(|it| it.pid == process.parent);
        let fits = if SUBREAPING {
            // A sealed job's commands never leave their PID namespace. A thread's can be let out.
            process.is_sandboxed() || turn.kind.can_leave_sandbox() && is_orphan
        } else {
            is_orphan || process.hides_its_variables()
        };
        !process.dead && !attributed(process) && is_recent(process, turn) && fits
    };
    let mut strays: Vec<_> = descendants.iter().filter(could_be_command).cloned().collect();
    let is_kin = |process: &Process| descendants.iter().any(|it| it.pid == process.pid);
    strays.extend(suspects(&table, turn).into_iter().filter(|it| !is_kin(it)));
    commands.retain(|process| !process.dead);
    Ok(Findings { commands, strays })
}
