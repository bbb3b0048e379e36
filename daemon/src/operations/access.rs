//! The owner's control of subjects and claims, and the audit trail.

use std::path::PathBuf;

use codexd_proto::ids::{Subject, ThreadId};
use codexd_proto::replies::{
    AddedSubject, AuditTrail, ClaimList, Decision, Profile, SubjectList, SubjectView,
    TransferredThread,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, Operation, Risk, Set, entry};
use crate::admin::subjects;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::policy::callers::Viewer;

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
    type Output = AddedSubject;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<AddedSubject> {
        subjects::add(&daemon.services, Subject(self.name), self.profile, &self.workspaces).await
    }
}

impl Operation for ListSubjects {
    const NAME: &str = "codexd.subject.list";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = SubjectList;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<SubjectList> {
        Ok(SubjectList { subjects: subjects::list(&daemon.services)? })
    }
}

impl Operation for RemoveSubject {
    const NAME: &str = "codexd.subject.remove";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = SubjectView;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<SubjectView> {
        subjects::remove(&daemon.services, self.name).await
    }
}

impl Operation for ListThreads {
    const NAME: &str = "codexd.thread.list";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = ClaimList;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<ClaimList> {
        let viewer = self.subject.as_ref().map_or(Viewer::Owner, Viewer::Subject);
        let threads = subjects::claims(&daemon.services, viewer, self.limit.unwrap_or(100))?;
        Ok(ClaimList { threads })
    }
}

impl Operation for TransferThread {
    const NAME: &str = "codexd.thread.transfer";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Destructive;
    type Output = TransferredThread;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<TransferredThread> {
        let Self { thread_id, subject } = self;
        subjects::transfer(&daemon.services, thread_id.clone(), subject.clone()).await?;
        Ok(TransferredThread { thread_id, subject })
    }
}

impl Operation for ReadAudit {
    const NAME: &str = "codexd.audit";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = AuditTrail;

    async fn run(self, _: &Call, daemon: &Daemon) -> Result<AuditTrail> {
        let rows = daemon.audit.newest(self.limit.unwrap_or(100), |row| {
            (self.subject.is_none() || row.subject == self.subject)
                && (!self.denied || row.decision == Decision::Denied)
        });
        Ok(AuditTrail { rows: rows.await? })
    }
}
