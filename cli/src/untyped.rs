//! Reading JSON whose form codexd does not define: Codex's payloads, schemas, editors' settings.

use serde_json::Value;

/// A string without its quotes, and `-` for nothing.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".to_owned(),
        other => other.to_string(),
    }
}

/// The items of an array. Any other value has none.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
