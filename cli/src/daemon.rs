//! Calling the daemon as its owner.

use std::env;
use std::time::Duration;

use codexd_proto::Home;
use codexd_proto::api::output::Output;
use codexd_proto::api::{Hello, Start};
use codexd_proto::client::{Call, Client, IfAbsent};
use codexd_proto::ids::WorkId;
use codexd_proto::replies::{CompletedId, IdKind, Overview, Wrapped};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, Result};
use crate::reply::Reply;

const PING_PAUSE: Duration = Duration::from_secs(1);
const PING_PATIENCE: Duration = Duration::from_secs(4);

pub struct Daemon {
    pub home: Home,
    client: Client,
}

/// What the daemon says about a call that is under way.
pub enum Progress<'a> {
    /// What Codex is doing.
    Activity(&'a str),
    /// The latest activity again, if it means that Codex can't reach the model.
    Outage(&'a str),
}

impl Daemon {
    pub fn new(if_absent: IfAbsent) -> Result<Self> {
        let home = Home::locate()?;
        let here = env::current_dir().map(|here| here.to_string_lossy().into_owned());
        let hello = Hello { owner: true, roots: here.into_iter().collect(), ..Hello::default() };
        Ok(Self { client: Client::new(home.clone(), hello, if_absent), home })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        name: &str,
        arguments: Value,
    ) -> Result<Reply<T>> {
        self.call_with_progress(name, arguments, |_| ()).await
    }

    /// Calls an operation that puts its reply under `result`, and returns that member alone.
    pub async fn call_wrapped<T: DeserializeOwned>(
        &self,
        name: &str,
        arguments: Value,
    ) -> Result<Reply<T>> {
        self.call::<Wrapped<T>>(name, arguments).await?.into_result()
    }

    pub async fn call_with_progress<T: DeserializeOwned>(
        &self,
        name: &str,
        arguments: Value,
        tell: impl Fn(Progress),
    ) -> Result<Reply<T>> {
        let mut call = self.begin(name, arguments);
        loop {
            match call.next().await? {
                Output::Reply(message) => return Reply::read(&message),
                Output::Progress(activity) => tell(Progress::Activity(&activity)),
                Output::Outage(activity) => tell(Progress::Outage(&activity)),
                Output::Question(_) | Output::Withdrawn(_) | Output::Update(_) => {}
            }
        }
    }

    pub async fn status(&self) -> Result<Reply<Overview>> {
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
        let name = name.to_owned();
        let arguments = arguments.to_string().into_bytes();
        self.client.call(Start { name, arguments, progress: true, ..Start::default() })
    }

    /// The id of the one job that begins with `prefix`.
    pub async fn job(&self, prefix: &str) -> Result<WorkId> {
        Ok(WorkId(self.complete(IdKind::Job, prefix).await?.id))
    }

    /// Finds the one id of this kind that begins with `prefix`.
    pub async fn complete(&self, kind: IdKind, prefix: &str) -> Result<CompletedId> {
        if prefix.is_empty() {
            return Err(Failure::Usage("the id is empty".to_owned()));
        }
        let arguments = json!({"kind": kind, "prefix": prefix});
        Ok(self.call("codexd.complete", arguments).await?.body)
    }
}
