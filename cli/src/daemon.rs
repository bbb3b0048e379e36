//! Calling the daemon as its owner.

use std::time::Duration;
use std::{env, io};

use codexd_proto::Home;
use codexd_proto::api::output::Output;
use codexd_proto::api::{Hello, Reply, Start};
use codexd_proto::client::{Call, Client, IfAbsent};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::print::{self, text};
use crate::{Failure, Result};

const PING_PAUSE: Duration = Duration::from_secs(1);
const PING_PATIENCE: Duration = Duration::from_secs(4);

pub struct Daemon {
    pub home: Home,
    client: Client,
}

impl Daemon {
    pub fn new(if_absent: IfAbsent) -> Result<Self> {
        let home = Home::locate()?;
        let here = env::current_dir().map(|here| here.to_string_lossy().into_owned());
        let hello = Hello { owner: true, roots: here.into_iter().collect(), ..Hello::default() };
        Ok(Self { client: Client::new(home.clone(), hello, if_absent), home })
    }

    pub async fn call(&self, name: &str, arguments: Value) -> Result<Value> {
        self.call_with_progress(name, arguments, |_| ()).await
    }

    pub async fn call_with_progress(
        &self,
        name: &str,
        arguments: Value,
        tell: impl Fn(&str),
    ) -> Result<Value> {
        let mut call = self.begin(name, arguments);
        loop {
            match call.next().await? {
                Output::Reply(reply) => return read(&reply),
                Output::Progress(activity) => tell(&activity),
                Output::Question(_) | Output::Update(_) | Output::Outage(_) => {}
            }
        }
    }

    pub async fn status(&self) -> Result<Value> {
        self.unless_frozen(self.call("codexd.status", json!({}))).await
    }

    /// For a command that must come back even if the daemon is stopped or stuck.
    pub async fn unless_frozen<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let freezes = async {
            loop {
                sleep(PING_PAUSE).await;
                if self.is_frozen().await {
                    return Failure::Frozen(self.home.daemon_pid());
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            failure = freezes => Err(failure),
        }
    }

    /// Asks on a connection of its own, which starts no daemon and waits for none that is starting.
    pub async fn is_frozen(&self) -> bool {
        let hello = Hello { owner: true, ..Hello::default() };
        let client = Client::new(self.home.clone(), hello, IfAbsent::Fail);
        timeout(PING_PATIENCE, client.list(true)).await.is_err()
    }

    pub fn begin(&self, name: &str, arguments: Value) -> Call {
        let (name, arguments) = (name.to_owned(), arguments.to_string().into_bytes());
        self.client.call(Start { name, arguments, progress: true, ..Start::default() })
    }

    /// The id of the one job that begins like this.
    pub async fn job(&self, prefix: &str) -> Result<String> {
        self.complete("job", prefix).await
    }

    pub async fn complete(&self, kind: &str, prefix: &str) -> Result<String> {
        Ok(text(&self.lookup(kind, prefix).await?["id"]))
    }

    /// The whole id, its kind, and the `work_id` that names its events.
    pub async fn lookup(&self, kind: &str, prefix: &str) -> Result<Value> {
        if prefix.is_empty() {
            return Err(Failure::Usage("the id is empty".to_owned()));
        }
        self.call("codexd.complete", json!({"kind": kind, "prefix": prefix})).await
    }
}

pub fn read(reply: &Reply) -> Result<Value> {
    let value: Value = serde_json::from_slice(&reply.json).map_err(io::Error::from)?;
    if let Some(warning) = value["store_warning"].as_str() {
        print::note(&format!("Note: {warning}"));
    }
    if reply.failed { Err(Failure::Operation(value)) } else { Ok(value) }
}
