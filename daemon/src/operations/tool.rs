//! Finding operations by name, and listing them as MCP tools and resources.

use std::path::PathBuf;

use codexd_proto::replies::{JobKind, ResourceDefinition, ToolDefinition};
use serde_json::{Value, json};

use super::app::methods;
use super::app::native::Native;
use super::response::Response;
use super::{Entry, REGISTRY, Risk, Set, output};
use crate::access::callers::Caller;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::jobs::submit;
use crate::json;

/// What a name stands for.
pub enum Tool {
    Own(&'static Entry),
    Native(Native),
}

impl Tool {
    /// Finds a tool by either spelling of its name, or by a resource's address.
    pub async fn named(call: &Call, name: &str) -> Result<Option<Self>> {
        let is_meant = |entry: &&Entry| {
            entry.name == name || entry.dotted == name || entry.address == Some(name)
        };
        match own(&call.caller).find(is_meant) {
            Some(entry) => Ok(Some(Self::Own(entry))),
            None => Ok(Native::named(call, name).await?.map(Self::Native)),
        }
    }

    pub fn about_task(method: &str) -> Option<Self> {
        REGISTRY
            .iter()
            .find(|entry| entry.set == Set::Tasks && entry.dotted == method)
            .map(Self::Own)
    }

    /// The tools that are switched on. Codex supplies the native tools, so they are missing if
    /// there is no Codex.
    pub async fn all(call: &Call, with_native: bool) -> Vec<Self> {
        let natives =
            if with_native { Native::all(call).await.unwrap_or_default() } else { Vec::new() };
        let all = own(&call.caller).map(Self::Own).chain(natives.into_iter().map(Self::Native));
        all.filter(|tool| tool.entry().is_enabled(&call.services.settings.providers)).collect()
    }

    pub async fn invoke(&self, arguments: Value, call: &Call, daemon: &Daemon) -> Response {
        let arguments = match self {
            Self::Own(_) => Ok(arguments),
            Self::Native(native) => native.arguments(arguments),
        };
        let entry = self.entry();
        let arguments = match arguments {
            Ok(arguments) => arguments,
            Err(error) => return self.refuse(error),
        };
        let root = arguments["workspace_root"].as_str().map(PathBuf::from);
        let mut response = (entry.run)(entry, arguments, call, daemon).await;
        if entry.set.has_meta() && response.lacks_meta_of_error() && call.caller.refusal.is_none() {
            let kind =
                if entry.risk == Risk::Propose { JobKind::Delegate } else { JobKind::Consult };
            response.add_meta(submit::meta_of_refusal(call, kind, root.as_deref()));
        }
        response
    }

    /// The response to a call of this tool that fails before or after it has run.
    pub fn refuse(&self, error: Error) -> Response {
        (self.entry().refuse)(error)
    }

    /// Covers the tool's errors too, since some clients check those against it.
    pub(super) fn output_schema(&self) -> Value {
        let entry = self.entry();
        output::schema(entry.set, (entry.reply_schema)())
    }

    pub fn set(&self) -> Set {
        match self {
            Self::Own(entry) => entry.set,
            Self::Native(_) => Set::Native,
        }
    }

    fn entry(&self) -> &'static Entry {
        match self {
            Self::Own(entry) => entry,
            Self::Native(_) => REGISTRY
                .iter()
                .find(|entry| entry.dotted == methods::CALL)
                .expect("it is registered"),
        }
    }

    /// The name with underscores, the description, and the risk.
    pub(super) fn summary(&self) -> (String, String, String) {
        match self {
            Self::Own(entry) => {
                (entry.name.clone(), entry.schema().description.clone(), json::word(entry.risk))
            }
            Self::Native(native) => {
                (native.name(false), native.description(), json::word(native.method.effect))
            }
        }
    }

    pub(super) fn definition(&self, caller: &Caller) -> ToolDefinition {
        let entry = match self {
            Self::Own(entry) => entry,
            Self::Native(native) => return native.definition(caller.dotted_names),
        };
        ToolDefinition {
            name: if caller.dotted_names { entry.dotted } else { &entry.name }.to_owned(),
            description: entry.schema().description.clone(),
            input_schema: entry.schema().arguments.clone(),
            output_schema: None,
            annotations: entry.risk.annotations(),
            meta: entry.is_always_loaded.then(|| json!({"anthropic/alwaysLoad": true})),
        }
    }
}

fn own(caller: &Caller) -> impl Iterator<Item = &'static Entry> {
    REGISTRY
        .iter()
        .filter(|entry| entry.set != Set::Tasks && (entry.set != Set::Owner || caller.owner))
}

/// The MCP definitions of the tools that the caller asked to have listed.
pub async fn list(call: &Call) -> Vec<ToolDefinition> {
    let tools =
        Tool::all(call, Set::Native.is_listed_for(&call.caller) && call.caller.refusal.is_none())
            .await;
    // Output schemas would make the default list several times as large.
    let is_default = call.caller.tool_sets.iter().all(|set| set == "jobs");
    let define = |tool: &Tool| ToolDefinition {
        output_schema: (!is_default).then(|| tool.output_schema()),
        ..tool.definition(&call.caller)
    };
    tools.iter().filter(|tool| tool.set().is_listed_for(&call.caller)).map(define).collect()
}

/// The MCP definitions of the resources. Reading one is calling its address.
pub fn resources() -> Vec<ResourceDefinition> {
    let describe = |entry: &Entry| {
        Some(ResourceDefinition {
            uri: entry.address?.to_owned(),
            name: entry.name.clone(),
            description: entry.schema().description.clone(),
            mime_type: "application/json".to_owned(),
        })
    };
    REGISTRY.iter().filter_map(describe).collect()
}
