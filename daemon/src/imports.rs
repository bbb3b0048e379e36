//! History from the Computer MCP adapter's database. It is only kept: nothing in it comes alive.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use codexd_proto::ids::{self, Label, Subject};
use codexd_proto::replies::{Code, ImportReport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::access::subjects::Grant;
use crate::calls::Call;
use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::services::Services;
use crate::store::{Keys, Read, Table};
use crate::{blocking, redact, text};

pub const IMPORTED: Table<Imported> = Table::new("imported");

#[derive(Serialize, Deserialize)]
pub struct Imported {
    subject: Subject,
    table: String,
    id: String,
    /// The digest of the row before its redaction.
    digest: String,
    row: Value,
}

#[derive(Deserialize, JsonSchema)]
pub struct Row {
    table: Label,
    id: String,
    #[schemars(with = "Map<String, Value>")]
    columns: Value,
}

#[derive(Serialize, JsonSchema)]
pub struct ImportedHistory {
    records: Vec<ImportedRow>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ImportedRow {
    subject: Subject,
    table: String,
    id: String,
    row: Value,
}

/// Without `plan_digest` this only says what would be imported, and gives the digest.
pub async fn import(
    services: &Services,
    subject: Subject,
    rows: Vec<Row>,
    plan_digest: Option<Label>,
) -> Result<ImportReport> {
    Grant::require(&services.store, &subject)?;
    let rows: Vec<_> =
        blocking::run(|| rows.into_iter().map(|row| row.for_subject(&subject)).collect());
    let mut facts: Vec<_> = rows.iter().map(|row| row.key() + &row.digest).collect();
    facts.sort();
    let digest = ids::digest(facts.iter().chain([&subject.0]));
    if plan_digest.as_ref().is_some_and(|planned| planned.0 != digest) {
        return Err(Code::PlanExpired.error(
            "The plan digest is not that of this file and subject. Preview the import again.",
        ));
    }
    let applied = plan_digest.is_some();
    let count = rows.len();
    let report = move |new: &[&Imported]| {
        let mut tables = BTreeMap::new();
        for row in new {
            *tables.entry(row.table.clone()).or_default() += 1;
        }
        let identical = count - new.len();
        ImportReport { subject, applied, new: tables, identical, plan_digest: digest }
    };
    if !applied {
        return blocking::run(|| Ok(report(&new_among(&services.store.read()?, &rows)?)));
    }
    let imported = services.store.write(move |txn| {
        let new = new_among(txn, &rows)?;
        new.iter().try_for_each(|row| txn.put(IMPORTED, row.key(), row))?;
        Ok(report(&new))
    });
    imported.await
}

pub fn history(call: &Call, cursor: Option<String>, limit: usize) -> Result<ImportedHistory> {
    let is_visible = |row: &Imported| call.viewer().sees(&row.subject);
    let rows = call.services.store.first(IMPORTED, Keys::all().after(cursor), limit, is_visible)?;
    let next_cursor = rows.get(limit - 1).map(Imported::key);
    let view = |Imported { subject, table, id, row, .. }| ImportedRow { subject, table, id, row };
    Ok(ImportedHistory { records: rows.into_iter().map(view).collect(), next_cursor })
}

impl Row {
    fn for_subject(mut self, subject: &Subject) -> Imported {
        self.columns.sort_all_objects();
        let digest = ids::digest([self.columns.to_string()]);
        for column in
            self.columns.as_object_mut().into_iter().flat_map(|columns| columns.values_mut())
        {
            // Some columns hold JSON as text, in which a secret is known by its key.
            if let Some(mut inner) =
                column.as_str().and_then(|text| serde_json::from_str(text).ok())
                && redact::json(&mut inner)
            {
                *column = inner.to_string().into();
            }
        }
        redact::json(&mut self.columns);
        Imported {
            subject: subject.clone(),
            table: self.table.0,
            id: self.id,
            digest,
            row: self.columns,
        }
    }
}

impl Imported {
    fn key(&self) -> String {
        format!("{} {} {}", self.subject, self.table, self.id)
    }
}

/// Fails if any row differs from another with its id.
fn new_among<'a>(store: &impl Read, rows: &'a [Imported]) -> Result<Vec<&'a Imported>> {
    let (mut new, mut conflicts) = (BTreeMap::<_, &Imported>::new(), Vec::new());
    for row in rows {
        let stored = store.get(IMPORTED, row.key())?.map(|stored| stored.digest);
        match stored.as_ref().or(new.get(&row.key()).map(|earlier| &earlier.digest)) {
            None => _ = new.insert(row.key(), row),
            Some(digest) if *digest != row.digest => {
                conflicts.push(format!("{} {}", row.table, row.id))
            }
            Some(_) => {}
        }
    }
    if conflicts.is_empty() {
        return Ok(new.into_values().collect());
    }
    Err(Code::ImportConflict.error(format_args!(
        "Nothing was imported: these rows differ from others with their ids: {}.",
        text::some_of(&conflicts)
    )))
}

/// How many rows of each table have been imported.
pub fn counts(store: &impl Read, viewer: Viewer) -> Result<BTreeMap<String, usize>> {
    let mut counts = BTreeMap::new();
    store.scan(IMPORTED, Keys::all(), |row| {
        if viewer.sees(&row.subject) {
            *counts.entry(row.table).or_default() += 1;
        }
        ControlFlow::Continue(())
    })?;
    Ok(counts)
}
