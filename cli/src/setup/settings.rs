//! A client's settings file, edited so that its comments and its layout stay.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};

use super::NAME;
use crate::install::save;
use crate::untyped::{items, text};

pub struct Settings {
    path: PathBuf,
    byte_order_mark: &'static str,
    root: CstRootNode,
    /// The object that has the servers, or the permissions.
    section: CstObject,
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
        let section =
            top.object_value_or_create(key).ok_or(format!("its {key} is not an object"))?;
        for (object, name) in [(&top, key), (&section, NAME)] {
            let names =
                object.properties().into_iter().filter_map(|it| it.name()?.decoded_value().ok());
            if names.filter(|other| other == name).count() > 1 {
                return Err(format!("it has {name} twice"));
            }
        }
        Ok(Self { path: path.to_owned(), byte_order_mark, root, section })
    }

    pub fn entry(&self) -> Option<Value> {
        self.section.get(NAME)?.value()?.to_serde_value()
    }

    /// The texts in a list beside the entries.
    pub fn list(&self, name: &str) -> Vec<String> {
        let list = self.section.get(name).and_then(|it| it.value()?.to_serde_value());
        items(&list.unwrap_or_default()).iter().map(text).collect()
    }

    /// Returns whether any of the texts was missing.
    pub fn add_to_list(self, name: &str, texts: &[String]) -> io::Result<bool> {
        let present = self.list(name);
        let missing: Vec<_> = texts.iter().filter(|text| !present.contains(text)).collect();
        if missing.is_empty() {
            return Ok(false);
        }
        let no_list =
            || io::Error::other(format!("{name} in {} is not a list", self.path.display()));
        let list = self.section.array_value_or_create(name).ok_or_else(no_list)?;
        for text in missing {
            list.append(text.as_str().into());
        }
        self.save().map(|()| true)
    }

    pub fn write(self, entry: Option<&Value>) -> io::Result<()> {
        match (entry.and_then(Value::as_object), self.section.get(NAME)) {
            (Some(entry), _) => merge(&self.section.object_value_or_set(NAME), entry),
            (None, Some(old)) => old.remove(),
            (None, None) => {}
        }
        self.save()
    }

    fn save(&self) -> io::Result<()> {
        save(&self.path, &format!("{}{}", self.byte_order_mark, self.root))
    }
}

/// Touches only what differs, so that comments inside the entry stay too.
fn merge(object: &CstObject, members: &Map<String, Value>) {
    for old in object.properties() {
        let name = old.name().and_then(|name| name.decoded_value().ok());
        if name.is_some_and(|name| !members.contains_key(&name)) {
            old.remove();
        }
    }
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
