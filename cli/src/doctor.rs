//! `doctor`: all that codexd depends on, and the fix for each fault.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use codexd_proto::program;
use codexd_proto::replies::{
    CleanupMethod, DaemonView, DiskUsage, InstalledCodex, NotifyCommand, Overview, Readiness,
    ReadinessCheck, Requirement, RuntimeState, VerifiedStore,
};
use codexd_proto::service::Manager;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::install::sibling;
use crate::print::{self, or_dash};
use crate::{disk, service, status};

const OLDEST_GIT: [u32; 2] = [2, 36];

const LITTLE_ROOM: u64 = 100_000_000;

/// What was found, or what is wrong and how to mend it.
type Finding = std::result::Result<String, String>;

/// What `doctor --json` prints.
#[derive(Serialize)]
struct Report {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    detail: String,
}

impl Check {
    fn new(name: &str, finding: Finding) -> Self {
        Self {
            name: name.to_owned(),
            ok: finding.is_ok(),
            detail: finding.unwrap_or_else(|fix| fix),
        }
    }

    fn show(&self) -> io::Result<()> {
        let mark = if self.ok { "ok" } else { "FAIL" };
        let detail = self.detail.replace('\n', &format!("\n{:16}", ""));
        print::line(&format!("{mark:6}{:10}{detail}", self.name))
    }
}

