//! How a command fails, and the exit status that says so.

use std::fmt;
use std::io;
use std::process::ExitCode;

use codexd_proto::client;
use codexd_proto::replies::ErrorBody;

use crate::print;
use crate::reply::Reply;

const USAGE: u8 = 2;
pub const NOT_RUNNING: u8 = 3;
/// The status of any program that SIGPIPE ends.
const PIPE_CLOSED: u8 = 141;

pub type Result<T> = std::result::Result<T, Failure>;

pub enum Failure {
    Usage(String),
    Client(client::Error),
    /// A daemon is there, with this pid, and answers nothing.
    Frozen(Option<u32>),
    /// A reply with `ok: false`.
    Operation(Box<Reply<ErrorBody>>),
    /// A reply that lacks the form that this program expects.
    Undecodable(serde_json::Error),
    Io(io::Error),
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::UnknownTool(message) => Self::Usage(message),
            error => Self::Client(error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Usage(message) => message.fmt(f),
            Self::Client(error) => error.fmt(f),
            Self::Frozen(pid) => write!(
                f,
                "codexd{} does not answer: it is stopped or stuck. `codexctl restart` replaces it, \
                 and its work goes on.",
                pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
            ),
            Self::Operation(reply) => {
                write!(f, "{} ({})", reply.body.message, print::name(reply.body.code))
            }
            Self::Undecodable(error) => write!(
                f,
                "the reply of codexd can't be read: {error}. The daemon may be older than this \
                 codexctl. Run `codexctl restart`. Work goes on."
            ),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl Failure {
    pub fn report(self, json: bool) -> ExitCode {
        match &self {
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return PIPE_CLOSED.into();
            }
            Self::Operation(reply) if json => _ = print::json(&reply.json),
            failure => print::note(&format!("codexctl: {failure}")),
        }
        match self {
            Self::Usage(_) => USAGE.into(),
            Self::Client(client::Error::NotRunning) => NOT_RUNNING.into(),
            _ => ExitCode::FAILURE,
        }
    }
}
