//! The usage limits that jobs have met, so that others can wait without meeting them too.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use codexd_proto::ids;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::codex::Program;
use crate::time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub account: String,
    pub until: Timestamp,
}

/// Only a refused turn counts. A window that shows as spent stops nobody who has credits.
#[derive(Default)]
pub struct Limits(Mutex<HashMap<String, Range<Timestamp>>>);

impl Limit {
    pub fn new(program: &Program, until: Timestamp) -> Self {
        Self { account: account(program), until }
    }
}

impl Limits {
    pub fn note(&self, limit: &Limit) {
        let mut all = self.0.lock();
        all.retain(|_, lasts| lasts.end > time::now());
        let until = all.get(&limit.account).map_or(limit.until, |lasts| lasts.end.max(limit.until));
        all.insert(limit.account.clone(), time::now()..until);
    }

    /// Forgets a limit that a turn has got through, as when the person has bought credits. One that
    /// `began` before the limit was met shows nothing.
    pub fn lift(&self, program: &Program, began: Timestamp) {
        let account = account(program);
        self.0.lock().retain(|of, lasts| *of != account || began < lasts.start);
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().values().all(|lasts| lasts.end <= time::now())
    }

    /// The limit that a turn of that Codex would meet now.
    pub fn of(&self, program: &Program) -> Option<Limit> {
        let account = account(program);
        let until = self
            .0
            .lock()
            .get(&account)
            .map(|lasts| lasts.end)
            .filter(|until| *until > time::now())?;
        Some(Limit { account, until })
    }
}

/// Another login may have quota left.
fn account(program: &Program) -> String {
    ids::digest([program.codex_home.as_os_str().as_bytes(), program.generation().as_bytes()])
}
