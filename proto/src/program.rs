//! Running another program for what it says.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, io};

/// The `codexd` that lay beside this program at the first call. npm moves a package aside to replace
/// it, and Linux then reports that place.
pub fn daemon() -> io::Result<PathBuf> {
    static DAEMON: OnceLock<PathBuf> = OnceLock::new();
    let this = env::current_exe()?;
    Ok(DAEMON.get_or_init(|| this.canonicalize().unwrap_or(this).with_file_name("codexd")).clone())
}

/// Runs the command, and returns what it printed. If it fails, its complaint is the error.
pub fn output(command: &mut Command) -> io::Result<String> {
    let name = command.get_program().display().to_string();
    let failed = |why: String| io::Error::other(format!("{name}: {why}"));
    let ran = command.stdin(Stdio::null()).output().map_err(|error| failed(error.to_string()))?;
    if ran.status.success() {
        Ok(String::from_utf8_lossy(&ran.stdout).trim().to_owned())
    } else {
        Err(failed(complaint(&[ran.stderr, ran.stdout].concat())))
    }
}

/// A program's standard error, without the name that `codexd` puts in front.
pub fn complaint(stderr: &[u8]) -> String {
    String::from_utf8_lossy(stderr).trim().trim_start_matches("codexd: ").to_owned()
}
