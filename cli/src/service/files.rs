//! The files that describe the service. Any path in them stays a path, whatever it is made of.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use codexd_proto::Home;
use codexd_proto::service::{LAUNCHD_LABEL, Manager};
use serde_json::json;

use crate::install::{chosen, lasting_path, sibling, user_home};

const SERVICE: &str = include_str!("../../../packaging/systemd/codexd.service");
const SOCKET: &str = include_str!("../../../packaging/systemd/codexd.socket");
/// What `sockaddr_un` holds on Linux.
const SOCKET_PATH_BYTES: usize = 107;

pub fn paths(manager: Manager) -> io::Result<Vec<PathBuf>> {
    let home = user_home()?;
    let units = chosen("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("systemd/user");
    Ok(match manager {
        Manager::Systemd => vec![units.join("codexd.service"), units.join("codexd.socket")],
        Manager::Launchd => vec![home.join(format!("Library/LaunchAgents/{LAUNCHD_LABEL}.plist"))],
    })
}

pub fn contents(manager: Manager, home: &Home) -> io::Result<Vec<(PathBuf, String)>> {
    let mut variables = BTreeMap::from([("PATH", plain(&lasting_path())?)]);
    if let Some(path) = home.chosen() {
        variables.insert("CODEXD_HOME", plain(path.as_ref())?);
    }
    let texts = match manager {
        Manager::Systemd => vec![service(&variables)?, socket(home)?],
        Manager::Launchd => vec![agent(&variables)?],
    };
    Ok(paths(manager)?.into_iter().zip(texts).collect())
}

/// The place in one of these files that says which `CODEXD_HOME` it serves.
pub fn home(text: &str) -> Option<&str> {
    text.split_once("CODEXD_HOME")?.1.trim_start_matches("</key>").trim_start().lines().next()
}

fn service(variables: &BTreeMap<&str, String>) -> io::Result<String> {
    let directory = plain(sibling("")?.as_ref())?;
    if directory.contains(['"', '\'', '\\']) {
        return Err(io::Error::other(format!(
            "systemd runs no program with a quote or a backslash in its path. \
             Move the programs out of {directory}"
        )));
    }
    let quoted = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
    let environment: String = variables
        .iter()
        .map(|(name, value)| format!("Environment=\"{name}={}\"\n", quoted(value)))
        .collect();
    let (before, after) = SERVICE.split_at(SERVICE.find("Restart=").unwrap_or_default());
    Ok(before.replace("/usr/bin/", &quoted(&directory)) + &environment + after)
}

fn socket(home: &Home) -> io::Result<String> {
    let path = plain(home.socket().as_ref())?;
    if path.len() > SOCKET_PATH_BYTES {
        return Err(io::Error::other(format!(
            "{path} is too long for systemd to listen on. \
             Set CODEXD_HOME to a shorter path, or go on without a service"
        )));
    }
    Ok(SOCKET.replace("%h/.local/state/codexd/codexd.sock", &path.replace('%', "%%")))
}

fn agent(variables: &BTreeMap<&str, String>) -> io::Result<String> {
    let agent = json!({
        "Label": LAUNCHD_LABEL,
        "ProgramArguments": [plain(sibling("codexd")?.as_ref())?, "run"],
        "EnvironmentVariables": variables,
        "RunAtLoad": true,
        // Any failure would count for `SuccessfulExit`, so bad settings would be tried for ever.
        // After a KILL, a keeper or the next client asks for a start.
        "KeepAlive": {"Crashed": true},
        // Keepers must outlive a crash.
        "AbandonProcessGroup": true,
        "ExitTimeOut": 60,
        // The default of 10 s is longer than a client waits for the service to start.
        "ThrottleInterval": 2,
        "ProcessType": "Interactive",
    });
    let mut xml = Vec::new();
    plist::to_writer_xml(&mut xml, &agent).map_err(io::Error::other)?;
    String::from_utf8(xml).map_err(io::Error::other)
}

fn plain(path: &OsStr) -> io::Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(str::to_owned)
        .ok_or_else(|| io::Error::other(format!("{path:?} can't be written in a service's file")))
}
