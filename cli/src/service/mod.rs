//! `service`: having systemd or launchd run the daemon.

mod files;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use clap::{Subcommand, ValueEnum};
use codexd_proto::service::{Manager, launchd_domain, launchd_target};
use codexd_proto::{Home, client};
use serde::Serialize;
use tokio::time::sleep;

use crate::daemon::Daemon;
use crate::failure::{Failure, NOT_RUNNING, Result};
use crate::{control, install, print};

const BOOTOUT_WAIT: Duration = Duration::from_secs(10);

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

/// What `service install --json` prints.
#[derive(Serialize)]
struct FileList<'a> {
    files: Vec<FileView<'a>>,
}

#[derive(Serialize)]
struct FileView<'a> {
    path: String,
    text: &'a str,
}

/// What `service status --json` and `service uninstall --json` print.
#[derive(Default, Serialize)]
struct ServiceView {
    installed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    manager: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<String>,
}

impl Service {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<ExitCode> {
        let installed = Manager::installed(&daemon.home);
        match (self, installed) {
            (Self::Status, None) if is_packaged(&daemon.home) => status(Manager::Systemd, json)?,
            (Self::Uninstall, None) if is_packaged(&daemon.home) => {
                let why = "the service is the Debian package's. \
                           Run `systemctl --user disable --now codexd.socket codexd.service`";
                return Err(io::Error::other(why).into());
            }
            (Self::Install { print, manager }, _) => {
                let manager = match (manager, env::consts::OS) {
                    (Some(Choice::Launchd), _) | (None, "macos") => Manager::Launchd,
                    _ => Manager::Systemd,
                };
                let files = files::contents(manager, &daemon.home)?;
                let message = if print {
                    listing(&files)
                } else {
                    install(daemon, manager, &files).await?.to_owned()
                };
                let files = files
                    .iter()
                    .map(|(path, text)| FileView { path: path.display().to_string(), text })
                    .collect();
                report(&FileList { files }, message.trim_end(), json)?;
            }
            (Self::Uninstall | Self::Status, None) => {
                report(&ServiceView::default(), "No service is installed.", json)?;
                return Ok(NOT_RUNNING.into());
            }
            (Self::Uninstall, Some(manager)) => {
                if !stop_if_idle(daemon).await? {
                    let why = "work is under way, which this would end. \
                               Wait for it, or run `codexctl stop`";
                    return Err(io::Error::other(why).into());
                }
                uninstall(daemon, manager)?;
                let message = "The service is removed. Jobs and settings are kept.";
                report(&ServiceView::default(), message, json)?;
            }
            (Self::Status, Some(manager)) => status(manager, json)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn status(manager: Manager, json: bool) -> io::Result<()> {
    let state = state(manager)?;
    let message = format!("{}: {state}", manager.name());
    let view = ServiceView { installed: true, manager: Some(manager.name()), state: Some(state) };
    report(&view, &message, json)
}

fn report(view: &impl Serialize, message: &str, json: bool) -> io::Result<()> {
    if json { print::json(view) } else { print::line(message) }
}

fn listing(files: &[(PathBuf, String)]) -> String {
    let sections: Vec<_> =
        files.iter().map(|(path, text)| format!("# {}\n{text}", path.display())).collect();
    sections.join("\n")
}

/// The service's state in the manager's own words. A failed or unknown service gives an error.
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
    // The manager is asked first, so that nothing is left behind on a system that lacks it.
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
        return Ok("The service is installed. The daemon has work under way, \
             so run this again later to start it.");
    }
    if manager == Manager::Launchd {
        let _ = manager.run(&["bootout", &target]);
        bootstrap(&files[0].0).await?;
    }
    match manager {
        // systemctl waits until the daemon is ready.
        Manager::Systemd => drop(manager.run(&["restart", "codexd.socket", "codexd.service"])?),
        Manager::Launchd => manager.start()?,
    }
    Ok("The service is installed and started.")
}

/// `bootout` returns before the old agent has gone, and until then `bootstrap` fails.
async fn bootstrap(agent: &Path) -> io::Result<()> {
    let began = Instant::now();
    loop {
        match Manager::Launchd.run(&["bootstrap", &launchd_domain(), &agent.to_string_lossy()]) {
            Err(_) if began.elapsed() < BOOTOUT_WAIT => sleep(Duration::from_millis(200)).await,
            outcome => return outcome.map(drop),
        }
    }
}

/// Whether the person has enabled the units of the Debian package, which serve the default home.
pub fn is_packaged(home: &Home) -> bool {
    let socket = || Manager::Systemd.run(&["show", "--property=UnitFileState", "codexd.socket"]);
    let is_ours = files::paths(Manager::Systemd).is_ok_and(|paths| paths[0].exists());
    home.chosen().is_none()
        && !is_ours
        && socket().is_ok_and(|it| it.starts_with("UnitFileState=enabled"))
}

fn uninstall(daemon: &Daemon, manager: Manager) -> io::Result<()> {
    let stopped = match manager {
        Manager::Systemd => manager.run(&["disable", "--now", "codexd.socket", "codexd.service"]),
        Manager::Launchd => manager.run(&["bootout", &launchd_target()]),
    };
    // A service that its manager does not know must be removable too.
    if let Err(error) = stopped {
        print::note(&error.to_string());
    }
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
    let status = match daemon.status().await {
        Err(Failure::Client(client::Error::NotRunning)) => return Ok(true),
        status => status?.body,
    };
    let is_idle = !status.busy && status.cleanup_pending.is_empty();
    if is_idle {
        control::stop_quietly(daemon).await?;
    }
    Ok(is_idle)
}
