//! The installed Codex's own methods: describing them, and calling them.

use std::path::PathBuf;
use std::sync::Arc;

use codexd_proto::replies::Code;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::bridge::Plan;
use super::scope::Scope;
use crate::access::Need;
use crate::codex::catalog::{Catalog, DIRECTIONS, Method, Methods};
use crate::codex::methods;
use crate::error::{Error, Raise, Result};
use crate::json;
use crate::operations::schema::{self, any_object};
use crate::operations::{Call, Entry, Operation, Risk, Set, entry};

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
    plan: Option<Plan>,
}

/// A page of all that the App Server's protocol has, in all four directions. It enables nothing.
#[derive(Deserialize, JsonSchema)]
struct ListProtocol {
    #[schemars(extend("enum" = ["stable", "experimental"]))]
    channel: Option<String>,
    #[schemars(extend("enum" = DIRECTIONS.map(|(name, _)| name)))]
    direction: Option<String>,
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
}

pub async fn catalog(call: &Call) -> Result<Arc<Catalog>> {
    call.daemon.catalogs.of(&call.services().home, &Scope::of(call, None, None)?.program).await
}

impl Operation for List {
    const NAME: &str = "codex.app.methods.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let catalog = catalog(call).await?;
        let (excluded, callable): (Vec<_>, Vec<_>) =
            catalog.requests.by_name.iter().partition(|(name, _)| methods::is_excluded(name));
        Ok(json!({
            "codex_version": catalog.version,
            "methods": callable.into_iter().map(|(name, method)| row(name, method)).collect::<Value>(),
            "excluded": excluded.into_iter().map(|(name, _)| name.as_str()).collect::<Value>(),
        }))
    }
}

impl Operation for Describe {
    const NAME: &str = "codex.app.methods.describe";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let catalog = catalog(call).await?;
        let method = callable(&catalog, &self.method)?;
        let mut described = row(&self.method, method);
        described["params_schema"] = params_schema(&catalog.requests, method);
        Ok(described)
    }
}

impl Operation for CallMethod {
    const NAME: &str = CALL;
    const SET: Set = Set::App;
    const RISK: Risk = Risk::FullShell;
    const TAKES_LEASE: bool = false;
    type Output = Value;

    async fn needs(&mut self, call: &Call) -> Result<Need> {
        let catalog = catalog(call).await?;
        let method = callable(&catalog, &self.method)?;
        if !(method.stable || self.experimental && call.services().settings.experimental_api) {
            return Err(Code::MethodUnavailable.error(
                "That method is experimental. It needs experimental: true, and `experimental_api = true` in codexd's config.toml.",
            ));
        }
        if self.params.is_null() && method.needs_params {
            self.params = json!({});
        }
        schema::check_foreign(&params_schema(&catalog.requests, method), &self.params, "params")?;
        let (plan, need) =
            Plan::new(call, &self.method, self.params.take(), self.workspace_root.as_deref())
                .await?;
        self.plan = Some(plan);
        Ok(need)
    }

    async fn run(self, call: &Call) -> Result<Value> {
        self.plan.ok_or_else(|| Error::internal("the call was not planned"))?.run(call).await
    }
}

impl Operation for ListProtocol {
    const NAME: &str = "codex.protocol.methods.list";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let (catalog, mut rows) = (catalog(call).await?, Vec::new());
        for (direction, file) in DIRECTIONS
            .iter()
            .filter(|(name, _)| self.direction.as_ref().is_none_or(|wanted| wanted == name))
        {
            let all = catalog.direction(file)?.by_name;
            let wanted = all.iter().filter(|(_, method)| {
                self.channel.as_ref().is_none_or(|wanted| wanted == channel(method))
            });
            rows.extend(wanted.map(|(name, method)| json!({"method": name, "direction": direction, "channel": channel(method)})));
        }
        let start = self.cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(0).min(rows.len());
        let end = (start + self.limit.unwrap_or(100)).min(rows.len());
        Ok(json!({
            "methods": rows[start..end],
            "next_cursor": (end < rows.len()).then(|| end.to_string()),
            "codex_version": catalog.version,
            "schema_sha256": catalog.requests.sha256,
        }))
    }
}

impl Operation for DescribeProtocol {
    const NAME: &str = "codex.protocol.methods.describe";
    const SET: Set = Set::App;
    const RISK: Risk = Risk::Inspect;
    type Output = Value;

    async fn run(self, call: &Call) -> Result<Value> {
        let catalog = catalog(call).await?;
        for (direction, file) in DIRECTIONS {
            let all = catalog.direction(file)?;
            if let Some(method) = all.by_name.get(&self.method) {
                return Ok(json!({
                    "method": self.method, "direction": direction, "channel": channel(method),
                    "params_schema": params_schema(&all, method),
                    "codex_version": catalog.version, "schema_sha256": catalog.requests.sha256,
                }));
            }
        }
        Err(unavailable(&catalog))
    }
}

fn callable<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Method> {
    if methods::is_excluded(name) {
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

fn params_schema(all: &Methods, method: &Method) -> Value {
    let mut arguments = all.arguments_schema(method);
    let mut schema =
        arguments["properties"].get("params").cloned().unwrap_or(json!({"type": "null"}));
    json::set(&mut schema, "$defs", arguments["$defs"].take());
    schema
}

fn row(name: &str, method: &Method) -> Value {
    json!({"method": name, "risk": methods::risk(name), "risk_known": methods::classified(name).is_some(), "channel": channel(method)})
}

fn channel(method: &Method) -> &'static str {
    if method.stable { "stable" } else { "experimental" }
}
