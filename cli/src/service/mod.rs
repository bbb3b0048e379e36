//! `service`: having systemd or launchd run the daemon.

mod files;

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs, io};

use clap::{Subcommand, ValueEnum};
use codexd_proto::client;
use codexd_proto::service::{Manager, launchd_domain, launchd_target};
use serde_json::json;

use crate::print;
use crate::untyped::items;
use crate::{Daemon, Failure, NOT_RUNNING, Result, control, install};

#[derive(Subcommand)]
pub enum Service {
    /// Install a user service, and start it. Run it again after moving the programs.
    Install {
        /// Only show the files.
        #[arg(long)]
        print: bool,
        /// Default: that of this system.
        #[arg(long)]
        manager: Option<Choice>,
    },
    /// Stop the service, and remove it. Clients then start the daemon themselves.
    Uninstall,
    /// Say whether it is installed, and how it is.
    Status,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Choice {
    Systemd,
    Launchd,
}

impl Service {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let installed = Manager::installed(&daemon.home);
        let (reply, message) = match (self, installed) {
            (Self::Install { print, manager }, _) => {
                let manager = match (manager, env::consts::OS) {
                    (Some(Choice::Launchd), _) | (None, "macos") => Manager::Launchd,
                    _ => Manager::Systemd,
                };
                let files = files::contents(manager, &daemon.home)?;
                let shown: Vec<_> = files
                    .iter()
                    .map(|(path, text)| format!("# {}\n{text}", path.display()))
                    .collect();
                let reply = json!({"files": files.iter().map(|(path, text)| json!({"path": path.to_string_lossy(), "text": text})).collect::<Vec<_>>()});
                (
                    reply,
                    if print {
                        shown.join("\n")
                    } else {
                        install(daemon, manager, &files).await?.to_owned()
                    },
                )
            }
            (Self::Uninstall | Self::Status, None) => {
                (json!({"installed": false}), "No service was installed by codexctl.".to_owned())
            }
            (Self::Uninstall, Some(manager)) => {
                if !stop_if_idle(daemon).await? {
                    return Err(io::Error::other("work is under way, which this would end. Wait for it, or run `codexctl stop`").into());
                }
                uninstall(daemon, manager)?;
                (
                    json!({"installed": false}),
                    "The service is removed. Jobs and settings are kept.".to_owned(),
                )
            }
            (Self::Status, Some(manager)) => {
                let state = state(manager)?;
                crate::by_name::reply(
                    &json!({"installed": true, "manager": manager.name(), "state": state}),
                    json,
                    |_| print::line(&format!("{}: {state}", manager.name())),
                )?;
                return Ok(ExitCode::SUCCESS);
            }
        };
        let was_absent = installed.is_none() && reply["installed"] == false;
        crate::by_name::reply(&reply, json, |_| print::line(message.trim_end()))?;
        Ok(if was_absent { NOT_RUNNING.into() } else { ExitCode::SUCCESS })
    }
}

/// In the manager's own words. It is an error if the service has failed, or is unknown there.
pub fn state(manager: Manager) -> io::Result<String> {
    if manager == Manager::Launchd {
        let described = manager.run(&["print", &launchd_target()])?;
        return Ok(described
            .lines()
            .find_map(|line| line.trim().strip_prefix("state = "))
            .unwrap_or("loaded")
            .to_owned());
    }
    let shown = manager.run(&["show", "--property=LoadState,ActiveState", "codexd.service"])?;
    let value = |key| shown.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("unknown");
    match (value("LoadState="), value("ActiveState=")) {
        ("loaded", "inactive") => Ok("idle; the next client starts it".to_owned()),
        ("loaded", state) if state != "failed" => Ok(state.to_owned()),
        (load, state) => Err(io::Error::other(format!(
            "codexd.service is {load} and {state}; see `journalctl --user -u codexd`"
        ))),
    }
}

async fn install(
    daemon: &Daemon,
    manager: Manager,
    files: &[(PathBuf, String)],
) -> Result<&'static str> {
    let is_anothers = |(path, text): &&(PathBuf, String)| {
        fs::read_to_string(path).is_ok_and(|old| files::home(&old) != files::home(text))
    };
    if let Some((path, _)) = files.iter().find(is_anothers) {
        let path = path.display();
        let why = format!("{path} is the service of another CODEXD_HOME. Uninstall that first");
        return Err(io::Error::other(why).into());
    }
    let target = launchd_target();
    // Asked first, so that nothing is left behind where there is no such manager.
    let answers = manager.run(&if manager == Manager::Systemd {
        vec!["daemon-reload"]
    } else {
        vec!["enable", &target]
    });
    answers.map_err(|error| {
        io::Error::other(format!(
            "{error}\nNothing was installed. codexd also works without a service."
        ))
    })?;
    for (path, text) in files {
        install::save(path, text)?;
    }
    if manager == Manager::Systemd {
        manager.run(&["daemon-reload"])?;
        manager.run(&["enable", "codexd.socket", "codexd.service"])?;
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&daemon.home.state)?;
    fs::write(daemon.home.service_note(), manager.name())?;
    if !stop_if_idle(daemon).await? {
        return Ok(
            "The service is installed. The daemon has work under way, so run this again later to start it.",
        );
    }
    if manager == Manager::Launchd {
        let _ = manager.run(&["bootout", &target]);
        manager.run(&["bootstrap", &launchd_domain(), &files[0].0.to_string_lossy()])?;
    }
    match manager {
        // This waits until the daemon is ready.
        Manager::Systemd => drop(manager.run(&["restart", "codexd.socket", "codexd.service"])?),
        Manager::Launchd => manager.start()?,
    }
    Ok("The service is installed and started.")
}

fn uninstall(daemon: &Daemon, manager: Manager) -> io::Result<()> {
    let stopped = match manager {
        Manager::Systemd => manager.run(&["disable", "--now", "codexd.socket", "codexd.service"]),
        Manager::Launchd => manager.run(&["bootout", &launchd_target()]),
    };
    // A service that its manager does not know must be removable too.
    stopped.inspect_err(|error| print::note(&error.to_string())).ok();
    for path in files::paths(manager)?
        .into_iter()
        .chain([daemon.home.service_note()])
        .filter(|path| path.exists())
    {
        fs::remove_file(path)?;
    }
    if manager == Manager::Systemd {
        let _ = manager.run(&["daemon-reload"]);
    }
    Ok(())
}

/// Returns whether no daemon runs any more.
async fn stop_if_idle(daemon: &Daemon) -> Result<bool> {
    let status = match daemon.status_json().await {
        Err(Failure::Client(client::Error::NotRunning)) => return Ok(true),
        status => status?,
    };
    let is_idle = status["busy"] == false && items(&status["cleanup_pending"]).is_empty();
    if is_idle {
        control::stop_quietly(daemon).await?;
    }
    Ok(is_idle)
}
