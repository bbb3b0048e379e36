//! The installed Codex's own methods: describing them, and calling them.

use std::path::PathBuf;

use codexd_proto::replies::{Code, Profile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::app::Request;
use crate::calls::Call;
use crate::codex::catalog::{Catalog, DIRECTIONS, MethodSchema, MethodSchemas};
use crate::daemon::Daemon;
use crate::error::{Error, Raise, Result};
use crate::json;
use crate::operations::schema::{self, any_object};
use crate::operations::{Entry, Operation, Risk, Set, entry, not_checked};
use crate::policy::Need;
use crate::policy::methods::{Effect, Method};

pub const CALL: &str = "codex.app.methods.call";

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<List>(),
        entry::<Describe>(),
        entry::<CallMethod>(),
        entry::<ListProtocol>(),
        entry::<DescribeProtocol>(),
    ]
}

/// The requests of the installed Codex's App Server that can be called, each with its risk.
#[derive(Deserialize, JsonSchema)]
struct List {}

/// One App Server request, with the schema of its parameters.
#[derive(Deserialize, JsonSchema)]
struct Describe {
    method: String,
}

/// Call any App Server request, with Codex's own parameters.
#[derive(Deserialize, JsonSchema)]
struct CallMethod {
    /// Such as thread/archive.
    method: String,
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    params: Value,
    /// Needed for an experimental method, along with codexd's setting experimental_api.
    #[serde(default)]
    experimental: bool,
    workspace_root: Option<PathBuf>,
    #[serde(skip)]
    checked: Option<Request>,
}