pub async fn run(daemon: &Daemon, json: bool) -> Result<ExitCode> {
    let mut checks = vec![Check::new("git", git())];
    match daemon.status().await {
        Err(failure) => {
            let log = daemon.home.log();
            let fault =
                format!("{failure}\nThe log is {}. Nothing else was checked.", log.display());
            checks.push(Check::new("daemon", Err(fault)));
        }
        Ok(status) if status::is_outdated(&status.body) => {
            let fault = format!("{}\nNothing else was checked.", status::OUTDATED);
            checks.push(Check::new("daemon", Err(fault)));
        }
        Ok(status) => {
            checks.extend(daemon_checks(daemon, &status.body).await?);
            checks.extend(codex_checks(daemon).await?);
        }
    }
    let report = Report { checks };
    if json {
        print::json(&report)?;
    } else {
        report.checks.iter().try_for_each(Check::show)?;
    }
    let is_well = report.checks.iter().all(|check| check.ok);
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn daemon_checks(daemon: &Daemon, status: &Overview) -> Result<Vec<Check>> {
    let home = &daemon.home;
    let running = &status.daemon;
    let settings = output(Command::new(sibling("codexd")?).arg("check"));
    let privacy = private(&home.socket()).and(private(&home.state));
    let mut checks = vec![
        Check::new("daemon", Ok(format!("{}, pid {}", running.version, running.pid))),
        Check::new("settings", settings.map(|_| home.settings.display().to_string())),
        Check::new("socket", privacy.map(|()| home.socket().display().to_string())),
        Check::new("program", program(running)),
        Check::new("files", open_files(running)),
        Check::new("workspace", workspace(daemon).await),
        Check::new("store", store(daemon).await),
        Check::new("disk", disk(&status.disk.clone().unwrap_or_default())),
        Check::new("runtimes", runtimes(status)),
        Check::new("service", service(daemon)),
        Check::new("cleanup", cleanup(status)),
    ];
    if let Some(command) = &running.notify {
        checks.push(Check::new("notify", notify(command)));
    }
    Ok(checks)
}

/// The daemon's own judgement of Codex, which editors get too.
async fn codex_checks(daemon: &Daemon) -> Result<Vec<Check>> {
    let Readiness { checks, codex, .. } = daemon.call("codex_status", json!({})).await?.body;
    let check = |ReadinessCheck { name, problem }| {
        let finding = match problem {
            Some(problem) => Err(problem.message),
            None => Ok(fulfilled(name, &codex)),
        };
        Check::new(&print::name(name), finding)
    };
    Ok(checks.into_iter().map(check).collect())
}

fn git() -> Finding {
    let fix = "Reviews, delegates and worktrees need git 2.36 or later. Install it.";
    let version =
        output(Command::new("git").arg("--version")).map_err(|why| format!("{why}\n{fix}"))?;
    let version = version.trim_start_matches("git version ");
    if is_at_least(version, OLDEST_GIT) {
        Ok(version.to_owned())
    } else {
        Err(format!("{version}\n{fix}"))
    }
}

fn private(path: &Path) -> std::result::Result<(), String> {
    match fs::metadata(path) {
        Ok(found) if found.mode() & 0o077 == 0 => Ok(()),
        Ok(_) => Err(format!("Others can open {}. Run `chmod go=` on it.", path.display())),
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}

fn program(daemon: &DaemonView) -> Finding {
    let running = or_dash(daemon.program.as_ref());
    let fix = "Run `codexctl restart`.";
    match program::daemon() {
        _ if !Path::new(&running).exists() => {
            Err(format!("The daemon runs {running}, which is gone. {fix}"))
        }
        Ok(beside) if beside != Path::new(&running) => {
            Err(format!("The daemon runs {running}, and not {}. {fix}", beside.display()))
        }
        _ => Ok(running),
    }
}

fn open_files(daemon: &DaemonView) -> Finding {
    let limit = daemon.open_files_limit.map_or("null".to_owned(), |limit| limit.to_string());
    if daemon.is_short_of_files {
        return Err(format!(
            "{limit} can be open, and nearly all are. \
             Close some editors, or raise `ulimit -Hn` and run `codexctl stop`."
        ));
    }
    Ok(format!("{limit} can be open"))
}

/// On macOS the daemon may be refused a folder that this terminal can read.
async fn workspace(daemon: &Daemon) -> Finding {
    let here = env::current_dir().map_err(|error| error.to_string())?;
    let list =
        daemon.call::<IgnoredAny>("codex_job_list", json!({"workspace_root": here, "limit": 1}));
    list.await.map(|_| here.display().to_string()).map_err(|failure| failure.to_string())
}

async fn store(daemon: &Daemon) -> Finding {
    let call = daemon.call::<VerifiedStore>("codexd.verify", json!({}));
    let fix = "`codexctl stop` and `codexctl salvage` make a new store of all that can be read.";
    let verified =
        daemon.unless_frozen(call).await.map_err(|failure| format!("{failure}\n{fix}"))?;
    let damaged = verified.body.damaged_records;
    if damaged.is_empty() {
        Ok(format!("{}, every record is whole", daemon.home.store().display()))
    } else {
        Err(format!("These records can't be read, and are kept:\n{}\n{fix}", damaged.join("\n")))
    }
}

fn disk(usage: &DiskUsage) -> Finding {
    let found = format!("{}, {} free", disk::describe(usage), disk::size(usage.free_bytes));
    if usage.free_bytes < LITTLE_ROOM {
        Err(format!("{found}\nThe disk is nearly full. Make room, or run `codexctl prune --all`."))
    } else if usage.is_over_budget() {
        Err(format!(
            "{found}\nThat is over `max_snapshot_bytes`. Apply some delegates, or delete them \
             with `codexctl rm`."
        ))
    } else {
        Ok(found)
    }
}

fn runtimes(status: &Overview) -> Finding {
    let all = &status.runtimes;
    let idle = all.iter().filter(|runtime| runtime.state == RuntimeState::Idle).count();
    let most = status.daemon.max_idle_runtimes;
    Ok(format!("{}, of which {idle} idle; at most {most} stay idle", all.len()))
}

fn service(daemon: &Daemon) -> Finding {
    let packaged = || service::is_packaged(&daemon.home).then_some(Manager::Systemd);
    let Some(manager) = Manager::installed(&daemon.home).or_else(packaged) else {
        return Ok("none is installed; clients start the daemon when they need it".to_owned());
    };
    let fix = |error: io::Error| {
        format!("{error}\nRun `codexctl service install` again, or `codexctl service uninstall`.")
    };
    service::state(manager).map(|state| format!("{}, {state}", manager.name())).map_err(fix)
}

fn notify(command: &NotifyCommand) -> Finding {
    match &command.path {
        Some(path) => Ok(path.display().to_string()),
        None => Err(format!(
            "The daemon can't find {}. Give its whole path, and run `codexctl restart`.",
            command.program
        )),
    }
}

fn cleanup(status: &Overview) -> Finding {
    if !status.cleanup_pending.is_empty() {
        return Err(
            "Some is pending. `codexctl status` lists it, and `codexctl cleanup` tries again."
                .to_owned(),
        );
    }
    let method = status.daemon.cleanup_method;
    let assurance = match method {
        CleanupMethod::Keeper => "the kernel confirms that no process is left",
        _ => "a process that hides well can be missed on this system",
    };
    Ok(format!("{}: {assurance}", print::name(method)))
}

/// What to say of a requirement that is met.
fn fulfilled(requirement: Requirement, codex: &InstalledCodex) -> String {
    match requirement {
        Requirement::Codex => {
            let version = or_dash(codex.codex_version.as_ref());
            let path = or_dash(codex.codex_path.as_deref().map(Path::display));
            format!("{version} at {path}")
        }
        Requirement::Login => {
            "Codex has a login or a key, or needs none; the model was not called".to_owned()
        }
        Requirement::Policy => "no managed policy keeps a consult from being sealed".to_owned(),
        Requirement::Sandbox => "commands run, and can't write".to_owned(),
    }
}

fn output(command: &mut Command) -> Finding {
    program::output(command).map_err(|error| error.to_string())
}

fn is_at_least(version: &str, oldest: [u32; 2]) -> bool {
    version.split('.').take(2).map(|number| number.parse().unwrap_or(0)).ge(oldest)
}
