//! `doctor`: all that codexd depends on, and the fix for each fault.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{fs, io};

use codexd_proto::program;
use codexd_proto::service::Manager;
use serde_json::{Value, json};

use crate::install::sibling;
use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result, disk, service, status};

const OLDEST_GIT: [u32; 2] = [2, 36];

const LITTLE_ROOM: u64 = 100_000_000;

/// What was found, or what is wrong and how to mend it.
type Finding = std::result::Result<String, String>;

pub async fn run(daemon: &Daemon, json: bool) -> Result<ExitCode> {
    let home = &daemon.home;
    let judgement;
    let mut findings = vec![("git", git())];
    match daemon.status_json().await {
        Err(failure) => findings.push((
            "daemon",
            Err(format!(
                "{failure}\nThe log is {}. Nothing else was checked.",
                home.log().display()
            )),
        )),
        Ok(status) if status::is_outdated(&status) => findings
            .push(("daemon", Err(format!("{}\nNothing else was checked.", status::OUTDATED)))),
        Ok(status) => {
            findings.extend([
                (
                    "daemon",
                    Ok(format!(
                        "{}, pid {}",
                        text(&status["daemon"]["version"]),
                        status["daemon"]["pid"]
                    )),
                ),
                (
                    "settings",
                    output(Command::new(sibling("codexd")?).arg("check"))
                        .map(|_| home.settings.display().to_string()),
                ),
                (
                    "socket",
                    private(&home.socket())
                        .and(private(&home.state))
                        .map(|()| home.socket().display().to_string()),
                ),
                ("program", program(&status["daemon"])),
                ("files", open_files(&status["daemon"])),
                ("store", store(daemon).await),
                ("disk", disk(&status["disk"])),
                ("runtimes", runtimes(&status)),
                ("service", service(daemon)),
                ("cleanup", cleanup(&status)),
            ]);
            findings.extend(notify(&status["daemon"]["notify"]));
            judgement = daemon.call_json("codex_status", json!({})).await?;
            findings.extend(codex(&judgement));
        }
    }
    let check = |(name, finding): &(&str, Finding)| json!({"name": name, "ok": finding.is_ok(), "detail": finding.as_ref().unwrap_or_else(|fix| fix)});
    crate::by_name::reply(
        &json!({"checks": findings.iter().map(check).collect::<Value>()}),
        json,
        |report| {
            items(&report["checks"]).iter().try_for_each(|check| {
                let (mark, detail) =
                    (if check["ok"] == true { "ok" } else { "FAIL" }, text(&check["detail"]));
                print::line(&format!(
                    "{mark:6}{:10}{}",
                    text(&check["name"]),
                    detail.replace('\n', &format!("\n{:16}", ""))
                ))
            })
        },
    )?;
    Ok(if findings.iter().all(|(_, finding)| finding.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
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

fn program(daemon: &Value) -> Finding {
    let running = text(&daemon["program"]);
    let fix = "Run `codexctl restart`.";
    match program::daemon() {
        _ if !Path::new(&running).exists() => Err(format!(
            "The daemon runs {running}, which is gone, so it can start no Codex. {fix}"
        )),
        Ok(beside) if beside != Path::new(&running) => {
            Err(format!("The daemon runs {running}, and not {}. {fix}", beside.display()))
        }
        _ => Ok(running),
    }
}

fn open_files(daemon: &Value) -> Finding {
    let limit = format!("{} can be open", daemon["open_files_limit"]);
    if daemon["is_short_of_files"] == true {
        return Err(format!(
            "{limit}, and nearly all are. Close some editors, or raise `ulimit -Hn` and run `codexctl stop`."
        ));
    }
    Ok(limit)
}

async fn store(daemon: &Daemon) -> Finding {
    let verified = daemon.unless_frozen(daemon.call_json("codexd.verify", json!({}))).await;
    let fix = "`codexctl stop` and `codexctl salvage` make a new store of all that can be read.";
    let verified = verified.map_err(|failure| format!("{failure}\n{fix}"))?;
    match items(&verified["damaged_records"]) {
        [] => Ok(format!("{}, every record is whole", daemon.home.store().display())),
        damaged => {
            let names: String = damaged.iter().map(|record| text(record) + "\n").collect();
            Err(format!("These records can't be read, and are kept:\n{names}{fix}"))
        }
    }
}

fn disk(usage: &Value) -> Finding {
    let bytes = |name: &str| usage[name].as_u64().unwrap_or(0);
    let found = format!("{}, {} free", disk::describe(usage), disk::size(bytes("free_bytes")));
    if bytes("free_bytes") < LITTLE_ROOM {
        Err(format!("{found}\nThe disk is nearly full. Make room, or run `codexctl prune --all`."))
    } else if bytes("snapshots_bytes") + bytes("copies_bytes") > bytes("budget_bytes") {
        Err(format!("{found}\nThat is over `max_snapshot_bytes`. Apply or consume some delegates."))
    } else {
        Ok(found)
    }
}

fn runtimes(status: &Value) -> Finding {
    let all = items(&status["runtimes"]);
    let idle = all.iter().filter(|runtime| runtime["state"] == "idle").count();
    let most = &status["daemon"]["max_idle_runtimes"];
    Ok(format!("{}, of which {idle} idle; at most {most} stay idle", all.len()))
}

fn service(daemon: &Daemon) -> Finding {
    let Some(manager) = Manager::installed(&daemon.home) else {
        return Ok(
            "none was installed by codexctl; clients start the daemon when they need it".to_owned()
        );
    };
    let fix = |error: io::Error| {
        format!("{error}\nRun `codexctl service install` again, or `codexctl service uninstall`.")
    };
    service::state(manager).map(|state| format!("{}, {state}", manager.name())).map_err(fix)
}

fn notify(command: &Value) -> Option<(&'static str, Finding)> {
    let missing = format!(
        "The daemon can't find {}. Give its whole path, and run `codexctl restart`.",
        command["program"].as_str()?
    );
    Some(("notify", command["path"].as_str().map(str::to_owned).ok_or(missing)))
}

fn cleanup(status: &Value) -> Finding {
    if !items(&status["cleanup_pending"]).is_empty() {
        return Err(
            "Some is pending. `codexctl status` lists it, and `codexctl cleanup` tries again."
                .to_owned(),
        );
    }
    Ok(match &*text(&status["daemon"]["cleanup_method"]) {
        "keeper" => "keeper: the kernel confirms that no process is left".to_owned(),
        method => format!("{method}: a process that hides well can be missed on this system"),
    })
}

/// The daemon's own judgement, which editors get too.
fn codex(status: &Value) -> Vec<(&str, Finding)> {
    let well = |name| match name {
        "codex" => format!("{} at {}", text(&status["codex_version"]), text(&status["codex_path"])),
        "login" => "Codex has a login or a key, or needs none; the model was not called".to_owned(),
        "policy" => "no managed policy keeps a consult from being sealed".to_owned(),
        _ => "commands run, and can't write".to_owned(),
    };
    let checks = items(&status["checks"]).iter().map(|check| {
        let name = check["name"].as_str().unwrap_or_default();
        (name, check.get("problem").map_or_else(|| Ok(well(name)), |it| Err(text(&it["message"]))))
    });
    checks.collect()
}

fn output(command: &mut Command) -> Finding {
    program::output(command).map_err(|error| error.to_string())
}

fn is_at_least(version: &str, oldest: [u32; 2]) -> bool {
    version.split('.').take(2).map(|number| number.parse().unwrap_or(0)).ge(oldest)
}