/// A page of all that the App Server's protocol has, in all four directions. It enables nothing.
#[derive(Deserialize, JsonSchema)]
struct ListProtocol {
    channel: Option<Channel>,
    #[serde(flatten)]
    direction: Direction,
    #[schemars(regex(pattern = "^[0-9]{1,9}$"))]
    cursor: Option<String>,
    /// Default 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

/// The schema of a request or a notification of the App Server's protocol, in any direction.
#[derive(Deserialize, JsonSchema)]
struct DescribeProtocol {
    method: String,
    /// experimental adds the experimental parameters, and stable refuses an experimental method.
    channel: Option<Channel>,
    #[serde(flatten)]
    direction: Direction,
}

#[derive(Deserialize, JsonSchema)]
struct Direction {
    #[schemars(extend("enum" = Vec::from_iter(DIRECTIONS.iter().flat_map(|it| [it.0, it.1]))))]
    direction: Option<String>,
}

impl Direction {
    /// The directions that are meant, each with the name of its schema.
    fn meant(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let wanted = self.direction.as_deref();
        DIRECTIONS
            .into_iter()
            .filter(move |(name, file)| wanted.is_none_or(|it| it == *name || it == *file))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Channel {
    Stable,
    Experimental,
}

#[derive(Serialize, JsonSchema)]
struct MethodList {
    codex_version: String,
    methods: Vec<MethodRow>,
    excluded: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct MethodRow {
    method: String,
    risk: Effect,
    risk_known: bool,
    channel: Channel,
}

#[derive(Serialize, JsonSchema)]
struct DescribedMethod {
    #[serde(flatten)]
    method: MethodRow,
    params_schema: Value,
}

#[derive(Serialize, JsonSchema)]
struct ProtocolPage {
    methods: Vec<ProtocolRow>,
    next_cursor: Option<String>,
    #[serde(flatten)]
    source: ProtocolSource,
}

#[derive(Serialize, JsonSchema)]
struct ProtocolRow {
    method: String,
    direction: &'static str,
    channel: Channel,
}

#[derive(Serialize, JsonSchema)]
struct DescribedMessage {
    #[serde(flatten)]
    message: ProtocolRow,
    params_schema: Value,
    #[serde(flatten)]
    source: ProtocolSource,
}

#[derive(Serialize, JsonSchema)]
struct ProtocolSource {
    codex_version: String,
    schema_sha256: String,
}

impl Operation for List {
    const NAME: &str = "codex.app.methods.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = MethodList;

    async fn run(self, call: &Call, _: &Daemon) -> Result<MethodList> {
        let catalog = call.catalog().await?;
        let (excluded, callable): (Vec<_>, Vec<_>) = catalog
            .requests
            .by_name
            .iter()
            .partition(|(name, _)| Method::named(name).is_excluded());
        Ok(MethodList {
            codex_version: catalog.version.clone(),
            methods: callable.into_iter().map(|(name, schema)| row(name, schema)).collect(),
            excluded: excluded.into_iter().map(|(name, _)| name.clone()).collect(),
        })
    }
}

impl Operation for Describe {
    const NAME: &str = "codex.app.methods.describe";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = DescribedMethod;

    async fn run(self, call: &Call, _: &Daemon) -> Result<DescribedMethod> {
        let catalog = call.catalog().await?;
        let schema = callable(&catalog, &self.method)?;
        let params_schema = params_schema(&catalog.requests, schema);
        Ok(DescribedMethod { method: row(&self.method, schema), params_schema })
    }
}

impl Operation for CallMethod {
    const NAME: &str = CALL;
    const SET: Set = Set::App;
    const RISK: Risk = Risk::FullShell;
    const TAKES_LEASE: bool = false;
    type Output = Value;

    async fn needs(&mut self, call: &Call, daemon: &Daemon) -> Result<Need> {
        let catalog = call.catalog().await?;
        let method = callable(&catalog, &self.method)?;
        if !(method.stable || self.experimental && call.services.settings.experimental_api) {
            return Err(Code::MethodUnavailable.error(
                "That method is experimental. It needs experimental: true, and `experimental_api = \
                 true` in codexd's config.toml. Run `codexctl restart` after you set that.",
            ));
        }
        if self.params.is_null() && method.needs_params {
            self.params = json!({});
        }
        schema::check_foreign(&params_schema(&catalog.requests, method), &self.params, "params")?;
        let params = self.params.take();
        let root = self.workspace_root.as_deref();
        let (request, need) = Request::new(call, &daemon.app, &self.method, params, root).await?;
        self.checked = Some(request);
        Ok(need)
    }

    async fn run(self, call: &Call, _: &Daemon) -> Result<Value> {
        self.checked.ok_or_else(not_checked)?.send(call).await
    }
}

impl Operation for ListProtocol {
    const NAME: &str = "codex.protocol.methods.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = ProtocolPage;

    async fn run(self, call: &Call, _: &Daemon) -> Result<ProtocolPage> {
        let catalog = call.catalog().await?;
        let mut rows = Vec::new();
        for (direction, file) in self.direction.meant() {
            let row =
                |(method, schema)| ProtocolRow { method, direction, channel: channel(&schema) };
            rows.extend(catalog.direction(file, false)?.by_name.into_iter().map(row));
        }
        rows.retain(|row| self.channel.is_none_or(|wanted| wanted == row.channel));
        let start = self.cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(0).min(rows.len());
        let end = (start + self.limit.unwrap_or(100)).min(rows.len());
        Ok(ProtocolPage {
            next_cursor: (end < rows.len()).then(|| end.to_string()),
            methods: rows.drain(start..end).collect(),
            source: source(&catalog),
        })
    }
}

impl Operation for DescribeProtocol {
    const NAME: &str = "codex.protocol.methods.describe";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    const PROFILE: Profile = Profile::ReadOnly;
    type Output = DescribedMessage;

    async fn run(self, call: &Call, _: &Daemon) -> Result<DescribedMessage> {
        let catalog = call.catalog().await?;
        for (direction, file) in self.direction.meant() {
            let all = catalog.direction(file, self.channel == Some(Channel::Experimental))?;
            let is_in_channel =
                |it: &&MethodSchema| it.stable || self.channel != Some(Channel::Stable);
            if let Some(schema) = all.by_name.get(&self.method).filter(is_in_channel) {
                return Ok(DescribedMessage {
                    message: ProtocolRow {
                        method: self.method,
                        direction,
                        channel: channel(schema),
                    },
                    params_schema: params_schema(&all, schema),
                    source: source(&catalog),
                });
            }
        }
        Err(unavailable(&catalog))
    }
}

fn callable<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a MethodSchema> {
    if Method::named(name).is_excluded() {
        return Err(Code::MethodUnavailable
            .error("The handshake and user verification can't be called through codexd."));
    }
    catalog.requests.by_name.get(name).ok_or_else(|| unavailable(catalog))
}

fn unavailable(catalog: &Catalog) -> Error {
    let error = Code::MethodUnavailable
        .error(format_args!("Codex {} has no such method.", catalog.version));
    error.repair("codex_app_methods_list", json!({}))
}

fn params_schema(all: &MethodSchemas, method: &MethodSchema) -> Value {
    let mut arguments = all.arguments_schema(method);
    let mut schema =
        arguments["properties"].get("params").cloned().unwrap_or(json!({"type": "null"}));
    json::set(&mut schema, "$defs", arguments["$defs"].take());
    schema
}

fn row(name: &str, schema: &MethodSchema) -> MethodRow {
    let Method { name, effect, is_known, .. } = Method::named(name);
    MethodRow { method: name, risk: effect, risk_known: is_known, channel: channel(schema) }
}

fn channel(schema: &MethodSchema) -> Channel {
    if schema.stable { Channel::Stable } else { Channel::Experimental }
}

fn source(catalog: &Catalog) -> ProtocolSource {
    ProtocolSource {
        codex_version: catalog.version.clone(),
        schema_sha256: catalog.requests.sha256.clone(),
    }
}
