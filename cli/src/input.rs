//! Reading a prompt, and material for it, from standard input.

use std::io::{self, IsTerminal};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::AsFd;

use crate::failure::{Failure, Result};
use crate::print;

/// How long a pipe may stay silent before its first byte, and after it. Many programs start their
/// children with a pipe that they never write to or close.
const FIRST_SILENCE: Duration = Duration::from_secs(2);
const LATER_SILENCE: Duration = Duration::from_secs(30);
/// Far more than any prompt may have.
const MAX_BYTES: usize = 16 << 20;

/// A job's text, and the material that goes with it.
pub struct Prompt {
    pub text: String,
    pub context: Option<String>,
}

impl Prompt {
    /// Either may be `-`. Piped input that neither asks for is material too.
    pub fn read(text: Option<String>, context: Option<String>) -> Result<Self> {
        let is_asked_for = |argument: &Option<String>| argument.as_deref() == Some("-");
        let is_taken = text.is_none() || is_asked_for(&text) || is_asked_for(&context);
        let piped = if is_taken { None } else { piped(FIRST_SILENCE)? };
        let context = context.map(or_stdin).transpose()?.into_iter().chain(piped);
        Ok(Self {
            context: context.reduce(|given, piped| format!("{given}\n\n{piped}")),
            text: text_or_stdin(text)?,
        })
    }
}

/// Reads standard input in place of `-`, for as long as that takes.
pub fn or_stdin(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    if io::stdin().is_terminal() {
        print::note("Reading from the terminal; end with Ctrl-D.");
    }
    Ok(io::read_to_string(io::stdin())?.trim_start_matches('\u{feff}').to_owned())
}

/// Also reads it where the text is left out.
pub fn text_or_stdin(text: Option<String>) -> Result<String> {
    match text {
        None if !io::stdin().is_terminal() => Ok(piped(LATER_SILENCE)?.unwrap_or_default()),
        text => or_stdin(text.unwrap_or("-".to_owned())),
    }
}

/// What a pipe or a file on standard input has, if anything.
pub fn piped(mut patience: Duration) -> Result<Option<String>> {
    let stdin = io::stdin();
    let mut bytes = Vec::new();
    let mut chunk = vec![0; 64 << 10];
    while !stdin.is_terminal() {
        let timeout = patience.try_into().map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&timeout))
            .map_err(io::Error::from)?
            == 0
        {
            let silence = format!("Standard input has been silent for {} s", patience.as_secs());
            let advice = "To wait for its end, pass - as the text, or --context -";
            if !bytes.is_empty() {
                return Err(Failure::Usage(format!("{silence}, and has not ended. {advice}.")));
            }
            print::note(&format!("{silence}, and is left out. {advice}."));
            break;
        }
        match rustix::io::read(stdin.as_fd(), &mut chunk) {
            Ok(length @ 1..) => bytes.extend(&chunk[..length]),
            // `nohup` and its like leave a standard input that can't be read.
            Ok(0) | Err(_) => break,
        }
        if bytes.len() > MAX_BYTES {
            return Err(Failure::Usage(
                "standard input has more than 16 MiB. Put it in a file, and name that.".to_owned(),
            ));
        }
        patience = LATER_SILENCE;
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()).filter(|text| !text.trim().is_empty()))
}
