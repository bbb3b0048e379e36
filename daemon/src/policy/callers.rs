//! Who is let in, with which profile, and whose records they see.

use codexd_proto::ids::Subject;
use codexd_proto::replies::{Code, Profile};

use crate::error::{Error, Raise};
use crate::process::peer::Refusal;
use crate::settings::Settings;

/// Whose records a caller can see.
#[derive(Clone, Copy)]
pub enum Viewer<'a> {
    /// The person at `codexctl`, who sees all.
    Owner,
    Subject(&'a Subject),
}

impl Viewer<'_> {
    pub fn sees(self, subject: &Subject) -> bool {
        match self {
            Self::Owner => true,
            Self::Subject(own) => own == subject,
        }
    }
}

/// `granted` is the profile of the caller's token, which `asked` can only narrow.
pub fn profile_of(is_owner: bool, granted: Option<Profile>, asked: Option<Profile>) -> Profile {
    match granted {
        _ if is_owner => Profile::Full,
        Some(granted) => asked.unwrap_or(Profile::Full).min(granted),
        None => asked.unwrap_or(Profile::Standard),
    }
}

/// Whether the person's settings let such a peer in after all.
pub fn is_tolerated(refusal: Refusal, settings: &Settings) -> bool {
    refusal == Refusal::Sandboxed && settings.allow_other_pid_namespaces
}

/// The error of each call from a peer that is refused.
pub fn refuse(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Nested => Code::NestedCall
            .error("A Codex that codexd runs can't call codexd. Do the work yourself."),
        Refusal::OtherUser => Code::PermissionDenied.error("This codexd belongs to another user."),
        Refusal::Sandboxed => Code::PermissionDenied.error(
            "codexd takes no calls from another PID namespace, such as a sandbox or a container. A \
             person can set `allow_other_pid_namespaces` in its config.toml, and run \
             `codexctl restart` outside the sandbox or container.",
        ),
        Refusal::WrongToken => Code::PermissionDenied.error(
            "CODEXD_TOKEN is not the token of any subject. A person can make one with `codexctl \
             subject add`.",
        ),
    }
}
