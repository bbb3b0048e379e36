//! Processes as `ps` and `lsof` show them, where there is no `/proc`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::{Process, State};
use crate::stdout;

impl Process {
    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            let _ = kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal);
        }
    }

    pub fn descriptors(&self) -> usize {
        let listed = run("lsof", &["-F", "f", "-p", &self.pid.to_string()]);
        listed.lines().filter_map(|line| line.strip_prefix('f')?.parse::<u32>().ok()).count()
    }
}

pub fn command(pid: u32) -> Option<String> {
    ask(pid, "command=")
}

pub fn state(pid: u32) -> Option<State> {
    let line = ask(pid, "ppid=,state=,lstart=")?;
    let mut fields = line.split_whitespace();
    Some(State {
        parent: fields.next()?.parse().ok()?,
        is_zombie: fields.next()?.starts_with('Z'),
        started: fields.collect(),
    })
}

pub fn pids_within(root: &Path) -> Vec<u32> {
    let home = format!(" HOME={}/", root.display());
    let with_variables = run("ps", &["-AEww", "-o", "pid=,command="]);
    let at_home = with_variables.lines().filter(|line| line.contains(&home));
    let mut pids: BTreeSet<u32> =
        at_home.filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    let mut pid = None;
    for line in run("lsof", &["-F", "pn", "-d", "cwd"]).lines() {
        match line.split_at(1) {
            ("p", number) => pid = number.parse::<u32>().ok(),
            ("n", directory) if Path::new(directory).starts_with(root) => pids.extend(pid),
            _ => {}
        }
    }
    pids.into_iter().collect()
}

fn ask(pid: u32, fields: &str) -> Option<String> {
    let said = run("ps", &["-ww", "-o", fields, "-p", &pid.to_string()]);
    Some(said.trim().to_owned()).filter(|said| !said.is_empty())
}

fn run(program: &str, arguments: &[&str]) -> String {
    stdout(&Command::new(program).args(arguments).output().unwrap())
}
