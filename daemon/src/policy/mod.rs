//! All of "may this call do it?".
//!
//! Nothing here reads a file, the store or the clock, or waits for anything. Callers gather the
//! facts, and get back a `Need`, a refusal, or the settings that confine a Codex.
//!
//! | File | Answers |
//! |---|---|
//! | `callers` | Who is let in, with which profile, and whose records they see |
//! | `need` | Whether a profile meets what a call needs |
//! | `places` | Where a connection may write, and which directories a subject may use |
//! | `permissions` | Which profile a sandbox and its settings need |
//! | `exec`, `setup` | Which permissions exec options and thread parameters ask for |
//! | `methods`, `requests` | What each of Codex's methods can do, and what a request needs |
//! | `answers` | Who may answer an approval |
//! | `seal` | Which settings keep a job inside its sandbox |

pub mod answers;
pub mod callers;
pub mod exec;
pub mod methods;
mod need;
mod permissions;
pub mod places;
pub mod requests;
pub mod seal;
pub mod setup;
pub mod terminal;

pub use self::need::Need;
pub use self::permissions::Permissions;

#[cfg(test)]
mod tests;
