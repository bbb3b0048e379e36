//! Running a check: a shell command in Codex's sandbox, under a keeper, with no model.

use std::env;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use codexd_proto::ids::{ProcessId, Subject, WorkId};
use codexd_proto::replies::{CheckStatus, Exit};

use crate::codex::Program;
use crate::confinement::Site;
use crate::disk::{self, packages};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::policy::seal::Seal;
use crate::real_path::RealPath;
use crate::services::Services;
use crate::store::Txn;
use crate::turns::claims::Claimant;
use crate::turns::termination::Termination;
use crate::turns::{Clock, Halt, Kind, TURNS, Turn, events};

/// The line that shows that the sandbox has come up. All before it is Codex's.
const STARTED: &str = "codexd: the check starts\n";
/// Runs a check with all its output on standard error, whose end is kept. Standard output stays
/// open, since a program that closes it counts as hung.
const SHELL: [&str; 3] = ["sh", "-c", "exec 3>&1 1>&2; printf %s \"$0\"; exec sh -c \"$1\""];
/// A check that prints more than this is stopped.
const MAX_OUTPUT_MIB: u64 = 64;

pub struct Check<'a> {
    pub work: &'a WorkId,
    pub subject: &'a Subject,
    pub command: &'a str,
    /// The user's directory, whose Codex settings hold.
    pub workspace: &'a RealPath,
    pub cwd: &'a Path,
    pub site: Site,
    /// Where the check can write beside its site.
    pub shared: Vec<PathBuf>,
    /// The time that counts towards its deadline already.
    pub clock: Clock,
}

/// What codexd has seen of a check.
pub struct Ran {
    pub status: CheckStatus,
    /// `None` if the check did not come to its end.
    pub exit_code: Option<i32>,
    /// The end of what it printed, redacted.
    pub output: String,
    /// How it ended, as a sentence.
    pub summary: String,
    /// Why codexd stopped it.
    pub halt: Option<Halt>,
}

impl Check<'_> {
    /// Puts the check on record in one commit with `also`, and starts it.
    pub async fn launch(
        self,
        services: &Services,
        environment: &Environment,
        also: impl FnOnce(&Txn) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut program = Program::locate(&services.settings, environment, self.workspace)?;
        let (runtime, user) =
            services.pool.settings_or_stand_in(self.subject, &program, self.workspace).await?;
        let mut writable = self.site.writable(services, &runtime, &user, &program).await;
        // Started in a copy, Codex reads no trusted project's settings by itself.
        writable.variables.splice(..0, user.projects_variables());
        let path =
            writable.variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, it)| it.into());
        let path = path.or(environment.get("PATH").map(Into::into)).unwrap_or_default();
        writable.variables.extend(self.with_projects_tools(path).map(|it| ("PATH".to_owned(), it)));
        let seal = Seal::over(&user, &services.home)?.writing(Some(&writable))?;
        let mut arguments = seal.sandbox_arguments(&self.shared);
        let command = self.site.redirect(self.command).unwrap_or(self.command.to_owned());
        arguments.extend([format!("--cd={}", self.cwd.display()), "--".to_owned()]);
        arguments.extend(SHELL.into_iter().chain([STARTED, &command]).map(str::to_owned));

        let claimant = Claimant::new(self.subject, &program);
        let mut turn =
            Turn::new(Kind::Check, ProcessId::random(), claimant, self.workspace.clone());
        turn.copy = Some(self.site.tree.clone());
        turn.clock = self.clock;
        if user.is_stand_in {
            program = program.with_home(services.pool.spare_codex_home()?);
        }
        // What starts the sandbox runs outside it, and so not among files that Codex has written.
        let launch = program.launch(&arguments, &services.home.state, String::new());
        services.supervisor.launch_one(self.work, turn, launch, also).await.map(drop)
    }

    /// `PATH`, with the programs that the project has installed at its end. An editor seldom has
    /// the project's environment active.
    fn with_projects_tools(&self, path: std::ffi::OsString) -> Option<String> {
        let mut directories: Vec<_> = env::split_paths(&path).collect();
        for directory in self.cwd.ancestors().take_while(|it| it.starts_with(&self.site.tree)) {
            let pythons = disk::entries(directory)
                .into_iter()
                .filter(|it| packages::is_python_environment(it));
            let programs =
                pythons.map(|it| it.join("bin")).chain([directory.join("node_modules/.bin")]);
            directories.extend(programs.filter(|it| it.is_dir()));
        }
        env::join_paths(directories).ok()?.into_string().ok()
    }
}

/// Waits until no process of a launched check is left. It is stopped after `time`, or when `halted`.
pub async fn see_out(
    services: &Services,
    work: &WorkId,
    time: Duration,
    halted: impl Future<Output = Halt>,
) -> Result<Ran> {
    let turn = services.supervisor.turn(work)?;
    let turn = turn.ok_or_else(|| Error::internal("The check is not on record."))?;
    let process = services.supervisor.process(&turn.borrow().process);
    let floods = async {
        match process {
            Some(process) => process.has_printed(MAX_OUTPUT_MIB << 20).await,
            None => pending().await,
        }
    };
    let halted = async {
        tokio::select! {
            halt = halted => halt,
            () = floods => Halt::Budget,
        }
    };
    services.driver.see_out(work, turn.clone(), time, halted).await;
    let Turn { halt, termination, .. } = turn.borrow().clone();
    let termination =
        termination.ok_or_else(|| Error::internal("The check's end is not on record."))?;
    Ok(Ran::of(&termination, halt))
}

/// Deletes the records of a check that has ended.
pub fn forget(txn: &Txn, work: &WorkId) -> Result<()> {
    events::remove(txn, work)?;
    txn.remove(TURNS, work)
}

impl Ran {
    pub fn not_run(why: impl std::fmt::Display) -> Self {
        let summary = format!("The check did not run: {}.", why.to_string().trim_end_matches('.'));
        Self {
            status: CheckStatus::NotRun,
            exit_code: None,
            output: String::new(),
            summary,
            halt: None,
        }
    }

    /// Of a check that was stopped before it had begun.
    pub fn stopped(halt: Halt) -> Self {
        Self { halt: Some(halt), ..Self::not_run(halt) }
    }

    fn of(termination: &Termination, halt: Option<Halt>) -> Self {
        use CheckStatus::*;
        let capture = &termination.capture;
        let whole = (capture.stderr_dropped_bytes > 0).then_some(&*capture.stderr);
        let output = capture.stderr.split_once(STARTED).map(|(_, output)| output).or(whole);
        let exit_code = match termination.exit {
            Exit::Code(code) if halt.is_none() && output.is_some() => Some(code),
            _ => None,
        };
        let (status, summary) = match (halt, exit_code) {
            (Some(Halt::Deadline), _) => {
                (Timeout, "The check was stopped at the deadline.".to_owned())
            }
            (Some(Halt::Budget), _) => {
                (Failed, format!("The check was stopped after printing {MAX_OUTPUT_MIB} MiB."))
            }
            (Some(halt), _) => (NotRun, format!("The check was stopped: {halt}.")),
            (None, None) => (NotRun, format!("The check did not finish: {termination}.")),
            (None, Some(code @ (126 | 127))) => {
                (NotRun, format!("The check could not start: the shell exited with status {code}."))
            }
            (None, Some(code)) => (
                if code == 0 { Passed } else { Failed },
                format!("The check exited with status {code}."),
            ),
        };
        Self { status, exit_code, output: output.unwrap_or_default().to_owned(), summary, halt }
    }
}
