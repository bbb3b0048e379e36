//! `import`.

mod adapter;

use std::io;
use std::path::PathBuf;

use clap::Args;
use codexd_proto::replies::ImportReport;
use serde::Serialize;
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print;

#[derive(Args)]
pub struct Import {
    /// The adapter's codex.sqlite. It is only read.
    file: PathBuf,
    /// Whose history it becomes. Editors without a token are `local`.
    #[arg(long, value_name = "NAME")]
    subject: String,
    /// Import it. Without this, only a preview is shown.
    #[arg(long, requires = "plan_digest")]
    apply: bool,
    /// The digest that the preview printed.
    #[arg(long, value_name = "DIGEST", requires = "apply")]
    plan_digest: Option<String>,
}

/// What `import --json` adds to the daemon's report.
#[derive(Serialize)]
struct LeftOut<'a> {
    other_tables: &'a [String],
}

impl Import {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let history = adapter::read(&self.file)
            .map_err(|error| io::Error::other(format!("{}: {error}", self.file.display())))?;
        let arguments =
            json!({"subject": self.subject, "rows": history.rows, "plan_digest": self.plan_digest});
        let mut report = daemon.call::<ImportReport>("codexd.import", arguments).await?;
        report.amend_json(&LeftOut { other_tables: &history.other_tables })?;
        print::reply(&report, json, |report| self.show(report, &history.other_tables))
    }

    fn show(&self, report: &ImportReport, other_tables: &[String]) -> io::Result<()> {
        let heading = if self.apply { "IMPORTED" } else { "TO IMPORT" };
        let rows = report.new.iter().map(|(table, count)| [table.clone(), count.to_string()]);
        print::table(["TABLE", heading], rows)?;
        print::line(&format!("Rows that were there already: {}", report.identical))?;
        if !other_tables.is_empty() {
            print::line(&format!("Tables that are left out: {}", other_tables.join(", ")))?;
        }
        if !self.apply {
            print::line(&format!("To import, add: --apply --plan-digest {}", report.plan_digest))?;
        }
        Ok(())
    }
}
