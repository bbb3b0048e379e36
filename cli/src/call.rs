//! `call`: any operation, with its arguments and its reply as plain JSON.

use std::process::ExitCode;

use crate::daemon::Daemon;
use crate::failure::{Failure, Result};
use crate::input::or_stdin;
use crate::{print, reply};

/// Prints the reply without decoding it, so that a daemon of any version can be asked.
pub async fn run(daemon: &Daemon, name: &str, arguments: String) -> Result<ExitCode> {
    let arguments = serde_json::from_str(&or_stdin(arguments)?)
        .map_err(|error| Failure::Usage(format!("the arguments are not JSON: {error}")))?;
    let message = daemon.begin(name, arguments).reply().await?;
    let printed = print::json(&reply::receive(&message)?);
    if message.failed {
        return Ok(ExitCode::FAILURE);
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}
