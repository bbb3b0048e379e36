//! Argument schemas, flat enough for every client, and the check of arguments against them.

use std::sync::OnceLock;

use codexd_proto::replies::Code;
use jsonschema::Validator;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::error::{Error, Raise, Result};
use crate::text;

pub const LEASE: &str = "worktree_lease_id";

pub struct Schema {
    pub description: String,
    pub arguments: Value,
    validator: OnceLock<Result<Validator>>,
}

impl Schema {
    /// The schema of a type, with every reference inlined.
    pub fn inline<T: JsonSchema>() -> Value {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        settings.into_generator().into_root_schema_for::<T>().to_value()
    }

    pub fn of<T: JsonSchema>() -> Self {
        let mut arguments = Self::inline::<T>();
        arguments["properties"] =
            arguments["properties"].as_object().cloned().unwrap_or_default().into();
        flatten(&mut arguments);
        let description =
            arguments.as_object_mut().and_then(|root| root.shift_remove("description"));
        let description =
            description.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
        Self { description, arguments, validator: OnceLock::new() }
    }

    pub fn with_lease(mut self, is_wanted: bool) -> Self {
        if is_wanted {
            self.arguments["properties"][LEASE] = serde_json::json!({
                "type": "string",
                "description": "Only where the working tree is leased.",
            });
        }
        self
    }

    /// Names what is wrong and where, and never the value, which may be private.
    pub fn check(&self, arguments: &mut Value) -> Result<()> {
        drop_nulls(&self.arguments, arguments);
        if !integers_fit(arguments) {
            return Err(
                Code::InvalidArguments.error("A whole number is outside the signed 64-bit range.")
            );
        }
        let validator = self
            .validator
            .get_or_init(|| jsonschema::validator_for(&self.arguments).map_err(Error::internal));
        validate(validator.as_ref().map_err(Error::clone)?, arguments, "")
    }
}

/// Checks the argument `name` against a schema of Codex's.
pub fn check_foreign(schema: &Value, value: &Value, name: &str) -> Result<()> {
    validate(&jsonschema::validator_for(schema).map_err(Error::internal)?, value, name)
}

fn validate(validator: &Validator, value: &Value, name: &str) -> Result<()> {
    let Err(fault) = validator.validate(value) else { return Ok(()) };
    let field = format!("{name}{}", fault.instance_path().as_str())
        .trim_start_matches('/')
        .replace('/', ".");
    let subject = if field.is_empty() { "the arguments" } else { &field };
    let message = text::preview(&fault.masked_with(subject).to_string(), 300);
    Err(Code::InvalidArguments
        .error(format_args!("Invalid arguments: {message}."))
        .detail("field", Some(&field).filter(|field| !field.is_empty())))
}

pub fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object"})
}

/// Optional members lose their `null` alternative, and objects take no unknown members.
fn flatten(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, value| match key.as_str() {
        "title" | "format" => false,
        "default" => {
            !value.is_null()
                && *value != false
                && value.as_array().is_none_or(|items| !items.is_empty())
        }
        _ => true,
    });
    if let Some(Value::Array(types)) = schema.get("type") {
        schema["type"] = types[0].clone();
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    if let Some(items) = schema.get_mut("items") {
        flatten(items);
    }
    if let Some(Value::Array(alternatives)) = schema.get_mut("anyOf") {
        alternatives.iter_mut().for_each(flatten);
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(flatten);
        schema.insert("additionalProperties".to_owned(), false.into());
    }
}

/// Many clients send `null` for an argument that they mean to leave out.
fn drop_nulls(schema: &Value, value: &mut Value) {
    if let (Some(properties), Some(members)) =
        (schema["properties"].as_object(), value.as_object_mut())
    {
        members.retain(|name, member| {
            let Some(schema) = properties.get(name) else { return true };
            drop_nulls(schema, member);
            !member.is_null()
        });
    }
}

/// An integer that doesn't fit in 64 bits has been read as a float, and so is no longer exact.
fn integers_fit(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_i64() || number.as_f64().is_some_and(|n| n.abs() < i64::MAX as f64)
        }
        Value::Array(items) => items.iter().all(integers_fit),
        Value::Object(members) => members.values().all(integers_fit),
        _ => true,
    }
}
