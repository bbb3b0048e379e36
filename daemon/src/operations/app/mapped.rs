//! Operations that are one native request each. Their arguments become its camelCase parameters.

use std::borrow::Cow;
use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::app::Request;
use crate::calls::Call;
use crate::codex::exec::{ApprovalPolicy, Sandbox};
use crate::codex::rpc;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::operations::schema::any_object;
use crate::operations::{Entry, Operation, Risk, Set, entry, not_checked};
use crate::policy::Need;

trait TypedRequest: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const NAME: &str;
    const METHOD: &str;
    const RISK: Risk;
}

#[derive(Deserialize)]
struct Mapped<R> {
    #[serde(flatten)]
    request: R,
    workspace_root: Option<PathBuf>,
    #[serde(skip)]
    checked: Option<Request>,
}

impl<R: TypedRequest> JsonSchema for Mapped<R> {
    fn schema_name() -> Cow<'static, str> {
        R::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = R::json_schema(generator);
        schema.ensure_object().entry("properties").or_insert(json!({}))["workspace_root"] =
            json!({"type": "string"});
        schema
    }
}

impl<R: TypedRequest> Operation for Mapped<R> {
    const NAME: &str = R::NAME;
    const SET: Set = Set::App;
    const RISK: Risk = R::RISK;
    type Output = Value;

