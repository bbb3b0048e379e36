//! What spans all kinds of work: status, diagnostics, logs and the completion of ids.
pub mod completion;
pub mod diagnostics;
pub mod logs;
pub mod outstanding;
pub mod overview;
pub mod readiness;
pub mod tasks;
pub mod usage;
