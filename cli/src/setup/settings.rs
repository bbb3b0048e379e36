//! A client's settings file, edited so that its comments and its layout stay.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};

use super::NAME;
use crate::install::save;
use crate::untyped::text;

pub struct Settings {
    path: PathBuf,
    byte_order_mark: &'static str,
    root: CstRootNode,
    servers: CstObject,
}

impl Settings {
    pub fn read(path: &Path, key: &str) -> Result<Self, String> {
        let whole = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| error.to_string())?,
        };
        let byte_order_mark = if whole.starts_with('\u{feff}') { "\u{feff}" } else { "" };
        let options = ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let root = CstRootNode::parse(&whole[byte_order_mark.len()..], &options)
            .map_err(|error| error.to_string())?;
        let top = root.object_value_or_create().ok_or("it is not a JSON object")?;
        let servers =
            top.object_value_or_create(key).ok_or(format!("its {key} is not an object"))?;
        for (object, name) in [(&top, key), (&servers, NAME)] {
            let names =
                object.properties().into_iter().filter_map(|it| it.name()?.decoded_value().ok());
            if names.filter(|other| other == name).count() > 1 {
                return Err(format!("it has {name} twice"));
            }
        }
        Ok(Self { path: path.to_owned(), byte_order_mark, root, servers })
    }

    pub fn entry(&self) -> Option<Value> {
        self.servers.get(NAME)?.value()?.to_serde_value()
    }

    pub fn write(self, entry: Option<&Value>) -> io::Result<()> {
        match (entry.and_then(Value::as_object), self.servers.get(NAME)) {
            (Some(entry), _) => merge(&self.servers.object_value_or_set(NAME), entry),
            (None, Some(old)) => old.remove(),
            (None, None) => {}
        }
        save(&self.path, &format!("{}{}", self.byte_order_mark, self.root))
    }
}

/// Touches only what differs, so that comments inside the entry stay too.
fn merge(object: &CstObject, members: &Map<String, Value>) {
    for (name, value) in members {
        match (object.get(name), value) {
            (Some(old), _)
                if old.value().and_then(|old| old.to_serde_value()).as_ref() == Some(value) => {}
            (_, Value::Object(inner)) => merge(&object.object_value_or_set(name), inner),
            (Some(old), _) => old.set_value(input(value)),
            (None, _) => drop(object.append(name, input(value))),
        }
    }
}

/// Each value that `setup` writes is a text or a list of texts.
fn input(value: &Value) -> CstInputValue {
    value
        .as_array()
        .map_or_else(|| text(value).into(), |all| all.iter().map(text).collect::<Vec<_>>().into())
}
