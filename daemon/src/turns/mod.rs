//! What is known of each turn, and how Codex's output changes it. All of it is stored.
pub mod claims;
pub mod events;
pub mod meters;
