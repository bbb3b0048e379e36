//! `import`.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use serde_json::{Map, Value, json};
use url::Url;

use crate::print;
use crate::untyped::text;
use crate::{Daemon, Result};

/// The adapter's tables, each with its key.
const TABLES: [(&str, &str); 7] = [
    ("codexOrchestrationRuns", "id"),
    ("codexWorktreeLeases", "id"),
    ("codexManagedWorktrees", "id"),
    ("codexRuntimeLeases", "id"),
    ("codexOwnershipReconciliationReceipts", "id"),
    ("codexApprovals", "id"),
    ("codexThreadOwnership", "threadID"),
];
/// What one call can carry, with room to spare.
const MAX_BYTES: usize = 30 << 20;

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

impl Import {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let named = |error: Box<dyn std::error::Error>| {
            io::Error::other(format!("{}: {error}", self.file.display()))
        };
        let (rows, other_tables) = read(&self.file).map_err(named)?;
        let arguments =
            json!({"subject": self.subject, "rows": rows, "plan_digest": self.plan_digest});
        let mut reply = daemon.call_json("codexd.import", arguments).await?;
        reply["other_tables"] = json!(other_tables);
        crate::by_name::reply(&reply, json, |reply| {
            let tables = reply["new"].as_object().into_iter().flatten();
            let heading = if self.apply { "IMPORTED" } else { "TO IMPORT" };
            print::table(
                ["TABLE", heading],
                tables.map(|(table, count)| [table.clone(), text(count)]),
            )?;
            print::line(&format!("Rows that were there already: {}", reply["identical"]))?;
            if !other_tables.is_empty() {
                print::line(&format!("Tables that are left out: {}", other_tables.join(", ")))?;
            }
            if self.apply {
                Ok(())
            } else {
                print::line(&format!(
                    "To import, add: --apply --plan-digest {}",
                    text(&reply["plan_digest"])
                ))
            }
        })
    }
}

/// The rows, and the names of the tables that are not the adapter's.
fn read(file: &Path) -> std::result::Result<(Vec<Value>, Vec<String>), Box<dyn std::error::Error>> {
    let file = fs::canonicalize(file)?;
    if ["-wal", "-journal"]
        .iter()
        .any(|end| Path::new(&OsString::from_iter([file.as_os_str(), end.as_ref()])).exists())
    {
        return Err("it is in use, or was not closed: a -wal or -journal file lies beside it. Stop the adapter first".into());
    }
    // As immutable, SQLite makes no file beside it either.
    let uri = Url::from_file_path(&file).map_err(|()| "it has no absolute path")?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let database = Connection::open_with_flags(format!("{uri}?immutable=1"), flags)?;
    let mut names =
        database.prepare("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")?;
    let (mut all, mut others, mut bytes) = (Vec::new(), Vec::new(), 0);
    for name in names.query_map([], |row| row.get::<_, String>(0))? {
        let name = name?;
        let Some((table, key)) = TABLES.iter().find(|(table, _)| table.eq_ignore_ascii_case(&name))
        else {
            others.push(name);
            continue;
        };
        let mut select = database.prepare(&format!("SELECT * FROM {table}"))?;
        let columns: Vec<_> = select.column_names().map(str::to_owned).collect();
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let cell =
                |(index, name): (usize, &String)| Ok((name.clone(), value(row.get_ref(index)?)));
            let columns =
                columns.iter().enumerate().map(cell).collect::<rusqlite::Result<Map<_, _>>>()?;
            let id =
                columns.iter().find(|(name, id)| name.eq_ignore_ascii_case(key) && !id.is_null());
            let id = text(id.ok_or_else(|| format!("a row of {table} has no {key}"))?.1);
            let row = json!({"table": table, "id": id, "columns": columns});
            bytes += row.to_string().len();
            if bytes > MAX_BYTES {
                return Err(format!(
                    "its rows have more than {} MiB, which is the most for one import",
                    MAX_BYTES >> 20
                )
                .into());
            }
            all.push(row);
        }
    }
    if all.is_empty() {
        return Err("it has no records of the Computer MCP adapter".into());
    }
    Ok((all, others))
}

fn value(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => str::from_utf8(bytes)
            .map_or_else(|_| json!({"base64": BASE64_STANDARD.encode(bytes)}), Value::from),
    }
}
