//! Reading the SQLite file of the Computer MCP adapter.

use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use serde_json::{Map, Value, json};
use url::Url;

use crate::untyped::text;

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

pub struct History {
    /// In the form that `codexd.import` takes.
    pub rows: Vec<Value>,
    /// The names of the tables that are not the adapter's.
    pub other_tables: Vec<String>,
}

pub fn read(file: &Path) -> Result<History, Box<dyn Error>> {
    let file = fs::canonicalize(file)?;
    if ["-wal", "-journal"]
        .iter()
        .any(|end| Path::new(&OsString::from_iter([file.as_os_str(), end.as_ref()])).exists())
    {
        let why = "it is in use, or was not closed: a -wal or -journal file lies beside it. \
                   Stop the adapter first";
        return Err(why.into());
    }
    // SQLite makes no file beside a database that is opened as immutable.
    let uri = Url::from_file_path(&file).map_err(|()| "it has no absolute path")?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let database = Connection::open_with_flags(format!("{uri}?immutable=1"), flags)?;
    let mut names =
        database.prepare("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")?;
    let mut history = History { rows: Vec::new(), other_tables: Vec::new() };
    let mut bytes = 0;
    for name in names.query_map([], |row| row.get::<_, String>(0))? {
        let name = name?;
        let Some((table, key)) = TABLES.iter().find(|(table, _)| table.eq_ignore_ascii_case(&name))
        else {
            history.other_tables.push(name);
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
            history.rows.push(row);
        }
    }
    if history.rows.is_empty() {
        return Err("it has no records of the Computer MCP adapter".into());
    }
    Ok(history)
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
