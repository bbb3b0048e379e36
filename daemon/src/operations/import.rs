//! History from the Computer MCP adapter's database. It is only kept: nothing in it comes alive.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use codexd_proto::ids::{self, Label, Subject};
use codexd_proto::replies::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::any_object;
use super::{Call, Entry, Limit, Operation, Risk, Set, entry};
use crate::access::callers::Viewer;
use crate::access::subjects::Grant;
use crate::error::{Raise, Result};
use crate::store::{Keys, Read, Table};
use crate::{redact, text};

pub const IMPORTED: Table<Imported> = Table::new("imported");

pub fn entries() -> Vec<Entry> {
    vec![entry::<Import>(), entry::<History>()]
}

#[derive(Serialize, Deserialize)]
pub struct Imported {
    subject: Subject,
    table: String,
    id: String,
    /// Of the row before its redaction.
    digest: String,
    row: Value,
}

/// Preview an import, or with plan_digest carry it out.
#[derive(Deserialize, JsonSchema)]
struct Import {
    subject: Subject,
    rows: Vec<Row>,
    plan_digest: Option<Label>,
}

#[derive(Deserialize, JsonSchema)]
struct Row {
    table: Label,
    id: String,
    #[schemars(schema_with = "any_object")]
    columns: Value,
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
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let Self { subject, rows, plan_digest } = self;
        Grant::require(&call.services().store, &subject)?;
        let rows: Vec<_> = tokio::task::block_in_place(|| {
            rows.into_iter().map(|row| row.for_subject(&subject)).collect()
        });
        let mut facts: Vec<_> = rows.iter().map(|row| row.key() + &row.digest).collect();
        facts.sort();
        let digest = ids::digest(facts.iter().chain([&subject.0]));
        let report = move |new: &[&Imported], all: usize, applied: bool| {
            let mut tables = BTreeMap::<_, usize>::new();
            new.iter().for_each(|row| *tables.entry(&row.table).or_default() += 1);
            json!({"subject": subject, "applied": applied, "new": tables, "identical": all - new.len()})
        };
        let mut reply = match plan_digest {
            None => report(&new_among(&call.services().store.read()?, &rows)?, rows.len(), false),
            Some(planned) if planned.0 != digest => {
                return Err(Code::PlanExpired.error("The plan digest is not that of this file and subject. Preview the import again."));
            }
            Some(_) => {
                let import = call.services().store.write(move |txn| {
                    let new = new_among(txn, &rows)?;
                    new.iter().try_for_each(|row| txn.put(IMPORTED, row.key(), row))?;
                    Ok(report(&new, rows.len(), true))
                });
                import.await?
            }
        };
        reply["plan_digest"] = digest.into();
        Ok(reply)
    }
}

impl Operation for History {
    const NAME: &str = "codex.diagnostics.history";
    const SET: Set = Set::Diagnostics;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (keys, limit) = (Keys::starting_with("").after(self.cursor), self.limit.get());
        let rows = call
            .services()
            .store
            .first(IMPORTED, keys, limit, |row| call.viewer().sees(&row.subject))?;
        let describe = |row: &Imported| json!({"subject": row.subject, "table": row.table, "id": row.id, "row": row.row});
        Ok(
            json!({"records": rows.iter().map(describe).collect::<Value>(), "next_cursor": rows.get(limit - 1).map(Imported::key)}),
        )
    }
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

/// By table.
pub fn counts(store: &impl Read, viewer: Viewer) -> Result<BTreeMap<String, usize>> {
    let mut counts = BTreeMap::new();
    store.scan(IMPORTED, Keys::starting_with(""), |row| {
        if viewer.sees(&row.subject) {
            *counts.entry(row.table).or_default() += 1;
        }
        ControlFlow::Continue(())
    })?;
    Ok(counts)
}
