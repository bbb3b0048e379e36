//! The registry of operations. Tool lists, argument checks and calls all come from it.
//!
//! An operation is the struct of its arguments: its doc comment is the tool's description, and its
//! `JsonSchema` is both what clients are shown and what their arguments are checked against.
//! It takes arguments in and gives a reply out. The modules below it use the store and take locks.

mod about;
mod access;
mod admin;
mod app;
mod attach;
mod consult;
mod conversation;
mod delegate;
mod diagnostics;
mod exec;
mod gate;
mod import;
mod job;
mod output;
mod overview;
mod response;
mod review;
mod risk;
mod run;
mod schema;
mod set;
mod status;
mod tasks;
mod tool;
mod tools;
mod transfer;
mod worktree;

use std::sync::{LazyLock, OnceLock};

use codexd_proto::ids::RecordId;
use codexd_proto::replies::{Code, ErrorBody, Profile};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::response::Response;
pub use self::risk::Risk;
use self::schema::Schema;
pub use self::set::Set;
pub use self::tool::{Tool, list, resources};
use crate::calls::Call;
use crate::calls::project::Reach;
use crate::daemon::Daemon;
use crate::error::{Error, Raise, Result};
use crate::policy::Need;
use crate::settings::Provider;

pub trait Operation: DeserializeOwned + JsonSchema + Send + 'static {
    /// The operation's name, with dots where the dotted spelling has them.
    const NAME: &str;
    const SET: Set;
    const RISK: Risk;
    /// The least profile that may call it. An operation that says nothing gets the strictest.
    const PROFILE: Profile = Profile::Full;
    /// Whether it has the argument `worktree_lease_id`, which the gate reads.
    const TAKES_LEASE: bool = matches!(Self::RISK, Risk::FullShell);
    /// False for what a client repeats every second. A refusal is audited in any case.
    const IS_AUDITED: bool = true;
    type Output: Serialize + JsonSchema;

    /// A name for the audit trail that says more than `NAME`.
    fn audited_as(&self) -> Option<String> {
        None
    }

    /// In place of `PROFILE`, for an operation whose need depends on its arguments. It must change
    /// nothing, but may keep in `self` what it has resolved, so that just that is run.
    fn needs(&mut self, _: &Call, _: &Daemon) -> impl Future<Output = Result<Need>> + Send {
        std::future::ready(Ok(Need::new(Self::PROFILE, Self::NAME)))
    }

    fn run(self, call: &Call, daemon: &Daemon)
    -> impl Future<Output = Result<Self::Output>> + Send;

    /// The error that a reply carries beside its other members, as a failed job's result does.
    fn failure(_: &Self::Output) -> Option<&ErrorBody> {
        None
    }

    /// Puts the outcome in the form that the caller gets.
    fn respond(outcome: Result<Self::Output>) -> Response {
        match outcome {
            Ok(reply) => Response::of(Self::SET, &reply, Self::failure(&reply)),
            Err(error) => error.into(),
        }
    }
}

/// The arguments of a list of records that belong to a project.
#[derive(Deserialize, JsonSchema)]
struct ProjectList {
    #[serde(flatten)]
    limit: Limit,
    /// Default: only those of the workspace's repository.
    #[serde(default)]
    all_workspaces: bool,
}

impl ProjectList {
    async fn reach(&self, call: &Call) -> Result<Reach> {
        if self.all_workspaces {
            return Ok(Reach::Everywhere);
        }
        call.reach(self.limit.workspace_root.as_deref()).await
    }
}

/// The arguments of a list.
#[derive(Deserialize, JsonSchema)]
struct Limit {
    /// Default 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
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
    /// The operation's name, spelled with underscores.
    pub name: String,
    dotted: &'static str,
    address: Option<&'static str>,
    is_always_loaded: bool,
    set: Set,
    risk: Risk,
    describe: fn() -> Schema,
    schema: OnceLock<Schema>,
    reply_schema: fn() -> Value,
    run: for<'a> fn(&'static Entry, Value, &'a Call, &'a Daemon) -> BoxFuture<'a, Response>,
    /// The response to a call that fails outside the operation.
    refuse: fn(Error) -> Response,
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
        tasks::entries,
        exec::entries,
        worktree::entries,
        run::entries,
        diagnostics::entries,
        import::entries,
        overview::entries,
        attach::entries,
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
        is_always_loaded: false,
        set: O::SET,
        risk: O::RISK,
        describe: || Schema::of::<O>().with_lease(O::TAKES_LEASE),
        schema: OnceLock::new(),
        reply_schema: output::of_type::<O::Output>,
        run: |entry, arguments, call, daemon| {
            Box::pin(gate::pass::<O>(call, daemon, move || entry.parse(arguments, call)))
        },
        refuse: |error| O::respond(Err(error)),
    }
}

impl Entry {
    /// Also offers the operation as a resource.
    fn at(self, address: &'static str) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Claude Code hides any other tool behind a search, which costs its model a turn.
    fn always_loaded(self) -> Self {
        Self { is_always_loaded: true, ..self }
    }

    /// The operation with those arguments, and the lease that they show.
    fn parse<O: Operation>(
        &self,
        mut arguments: Value,
        call: &Call,
    ) -> Result<(O, Option<RecordId>)> {
        if !self.is_enabled(&call.services.settings.providers) {
            let advice = "It is left out of `providers` in codexd's config.toml.";
            return Err(Code::ProviderDisabled
                .error(format_args!("{} is switched off. {advice}", self.name)));
        }
        self.schema()
            .check(&mut arguments)
            .map_err(|error| error.repair("codex_tools", json!({"name": self.name})))?;
        let lease = RecordId::deserialize(&arguments[schema::LEASE]).ok();
        // The schema has passed the arguments, and serde's own message would quote the value.
        let operation = serde_json::from_value(arguments).map_err(|_| {
            Code::InvalidArguments.error("An argument does not have the type in the tool's schema.")
        })?;
        Ok((operation, lease))
    }

    fn schema(&self) -> &Schema {
        self.schema.get_or_init(self.describe)
    }

    fn is_enabled(&self, providers: &[Provider]) -> bool {
        self.set.provider().is_none_or(|provider| providers.contains(&provider))
    }
}

/// For the argument with which a caller confirms a step that it has previewed.
fn require_confirmed(field: &str, is_confirmed: bool) -> Result<()> {
    if is_confirmed {
        return Ok(());
    }
    Err(Code::InvalidArguments.error(format_args!("{field} must be true.")).detail("field", field))
}

/// The error for a `run` that lacks what its `needs` resolves. The gate always calls `needs` first.
fn not_checked() -> Error {
    Error::internal("The call was not checked.")
}
