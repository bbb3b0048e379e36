//! `subject`, `threads` and `audit`.

use std::path::{self, PathBuf};

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::by_name::age;
use crate::print;
use crate::untyped::{items, text};
use crate::{Daemon, Result};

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
                crate::by_name::reply(
                    &daemon.call_json("codexd.subject.add", arguments).await?,
                    json,
                    |added| {
                        print::note(
                            "Set this as CODEXD_TOKEN for codexd-mcp. It is shown only now.",
                        );
                        print::line(&text(&added["token"]))
                    },
                )
            }
            Self::List => crate::by_name::reply(
                &daemon.call_json("codexd.subject.list", json!({})).await?,
                json,
                |listed| {
                    let row = |subject: &Value| {
                        let workspaces: Vec<_> =
                            items(&subject["workspaces"]).iter().map(text).collect();
                        let workspaces = if workspaces.is_empty() {
                            "any".to_owned()
                        } else {
                            workspaces.join(", ")
                        };
                        [
                            text(&subject["name"]),
                            text(&subject["profile"]),
                            age(&subject["created_at"]),
                            workspaces,
                        ]
                    };
                    print::table(
                        ["SUBJECT", "PROFILE", "AGE", "WORKSPACES"],
                        items(&listed["subjects"]).iter().map(row),
                    )
                },
            ),
            Self::Remove { name } => {
                let removed =
                    daemon.call_json("codexd.subject.remove", json!({"name": name})).await?;
                crate::by_name::reply(&removed, json, |_| {
                    print::line(&format!("The token of {name} is revoked."))
                })
            }
        }
    }
}

impl Threads {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        if let Some(Transfer::Transfer { thread, subject }) = self.transfer {
            let moved = daemon
                .call_json(
                    "codexd.thread.transfer",
                    json!({"thread_id": thread, "subject": subject}),
                )
                .await?;
            return crate::by_name::reply(&moved, json, |_| {
                print::line(&format!("{thread} belongs to {subject}."))
            });
        }
        let Filter { subject, limit } = self.filter;
        let listed = daemon
            .call_json("codexd.thread.list", json!({"subject": subject, "limit": limit}))
            .await?;
        let row = |claim: &Value| {
            [
                text(&claim["thread_id"]),
                text(&claim["subject"]),
                age(&claim["claimed_at"]),
                text(&claim["codex_home"]),
            ]
        };
        crate::by_name::reply(&listed, json, |listed| {
            print::table(
                ["THREAD", "SUBJECT", "AGE", "HOME"],
                items(&listed["threads"]).iter().map(row),
            )
        })
    }
}

impl Audit {
    pub async fn run(self, daemon: &Daemon, json: bool) -> Result<()> {
        let Filter { subject, limit } = self.filter;
        let listed = daemon
            .call_json(
                "codexd.audit",
                json!({"subject": subject, "limit": limit, "denied": self.denied}),
            )
            .await?;
        let fields = ["at", "subject", "profile", "operation", "decision", "duration_ms", "error"];
        let heads = ["TIME", "SUBJECT", "PROFILE", "OPERATION", "DECISION", "MS", "ERROR"];
        let rows = items(&listed["rows"]).iter().map(|row| fields.map(|field| text(&row[field])));
        crate::by_name::reply(&listed, json, |_| print::table(heads, rows))
    }
}
