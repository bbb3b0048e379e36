//! The one error type. Serialized, it is the `error` member of a failed tool result.

use std::fmt::{self, Display};
use std::io;
use std::ops::Deref;
use std::time::Duration;

use codexd_proto::replies::{Code, ErrorBody, NextCall, NextStep, Repair};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{json, redact};

pub const OUT_OF_FILES: &str = "codexd has reached its limit of open files. Close some editors, or \
    raise the hard limit (`ulimit -Hn`, or LimitNOFILE for the service) and run `codexctl stop`.";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error {
    body: Box<ErrorBody>,
    /// Codex's own words, if the error is its refusal of a request.
    #[serde(skip)]
    rejection: Option<Box<str>>,
}

/// Makes an error from its code.
pub trait Raise {
    /// The message says what failed, on what, and what to do next.
    fn error(self, message: impl Display) -> Error;
}

impl Raise for Code {
    fn error(self, message: impl Display) -> Error {
        let mut message = redact::text(&message.to_string()).into_owned();
        // Any call can run out of descriptors, and the system's own words don't say what to do.
        if message.contains(&io::Error::from(Errno::MFILE).to_string())
            && !message.contains(OUT_OF_FILES)
        {
            message = format!("{}. {OUT_OF_FILES}", message.trim_end_matches('.'));
        }
        let body = ErrorBody {
            code: self,
            message,
            temporary: is_temporary(self),
            retry_after_ms: None,
            details: Map::new(),
            repair: None,
        };
        Error { body: Box::new(body), rejection: None }
    }
}

/// Whether the same call may succeed later with nothing changed.
fn is_temporary(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        QueueFull
            | CleanupPending
            | DaemonStopped
            | StoreUnavailable
            | CodexRateLimited
            | ThreadBusy
            | JobRunning
            | LeaseConflict
            | WorktreeBusy
            | VerificationRunning
            | ExecNotFinished
            | ExecCleanupUnconfirmed
            | ExecSessionLimit
    )
}

fn next_step(code: Code) -> NextStep {
    use Code::*;
    match code {
        InvalidArguments | MethodUnavailable => NextStep::CorrectArguments,
        InputTooLarge | HistoryPageTooLarge | ResponseTooLarge => NextStep::ReduceInput,
        JobRunning => NextStep::PollJobStatus,
        JobNotFound => NextStep::ListJobs,
        JobFailed | JobCancelled | JobTimeout | PatchConflict => NextStep::StartNewJob,
        _ => NextStep::InspectAndRetry,
    }
}

impl Error {
    pub fn internal(cause: impl Display) -> Self {
        Code::InternalError.error(cause)
    }

    pub fn stopping() -> Self {
        Code::DaemonStopped.error("codexd was stopped. The next call starts it again.")
    }

    /// Whether Codex refused a request, as opposed to never answering it.
    pub fn is_rejection(&self) -> bool {
        self.rejection.is_some()
    }

    pub fn rejection(&self) -> Option<&str> {
        self.rejection.as_deref()
    }

    pub fn rejected_with(self, words: &str) -> Self {
        Self { rejection: Some(words.into()), ..self }
    }

    /// Adds a member to `details`, unless its value is null.
    pub fn detail(mut self, name: &str, value: impl Serialize) -> Self {
        let mut value = json!(value);
        redact::json(&mut value);
        if !value.is_null() {
            self.body.details.insert(name.to_owned(), value);
        }
        self
    }

    /// Adds each member of a struct to `details`.
    pub fn with_details(self, details: impl Serialize) -> Self {
        json::entries(&json!(details)).fold(self, |error, (name, value)| error.detail(name, value))
    }

    /// Adds a sentence to the message.
    pub fn adding(mut self, sentence: &str) -> Self {
        self.body.message += &format!(" {sentence}");
        self
    }

    pub fn repair(mut self, tool: &str, arguments: Value) -> Self {
        let call = NextCall::new(tool, arguments);
        self.body.repair = Some(Repair { next_step: next_step(self.code), call });
        self
    }

    /// Overrides `temporary`, for an error whose code alone does not say whether a later call may
    /// succeed.
    pub fn temporary(mut self, is_temporary: bool) -> Self {
        self.body.temporary = is_temporary;
        self
    }

    pub fn retry_after(mut self, wait: Option<Duration>) -> Self {
        self.body.retry_after_ms = wait.map(|wait| wait.as_millis() as u64);
        self
    }
}

impl Deref for Error {
    type Target = ErrorBody;

    fn deref(&self) -> &ErrorBody {
        &self.body
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Names what was being done when a library call failed.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::internal(format_args!("{doing}: {cause}")))
    }
}

impl From<Error> for ErrorBody {
    fn from(error: Error) -> Self {
        *error.body
    }
}
