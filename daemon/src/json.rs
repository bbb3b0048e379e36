//! Reading and changing foreign JSON, where a member that is missing counts as empty.
//!
//! Reading by index never panics, but writing by index does where the value is no object. So that
//! is for values which we have just made ourselves.

use serde::Serialize;
use serde_json::{Value, json};

pub fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub fn members(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Anything but an object is replaced by one, where indexing would panic.
pub fn set(object: &mut Value, name: &str, member: impl Serialize) {
    *member_mut(object, name) = json!(member);
}

/// Null if it was missing. Anything but an object is replaced by one.
pub fn member_mut<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

/// Leaves null in its place.
pub fn take(object: &mut Value, name: &str) -> Value {
    object.get_mut(name).map(Value::take).unwrap_or_default()
}

/// The name that a choice has in JSON.
pub fn word(choice: impl Serialize) -> String {
    json!(choice).as_str().unwrap_or_default().to_owned()
}
