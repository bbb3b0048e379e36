//! The owner's control of subjects and claims, and the audit trail.

use std::path::PathBuf;

use codexd_proto::ids::{Subject, ThreadId};
use codexd_proto::replies::{Code, Decision, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Entry, Operation, Risk, Set, entry};
use crate::access::subjects::Grant;
use crate::access::workspace;
use crate::error::{Raise, Result};
use crate::store::{Keys, Read};
use crate::turns::claims::{CLAIMS, Claimant};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<AddSubject>(),
        entry::<ListSubjects>(),
        entry::<RemoveSubject>(),
        entry::<ListThreads>(),
        entry::<TransferThread>(),
        entry::<ReadAudit>(),
    ]
}

/// Make a subject, and return its token. The token can't be shown again.
#[derive(Deserialize, JsonSchema)]
struct AddSubject {
    #[schemars(regex(pattern = "^[a-zA-Z0-9][a-zA-Z0-9._-]{0,39}$"))]
    name: String,
    profile: Profile,
    /// Absolute paths. If there are any, the subject works nowhere else.
    #[serde(default)]
    workspaces: Vec<PathBuf>,
}

/// The subjects that have tokens.
#[derive(Deserialize, JsonSchema)]
struct ListSubjects {}

/// Revoke a subject's token. Its work and its claims stay under its name.
#[derive(Deserialize, JsonSchema)]
struct RemoveSubject {
    name: Subject,
}

/// Which subject each Codex thread belongs to, newest thread first.
#[derive(Deserialize, JsonSchema)]
struct ListThreads {
    subject: Option<Subject>,
    /// Default 100.
    #[schemars(range(min = 1, max = 100_000))]
    limit: Option<usize>,
}

/// Give a thread to another subject. The jobs that ran on it stay with theirs.
#[derive(Deserialize, JsonSchema)]
struct TransferThread {
    thread_id: ThreadId,
    subject: Subject,
}

/// Who called what, and how it went, newest first.
#[derive(Deserialize, JsonSchema)]
struct ReadAudit {
    subject: Option<Subject>,
    /// Only refused calls.
    #[serde(default)]
    denied: bool,
    /// Default 100.
    #[schemars(range(min = 1, max = 100_000))]
    limit: Option<usize>,
}

impl Operation for AddSubject {
    const NAME: &str = "codexd.subject.add";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::FullShell;
    const TAKES_LEASE: bool = false;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let real = |path: &PathBuf| workspace::directory(path, "A workspace");
        let workspaces = self.workspaces.iter().map(real).collect::<Result<_>>()?;
        let (grant, token) = Grant::new(Subject(self.name), self.profile, workspaces);
        let mut reply = describe(&grant);
        call.services().store.write(move |txn| grant.add(txn)).await?;
        reply["token"] = token.into();
        Ok(reply)
    }
}

impl Operation for ListSubjects {
    const NAME: &str = "codexd.subject.list";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        Ok(
            json!({"subjects": Grant::all(&call.services().store)?.iter().map(describe).collect::<Value>()}),
        )
    }
}

impl Operation for RemoveSubject {
    const NAME: &str = "codexd.subject.remove";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let removed = call.services().store.write(move |txn| {
            let grant = Grant::named(txn, &self.name)?;
            grant.remove(txn).map(|()| describe(&grant))
        });
        removed.await
    }
}

impl Operation for ListThreads {
    const NAME: &str = "codexd.thread.list";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        // Codex's thread ids begin with their time.
        let (keys, limit) = (Keys::starting_with("").backwards(), self.limit.unwrap_or(100));
        let threads = call.services().store.first(CLAIMS, keys, limit, |claim| {
            self.subject.as_ref().is_none_or(|subject| claim.subject == *subject)
        })?;
        Ok(json!({"threads": threads}))
    }
}

impl Operation for TransferThread {
    const NAME: &str = "codexd.thread.transfer";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let Self { thread_id, subject } = self;
        let _writer = call.services().writers.acquire_soon(&thread_id).await?;
        let transferred = call.services().store.write(move |txn| {
            Grant::require(txn, &subject)?;
            let claims = txn.first(
                CLAIMS,
                Keys::starting_with(format!("{thread_id} ")),
                usize::MAX,
                |_| true,
            )?;
            if claims.is_empty() {
                return Err(Code::ThreadNotFound.error(
                    "Nobody has claimed that thread. `codexctl threads` lists the claims.",
                ));
            }
            for claim in claims {
                Claimant { subject: subject.clone(), codex_home: claim.codex_home }
                    .take_over(txn, &thread_id)?;
            }
            Ok(json!({"thread_id": thread_id, "subject": subject}))
        });
        transferred.await
    }
}

impl Operation for ReadAudit {
    const NAME: &str = "codexd.audit";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let rows = call.daemon.audit.newest(self.limit.unwrap_or(100), |row| {
            (self.subject.is_none() || row.subject == self.subject)
                && (!self.denied || row.decision == Decision::Denied)
        });
        Ok(json!({"rows": rows.await?}))
    }
}

fn describe(grant: &Grant) -> Value {
    json!({"name": grant.name, "profile": grant.profile, "workspaces": grant.workspaces, "created_at": grant.created_at})
}