    async fn needs(&mut self, call: &Call, daemon: &Daemon) -> Result<Need> {
        let mut params: Map<_, _> =
            serde_json::from_value(json!(self.request)).map_err(Error::internal)?;
        params.retain(|_, value| !value.is_null());
        if let Some(prompt) = params.remove("prompt") {
            params.insert("input".to_owned(), rpc::input(prompt.as_str().unwrap_or_default()));
        }
        if let Some(include) =
            params.get("includeTurns").cloned().filter(|_| R::METHOD != "thread/read")
        {
            params.remove("includeTurns");
            params.insert("excludeTurns".to_owned(), (include == false).into());
        }
        let root = self.workspace_root.as_deref();
        let (request, need) =
            Request::new(call, &daemon.app, R::METHOD, params.into(), root).await?;
        self.checked = Some(request);
        Ok(need)
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<Value> {
        self.checked.ok_or_else(not_checked)?.send(call).await
    }
}

macro_rules! requests {
    ($($(#[$doc:meta])* $type:ident = $name:literal, $method:literal, $risk:ident { $($fields:tt)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Serialize, Deserialize, JsonSchema)]
            #[serde(rename_all(serialize = "camelCase"))]
            struct $type { $($fields)* }

            impl TypedRequest for $type {
                const NAME: &str = concat!("codex.app.", $name);
                const METHOD: &str = $method;
                const RISK: Risk = Risk::$risk;
            }
        )*

        pub fn entries() -> Vec<Entry> {
            vec![$(entry::<Mapped<$type>>()),*]
        }
    };
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Direction {
    Asc,
    #[default]
    Desc,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum ItemsView {
    #[default]
    NotLoaded,
    Summary,
    Full,
}

fn count<const N: u32>() -> u32 {
    N
}

requests! {
    /// Start a Codex thread. What is left out follows the user's Codex settings.
    Start = "thread.start", "thread/start", FullShell {
        model: Option<String>,
        /// Keep no history.
        ephemeral: Option<bool>,
        personality: Option<String>,
        service_tier: Option<String>,
        /// Default: the workspace.
        cwd: Option<String>,
        sandbox: Option<Sandbox>,
        approval_policy: Option<ApprovalPolicy>,
    }

    /// Claim and load a stored thread, such as one from a terminal. An active Goal goes on.
    Reclaim = "thread.reclaim", "thread/resume", FullShell {
        thread_id: ThreadId,
        model: Option<String>,
        personality: Option<String>,
        service_tier: Option<String>,
        sandbox: Option<Sandbox>,
        approval_policy: Option<ApprovalPolicy>,
        #[serde(default)]
        include_turns: bool,
    }

    /// Start a new thread with a copy of another's history.
    Fork = "thread.fork", "thread/fork", FullShell {
        thread_id: ThreadId,
        model: Option<String>,
        /// Keep no history.
        ephemeral: Option<bool>,
        service_tier: Option<String>,
        sandbox: Option<Sandbox>,
        approval_policy: Option<ApprovalPolicy>,
        #[serde(default)]
        include_turns: bool,
    }

    /// A page of the stored threads.
    List = "thread.list", "thread/list", Inspect {
        cursor: Option<String>,
        #[schemars(range(min = 1, max = 1000))]
        limit: Option<u32>,
        archived: Option<bool>,
        search_term: Option<String>,
        /// Such as created_at or updated_at.
        sort_key: Option<String>,
        sort_direction: Option<Direction>,
        /// Such as cli, vscode or exec.
        source_kinds: Option<Vec<String>>,
    }

    /// The ids of the threads that codexd has loaded.
    ListLoaded = "thread.loaded.list", "thread/loaded/list", Inspect {
        cursor: Option<String>,
        #[schemars(range(min = 1, max = 1000))]
        limit: Option<u32>,
    }

    /// A stored thread, without loading or claiming it.
    Read = "thread.read", "thread/read", Inspect {
        thread_id: ThreadId,
        #[serde(default)]
        include_turns: bool,
    }

    /// A page of a thread's turns. Pass nextCursor as cursor for the next.
    Turns = "thread.turns.list", "thread/turns/list", Inspect {
        thread_id: ThreadId,
        #[serde(default = "count::<20>")]
        #[schemars(range(min = 1, max = 100))]
        limit: u32,
        cursor: Option<String>,
        #[serde(default)]
        sort_direction: Direction,
        #[serde(default)]
        items_view: ItemsView,
    }

    /// A page of a thread's messages, commands and other items. Pass nextCursor as cursor for the next.
    Items = "thread.items.list", "thread/items/list", Inspect {
        thread_id: ThreadId,
        turn_id: Option<String>,
        #[serde(default = "count::<50>")]
        #[schemars(range(min = 1, max = 100))]
        limit: u32,
        cursor: Option<String>,
        #[serde(default)]
        sort_direction: Direction,
    }

    /// Send a prompt to a thread, loading it if need be. Returns at once; codex_app_turn_wait waits.
    /// cwd, sandbox, approval_policy, personality and service_tier stay for later turns.
    StartTurn = "turn.start", "turn/start", FullShell {
        thread_id: ThreadId,
        #[schemars(length(min = 1))]
        prompt: String,
        model: Option<String>,
        effort: Option<String>,
        summary: Option<String>,
        personality: Option<String>,
        service_tier: Option<String>,
        /// The JSON Schema of the final message.
        #[serde(default)]
        #[schemars(schema_with = "any_object")]
        output_schema: Option<Value>,
        cwd: Option<String>,
        sandbox: Option<Sandbox>,
        approval_policy: Option<ApprovalPolicy>,
    }

    /// Add a message to the turn that is running.
    Steer = "turn.steer", "turn/steer", FullShell {
        thread_id: ThreadId,
        expected_turn_id: String,
        /// Your own id for the message, which its item in the history then has.
        client_user_message_id: Option<String>,
        #[schemars(length(min = 1))]
        prompt: String,
    }

    /// Stop a turn. Its commands end when the thread is released.
    Interrupt = "turn.interrupt", "turn/interrupt", Destructive {
        thread_id: ThreadId,
        turn_id: String,
    }

    /// Run Codex's own review as a turn of the thread.
    Review = "review.start", "review/start", FullShell {
        thread_id: ThreadId,
        /// Such as {"type": "uncommittedChanges"} or {"type": "baseBranch", "branch": "main"}.
        #[schemars(schema_with = "any_object")]
        target: Value,
        delivery: Option<String>,
    }

    /// A thread's Goal, if it has one.
    GetGoal = "goal.get", "thread/goal/get", Inspect {
        thread_id: ThreadId,
    }

    /// Set or change a thread's Goal. An active Goal starts turns by itself, until the deadline.
    SetGoal = "goal.set", "thread/goal/set", FullShell {
        thread_id: ThreadId,
        objective: Option<String>,
        /// Such as active, paused or complete.
        status: Option<String>,
        token_budget: Option<i64>,
    }

    /// Remove a thread's Goal.
    ClearGoal = "goal.clear", "thread/goal/clear", Destructive {
        thread_id: ThreadId,
    }

    /// A page of the models, as Codex describes them.
    Models = "models.list", "model/list", Inspect {
        cursor: Option<String>,
        limit: Option<u32>,
        include_hidden: Option<bool>,
    }

    /// The skills that Codex finds for the given directories.
    Skills = "skills.list", "skills/list", Inspect {
        cwds: Option<Vec<String>>,
        force_reload: Option<bool>,
    }

    /// A page of the apps that Codex can use.
    Apps = "apps.list", "app/list", Inspect {
        cursor: Option<String>,
        limit: Option<u32>,
        force_refetch: Option<bool>,
        thread_id: Option<ThreadId>,
    }
}
