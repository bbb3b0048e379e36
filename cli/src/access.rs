//! `subject`, `threads` and `audit`.

use std::path::{self, PathBuf};

use clap::{Args, Subcommand};
use codexd_proto::replies::{
    AddedSubject, AuditRow, AuditTrail, Claim, ClaimList, SubjectList, SubjectView,
    TransferredThread,
};
use serde_json::json;

use crate::daemon::Daemon;
use crate::failure::Result;
use crate::print::{self, age, name, or_dash};

#[derive(Subcommand)]
pub enum Subject {
    /// Make a subject, and print the token to give its editor as CODEXD_TOKEN.
    Add {
        name: String,
        #[arg(long, default_value = "standard", value_parser = ["read-only", "standard", "full"])]
        profile: String,
        /// Keep the subject to this directory. Can be repeated.
        #[arg(long, value_name = "DIR")]
        workspace: Vec<PathBuf>,
    },
    /// List the subjects.
    List,
    /// Revoke a subject's token, also on connections that are open.
    Remove { name: String },
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Threads {
    #[command(subcommand)]
    transfer: Option<Transfer>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Subcommand)]
enum Transfer {
    /// Give a thread to another subject. The default subject is `local`.
    Transfer { thread: String, subject: String },
}

#[derive(Args)]
pub struct Audit {
    /// Only refused calls.
    #[arg(long)]
    denied: bool,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Args)]
struct Filter {
    /// Only this subject's.
    #[arg(long)]
    subject: Option<String>,
    #[arg(long, short = 'n', default_value_t = 100)]
    limit: u32,
}

impl Subject {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        match self {
            Self::Add { name, profile, workspace } => {
                let absolute = |path| Ok(path::absolute(path)?.to_string_lossy().into_owned());
                let workspaces = workspace.iter().map(absolute).collect::<Result<Vec<_>>>()?;
                let arguments = json!({"name": name, "profile": profile, "workspaces": workspaces});
                let added = daemon.call::<AddedSubject>("codexd.subject.add", arguments).await?;
                print::reply(&added, json, |added| {
                    print::note("Set this as CODEXD_TOKEN for codexd-mcp. It is shown only now.");
                    print::line(&added.token)
                })
            }
            Self::List => {
                let listed = daemon.call::<SubjectList>("codexd.subject.list", json!({})).await?;
                print::reply(&listed, json, |listed| {
                    let heads = ["SUBJECT", "PROFILE", "AGE", "WORKSPACES"];
                    print::table(heads, listed.subjects.iter().map(subject_row))
                })
            }
            Self::Remove { name } => {
                let arguments = json!({"name": name});
                let removed =
                    daemon.call::<SubjectView>("codexd.subject.remove", arguments).await?;
                print::reply(&removed, json, |_| {
                    print::line(&format!("The token of {name} is revoked."))
                })
            }
        }
    }
}

impl Threads {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        if let Some(Transfer::Transfer { thread, subject }) = self.transfer {
            let arguments = json!({"thread_id": thread, "subject": subject});
            let moved =
                daemon.call::<TransferredThread>("codexd.thread.transfer", arguments).await?;
            return print::reply(&moved, json, |_| {
                print::line(&format!("{thread} belongs to {subject}."))
            });
        }
        let Filter { subject, limit } = self.filter;
        let arguments = json!({"subject": subject, "limit": limit});
        let listed = daemon.call::<ClaimList>("codexd.thread.list", arguments).await?;
        print::reply(&listed, json, |listed| {
            print::table(["THREAD", "SUBJECT", "AGE", "HOME"], listed.threads.iter().map(claim_row))
        })
    }
}

impl Audit {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let Filter { subject, limit } = self.filter;
        let arguments = json!({"subject": subject, "limit": limit, "denied": self.denied});
        let trail = daemon.call::<AuditTrail>("codexd.audit", arguments).await?;
        let heads = ["TIME", "SUBJECT", "PROFILE", "OPERATION", "DECISION", "MS", "ERROR"];
        print::reply(&trail, json, |trail| print::table(heads, trail.rows.iter().map(audit_row)))
    }
}

fn subject_row(subject: &SubjectView) -> [String; 4] {
    let workspaces: Vec<_> = subject.workspaces.iter().map(|path| path.to_string_lossy()).collect();
    let workspaces = if workspaces.is_empty() { "any".to_owned() } else { workspaces.join(", ") };
    [subject.name.to_string(), subject.profile.to_string(), age(subject.created_at), workspaces]
}

fn claim_row(claim: &Claim) -> [String; 4] {
    [
        claim.thread_id.to_string(),
        claim.subject.to_string(),
        age(claim.claimed_at),
        claim.codex_home.display().to_string(),
    ]
}

fn audit_row(row: &AuditRow) -> [String; 7] {
    [
        row.at.to_string(),
        or_dash(row.subject.as_ref()),
        row.profile.to_string(),
        row.operation.clone(),
        name(row.decision),
        or_dash(row.duration_ms),
        or_dash(row.error.map(name)),
    ]
}
