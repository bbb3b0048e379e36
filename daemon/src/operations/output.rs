//! Output schemas, made from the types of the replies, and as flat as those of the arguments.

use codexd_proto::replies::{CallMeta, ErrorBody};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas};
use serde_json::{Map, Value, json};

use super::Set;
use crate::json::{entries, members};

/// The schema of what a type is serialized as, with no references and no prose.
pub fn of_type<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let bare = RecursiveTransform(|schema: &mut schemars::Schema| {
        for key in ["title", "description", "default", "format"] {
            schema.remove(key);
        }
    });
    let settings = settings.with_transform(bare).with_transform(ReplaceBoolSchemas::default());
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// One object with the members of every form that a tool's result can take: its reply or an error.
pub fn schema(set: Set, reply: Value) -> Value {
    let mut properties = Map::new();
    let mut add = |name: &str, schema: Value| match properties.get_mut(name) {
        Some(other) if *other != schema => *other = json!({"anyOf": [other.take(), schema]}),
        Some(_) => {}
        None => _ = properties.insert(name.to_owned(), schema),
    };
    add("ok", json!({"type": "boolean"}));
    if set.wraps_results() {
        add("result", reply);
    } else {
        let forms = members(&reply["anyOf"]).chain([&reply]);
        for (name, schema) in forms.flat_map(|form| entries(&form["properties"])) {
            if name != "error" {
                add(name, schema.clone());
            }
        }
    }
    add("error", of_type::<ErrorBody>());
    if set.has_meta() {
        add("meta", of_type::<CallMeta>());
    }
    json!({"type": "object", "properties": properties})
}
