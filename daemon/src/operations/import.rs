//! History from the Computer MCP adapter's database. Importing it, and reading it.

use codexd_proto::ids::{Label, Subject};
use codexd_proto::replies::{ImportReport, Profile};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, Limit, Operation, Risk, Set, entry};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::imports::{self, ImportedHistory, Row};

pub fn entries() -> Vec<Entry> {
    vec![entry::<Import>(), entry::<History>()]
}

/// Preview an import, or with plan_digest carry it out.
#[derive(Deserialize, JsonSchema)]
struct Import {
    subject: Subject,
    rows: Vec<Row>,
    plan_digest: Option<Label>,
}

/// A page of the records that a person has imported from the Computer MCP adapter.
#[derive(Deserialize, JsonSchema)]
struct History {
    #[serde(flatten)]
    limit: Limit,
    /// The next_cursor of the page before.
    cursor: Option<String>,
}

impl Operation for Import {
    const NAME: &str = "codexd.import";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Record;
    type Output = ImportReport;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<ImportReport> {
        imports::import(&daemon.services, self.subject, self.rows, self.plan_digest).await
    }
}

impl Operation for History {
    const NAME: &str = "codex.diagnostics.history";
    const SET: Set = Set::Diagnostics;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ImportedHistory;

    async fn run(self, call: &Call, _: &Daemon) -> Result<ImportedHistory> {
        imports::history(call, self.cursor, self.limit.get())
    }
}
