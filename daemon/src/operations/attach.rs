//! Attaching Codex's own terminal to a thread.

use std::sync::Arc;

use codexd_proto::ids::ThreadId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::overview::NoMembers;
use super::{Entry, Operation, Risk, Set, entry, gate};
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::policy::Need;
use crate::terminal::relay::{self, Gate, Said};
use crate::terminal::{Attached, Prepared};
use crate::text;

pub fn entries() -> Vec<Entry> {
    vec![entry::<Attach>()]
}

/// Serves Codex's terminal on a thread for as long as the call lasts. An update says how to start it.
#[derive(Deserialize, JsonSchema)]
struct Attach {
    thread_id: ThreadId,
}

/// One thing that an attached terminal says. No caller can name this operation.
#[derive(Deserialize, JsonSchema)]
struct FromTerminal {
    #[serde(skip)]
    attached: Option<Arc<Attached>>,
    #[serde(skip)]
    said: Option<Said>,
    #[serde(skip)]
    prepared: Option<Prepared>,
}

#[derive(Serialize, JsonSchema)]
struct ToTerminal {
    result: Value,
    /// Codex's own words, which its terminal goes by.
    rejection: Option<String>,
}

struct TerminalGate<'a> {
    call: &'a Call,
    daemon: &'a Daemon,
    attached: Arc<Attached>,
}

impl Operation for Attach {
    const NAME: &str = "codexd.attach";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = NoMembers;

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<NoMembers> {
        let attached = Arc::new(Attached::find(call, daemon, self.thread_id).await?);
        let gate = TerminalGate { call, daemon, attached };
        relay::serve(call, &gate.attached, &gate).await.map(|()| NoMembers {})
    }
}

impl Gate for TerminalGate<'_> {
    async fn pass(&self, said: Said) -> Result<Value, String> {
        let operation = FromTerminal {
            attached: Some(self.attached.clone()),
            said: Some(said),
            prepared: None,
        };
        let mut reply = Value::from(
            gate::pass(&self.call.inner(), self.daemon, || Ok((operation, None))).await.json,
        );
        match reply["error"]["message"].as_str().or(reply["rejection"].as_str()) {
            Some(why) => Err(why.to_owned()),
            None => Ok(reply["result"].take()),
        }
    }
}

impl Operation for FromTerminal {
    const NAME: &str = "codexd.attach";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::FullShell;
    type Output = ToTerminal;

    fn audited_as(&self) -> Option<String> {
        Some(match self.said.as_ref()? {
            Said::Request { method, .. } => format!("{} {}", Self::NAME, text::preview(method, 64)),
            Said::Answer { .. } => format!("{} answer", Self::NAME),
        })
    }

    async fn needs(&mut self, call: &Call, daemon: &Daemon) -> Result<Need> {
        let (said, attached) =
            self.said.take().zip(self.attached.as_ref()).ok_or_else(unprepared)?;
        let (prepared, need) = match said {
            Said::Request { method, params } => {
                Prepared::request(call, daemon, attached, &method, params).await?
            }
            Said::Answer { id, response } => Prepared::answer(call, &id, response)?,
        };
        self.prepared = Some(prepared);
        Ok(need)
    }

    async fn run(self, call: &Call, daemon: &Daemon) -> Result<ToTerminal> {
        let (prepared, attached) = self.prepared.zip(self.attached).ok_or_else(unprepared)?;
        match prepared.carry_out(call, daemon, &attached).await {
            Err(error) if error.is_rejection() => Ok(ToTerminal {
                result: Value::Null,
                rejection: error.rejection().map(str::to_owned),
            }),
            done => Ok(ToTerminal { result: done?, rejection: None }),
        }
    }
}

fn unprepared() -> Error {
    Error::internal("The terminal's request is missing.")
}
