//! The registry of operations. Tool lists, argument checks and calls all come from it.
//!
//! An operation is the struct of its arguments: its doc comment is the tool's description, and its
//! `JsonSchema` is both what clients are shown and what their arguments are checked against.

mod about;
mod access;
mod admin;
mod app;
mod asides;
mod call;
mod complete;
mod consult;
mod conversation;
mod delegate;
mod diagnostics;
mod exec;
mod gate;
mod import;
mod job;
mod overview;
mod person;
mod places;
mod review;
mod run;
mod schema;
mod status;
mod tool;
mod tools;
mod transfer;
mod worktree;

use std::sync::{LazyLock, OnceLock};

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, Profile};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::call::{Call, Question};
pub use self::import::IMPORTED;
use self::schema::Schema;
pub use self::tool::{Tool, list, resources};
use crate::access::Need;
use crate::access::callers::Caller;
use crate::error::{Raise, Result};
use crate::settings::Provider;

pub trait Operation: DeserializeOwned + JsonSchema + Send + 'static {
    /// With dots where the dotted spelling has them.
    const NAME: &str;
    const SET: Set;
    const RISK: Risk;
    /// Whether it has the argument `worktree_lease_id`, which is the gate's to read.
    const TAKES_LEASE: bool = matches!(Self::RISK, Risk::FullShell);
    type Output: Serialize;

    /// What this very call asks for. An operation that can write needs the full profile, unless it
    /// shows here that its arguments ask for less. It must change nothing.
    fn needs(&mut self, _: &Call) -> impl Future<Output = Result<Need>> + Send {
        let profile = match Self::RISK {
            Risk::Inspect | Risk::ReadOnly | Risk::Destructive => Profile::ReadOnly,
            Risk::Propose | Risk::Record => Profile::Standard,
            Risk::FullShell => Profile::Full,
        };
        std::future::ready(Ok(Need::new(profile, Self::NAME)))
    }

    fn run(self, call: &Call) -> impl Future<Output = Result<Self::Output>> + Send;
}

/// When an operation is listed. Any but `Owner` can be called without being listed.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Set {
    /// The default list.
    Jobs,
    /// Job tools that only `all` lists.
    MoreJobs,
    /// In the default list, with the results of Codex's former MCP server.
    Conversation,
    Exec,
    App,
    JobsAndApp,
    Native,
    Runs,
    Worktrees,
    Diagnostics,
    /// For `codexctl` alone.
    Owner,
}

/// The most that an operation can do. Clients approve calls by it, so it must be true.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Risk {
    /// Only looks at codexd's own state.
    Inspect,
    /// Has the model work in the read-only sandbox.
    ReadOnly,
    /// Has the model work in a worktree of codexd's own.
    Propose,
    /// Keeps a record of codexd's own, or adds a worktree.
    Record,
    /// Stops work, or changes what is stored of it.
    Destructive,
    /// Can have Codex change files and run commands.
    FullShell,
}

/// The arguments of a list.
#[derive(Deserialize, JsonSchema)]
struct Limit {
    /// Default 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
    #[expect(dead_code, reason = "callers send it with every operation")]
    workspace_root: Option<std::path::PathBuf>,
}

impl Limit {
    fn get(&self) -> usize {
        self.limit.unwrap_or(100)
    }
}

/// The arguments of a page of events.
#[derive(Deserialize, JsonSchema)]
struct Paging {
    /// The next_cursor of the page before.
    #[serde(default)]
    after_cursor: u64,
    /// Default 100.
    #[schemars(range(min = 1, max = 1000))]
    max_results: Option<usize>,
    /// How long to wait for a first event.
    #[serde(default)]
    #[schemars(range(max = 3600))]
    wait_seconds: u64,
}

impl Paging {
    fn limit(&self) -> usize {
        self.max_results.unwrap_or(100)
    }
}

pub struct Entry {
    /// With underscores.
    pub name: String,
    dotted: &'static str,
    address: Option<&'static str>,
    set: Set,
    risk: Risk,
    describe: fn() -> Schema,
    schema: OnceLock<Schema>,
    run: for<'a> fn(&'static Entry, Value, &'a Call) -> BoxFuture<'a, Result<Value>>,
}

