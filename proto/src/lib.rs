//! What the three programs share: the protocols, the replies, the places of files, and the client.

pub mod client;
pub mod conditions;
mod home;
pub mod ids;
pub mod program;
pub mod replies;
pub mod service;
pub mod socket;

use std::time::Duration;

use unicode_general_category::{GeneralCategory, get_general_category};

pub use home::Home;

/// Raised only by a change that the other side can't ignore.
pub const PROTOCOL: u32 = 1;

/// The largest gRPC message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// Ten years. Any time up to that can be added to the clock.
pub const LONGEST_TIME: Duration = Duration::from_hours(24 * 3650);

pub const TOOL_SETS: [&str; 7] = ["jobs", "exec", "app", "native", "runs", "worktrees", "all"];

/// The exit status of a program that leaves processes whose end is not confirmed.
pub const CLEANUP_PENDING: u8 = 4;

/// The messages of `codexd.proto`.
pub mod api {
    tonic::include_proto!("codexd");
}

/// The messages of `keeper.proto`.
pub mod keeper {
    tonic::include_proto!("keeper");
}

/// Reads a time such as `90s`, `10m` or `7d`, as settings and flags spell it.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let span = text.to_lowercase().parse::<jiff::Span>().and_then(|span| span.to_duration(days));
    let duration = span.ok().and_then(|span| Duration::try_from(span).ok());
    duration
        .filter(|duration| *duration <= LONGEST_TIME)
        .ok_or_else(|| "expected a time such as 90s, 10m or 7d, of at most ten years".to_owned())
}

/// Spells out the characters that hide or reorder text, for a person who is to approve it.
pub fn unhidden(text: &str) -> String {
    let spell = |character: char| match get_general_category(character) {
        GeneralCategory::Format | GeneralCategory::Control if !"\n\t".contains(character) => {
            character.escape_default().to_string()
        }
        _ => character.to_string(),
    };
    text.chars().map(spell).collect()
}
