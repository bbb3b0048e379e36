//! Reading and changing foreign JSON, where a member that is missing counts as empty.
//!
//! Reading by index never panics, but writing by index does where the value is no object. So write
//! by index only to values that we have just made ourselves.

use std::ops::Range;

use serde::Serialize;
use serde_json::{Map, Value, json};

pub fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub fn members(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Sets a member. If `object` is not an object, where indexing would panic, an empty object
/// replaces it first.
pub fn set(object: &mut Value, name: &str, member: impl Serialize) {
    *member_mut(object, name) = json!(member);
}

/// The member called `name`, which is added as null if it is missing. If `object` is not an object,
/// an empty object replaces it first.
pub fn member_mut<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

/// Takes a member out, and leaves null in its place.
pub fn take(object: &mut Value, name: &str) -> Value {
    object.get_mut(name).map(Value::take).unwrap_or_default()
}

/// The name that a choice has in JSON.
pub fn word(choice: impl Serialize) -> String {
    json!(choice).as_str().unwrap_or_default().to_owned()
}

/// The objects that stand in a text, among prose or in code fences, each with its place.
pub fn objects_in(text: &str) -> impl Iterator<Item = (Range<usize>, Map<String, Value>)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + text[from..].find('{')?;
            let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter();
            match values.next()? {
                Ok(object) => {
                    from = start + values.byte_offset();
                    return Some((start..from, object));
                }
                // All the rest is one object that was cut off, and no part of it stands alone.
                Err(error) if error.is_eof() => return None,
                Err(_) => from = start + 1,
            }
        }
    })
}
