//! Each stable request of the installed Codex as a tool of its own.

use std::sync::Arc;

use codexd_proto::ids;
use codexd_proto::replies::{Code, ToolDefinition};
use serde_json::{Value, json};

use crate::calls::Call;
use crate::codex::catalog::Catalog;
use crate::error::{Raise, Result};
use crate::json::word;
use crate::operations::Risk;
use crate::policy::methods::Method;
use crate::text;

const PREFIX: &str = "codex.app.native.";
const MAX_NAME: usize = 48;

/// A native method as a tool. A call of the tool becomes a call of `codex.app.methods.call`.
pub struct Native {
    catalog: Arc<Catalog>,
    pub method: Method,
}

impl Native {
    pub async fn all(call: &Call) -> Result<Vec<Self>> {
        let catalog = call.catalog().await?;
        let stable = catalog.requests.by_name.iter().filter(|(_, schema)| schema.stable);
        let methods = stable.map(|(name, _)| Method::named(name)).filter(|it| !it.is_excluded());
        Ok(methods.map(|method| Self { catalog: catalog.clone(), method }).collect())
    }

    /// Finds a native tool by either spelling of its name, long or short.
    pub async fn named(call: &Call, name: &str) -> Result<Option<Self>> {
        let flat = |name: &str| name.replace(['.', '/'], "_");
        if !flat(name).starts_with(&flat(PREFIX)) {
            return Ok(None);
        }
        let is_meant = |native: &Self| {
            [native.name(false), flat(&format!("{PREFIX}{}", native.method.name))]
                .contains(&flat(name))
        };
        Ok(Self::all(call).await?.into_iter().find(is_meant))
    }

    /// A name that is too long ends in a digest of the method instead.
    pub fn name(&self, dotted: bool) -> String {
        let mut name = format!("{PREFIX}{}", self.method.name.replace('/', "."));
        if name.len() > MAX_NAME {
            name = format!(
                "{}_{}",
                &name[..name.floor_char_boundary(MAX_NAME - 5)],
                &ids::digest([&self.method.name])[..4]
            );
        }
        if dotted { name } else { name.replace('.', "_") }
    }

    pub fn description(&self) -> String {
        let said = &self.catalog.requests.by_name[&self.method.name].description;

        format!(
            "Codex's own request {}, with the risk {}. {}",
            self.method.name,
            word(self.method.effect),
            text::preview(said, 600)
        )
        .trim_end()
        .to_owned()
    }

    pub fn definition(&self, dotted: bool) -> ToolDefinition {
        let requests = &self.catalog.requests;
        let risk = if self.method.is_read_only() { Risk::ReadOnly } else { Risk::FullShell };
        ToolDefinition {
            name: self.name(dotted),
            description: self.description(),
            input_schema: requests.arguments_schema(&requests.by_name[&self.method.name]),
            output_schema: None,
            annotations: risk.annotations(),
            meta: None,
        }
    }

    /// The tool's arguments as those of `codex.app.methods.call`.
    pub fn arguments(&self, mut arguments: Value) -> Result<Value> {
        let members = arguments.as_object_mut().filter(|members| {
            !members.contains_key("method") && !members.contains_key("experimental")
        });
        members
            .ok_or_else(|| Code::InvalidArguments.error("This tool takes only params."))?
            .insert("method".to_owned(), json!(self.method.name));
        Ok(arguments)
    }
}