static REGISTRY: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let groups = [
        consult::entries,
        review::entries,
        delegate::entries,
        job::entries,
        conversation::entries,
        about::entries,
        transfer::entries,
        app::entries,
        status::entries,
        tools::entries,
        exec::entries,
        worktree::entries,
        run::entries,
        diagnostics::entries,
        import::entries,
        overview::entries,
        admin::entries,
        access::entries,
    ];
    groups.into_iter().flat_map(|entries| entries()).collect()
});

fn entry<O: Operation>() -> Entry {
    Entry {
        name: O::NAME.replace('.', "_"),
        dotted: O::NAME,
        address: None,
        set: O::SET,
        risk: O::RISK,
        describe: || Schema::of::<O>().with_lease(O::TAKES_LEASE),
        schema: OnceLock::new(),
        run: |entry, mut arguments, call| {
            Box::pin(gate::pass::<O>(call, move || {
                entry.check(&mut arguments, call)?;
                let lease = RecordId::deserialize(&arguments[schema::LEASE]).ok();
                // The schema has passed them, and serde's own message would quote the value.
                serde_json::from_value(arguments).map(|operation| (operation, lease)).map_err(
                    |_| {
                        Code::InvalidArguments
                            .error("An argument does not have the type in the tool's schema.")
                    },
                )
            }))
        },
    }
}

fn annotations(risk: Risk) -> Value {
    let read_only = matches!(risk, Risk::Inspect | Risk::ReadOnly);
    let mut annotations = json!({"readOnlyHint": read_only, "openWorldHint": matches!(risk, Risk::ReadOnly | Risk::Propose | Risk::FullShell)});
    if !read_only {
        annotations["destructiveHint"] = (!matches!(risk, Risk::Propose | Risk::Record)).into();
    }
    annotations
}

impl Set {
    fn is_listed_for(self, caller: &Caller) -> bool {
        let names: &[_] = match self {
            Self::Jobs | Self::Conversation => &["jobs", "all"],
            Self::MoreJobs => &["all"],
            Self::Exec => &["exec", "all"],
            Self::App => &["app", "all"],
            Self::JobsAndApp => &["jobs", "app", "all"],
            Self::Native => &["native", "all"],
            Self::Runs => &["runs", "all"],
            Self::Worktrees => &["worktrees", "all"],
            Self::Diagnostics => &["app", "runs", "worktrees", "all"],
            Self::Owner => &[],
        };
        caller.tool_sets.iter().any(|set| names.contains(&set.as_str()))
    }

    /// Whether its results are under `result`.
    fn wraps_results(self) -> bool {
        !matches!(self, Self::Jobs | Self::MoreJobs | Self::Conversation | Self::Owner)
    }

    /// The setting that can switch the set off.
    fn provider(self) -> Option<Provider> {
        match self {
            Self::Exec => Some(Provider::Exec),
            Self::App | Self::JobsAndApp | Self::Native => Some(Provider::App),
            _ => None,
        }
    }
}

impl Entry {
    /// Also offers the operation as a resource.
    fn at(self, address: &'static str) -> Self {
        Self { address: Some(address), ..self }
    }

    fn check(&self, arguments: &mut Value, call: &Call) -> Result<()> {
        if !self.is_enabled(&call.services().settings.providers) {
            let advice = "It is left out of `providers` in codexd's config.toml.";
            return Err(Code::ProviderDisabled
                .error(format_args!("{} is switched off. {advice}", self.name)));
        }
        self.schema()
            .check(arguments)
            .map_err(|error| error.repair("codex_tools", json!({"name": self.name})))
    }

    fn schema(&self) -> &Schema {
        self.schema.get_or_init(self.describe)
    }

    fn is_enabled(&self, providers: &[Provider]) -> bool {
        self.set.provider().is_none_or(|provider| providers.contains(&provider))
    }
}

/// An operation may say `ok: false` itself, to report a job's stored error along with its `meta`.
pub fn envelope(outcome: Result<Value>) -> Map<String, Value> {
    let mut reply = Map::from_iter([("ok".to_owned(), outcome.is_ok().into())]);
    if let Value::Object(members) = outcome.unwrap_or_else(|error| json!({"error": error})) {
        reply.extend(members);
    }
    reply
}
