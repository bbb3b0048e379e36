//! The paths among a native call's parameters. Each is resolved once, and Codex gets just that.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::access::roots;
use crate::error::Result;
use crate::settings::from_home;

/// These act on a link itself, and not on what it leads to.
const ON_LINKS: [(&str, &str); 3] =
    [("fs/remove", "path"), ("fs/getMetadata", "path"), ("fs/copy", "sourcePath")];

/// Replaces each path by its real one, and returns those with the names of their parameters.
pub fn resolve(
    method: &str,
    params: &mut Value,
    workspace: &Path,
) -> Result<Vec<(String, PathBuf)>> {
    let mut resolved = Vec::new();
    for (name, value) in params.as_object_mut().into_iter().flatten() {
        let (name, value) = match value.get_mut("writableRoots") {
            Some(roots) => ("writableRoots", roots),
            None if is_path(name) => (name.as_str(), value),
            None => continue,
        };
        let values = match value {
            Value::Array(all) => all.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        for value in values {
            // Codex reads a leading `~` as the home.
            let Some(path) = value.as_str().map(|path| workspace.join(from_home(path))) else {
                continue;
            };
            let real = if ON_LINKS.contains(&(method, name)) {
                roots::resolve_but_last(&path, name)?
            } else {
                roots::resolve(&path, name)?
            };
            *value = json!(real);
            resolved.push((name.to_owned(), real));
        }
    }
    Ok(resolved)
}

fn is_path(name: &str) -> bool {
    matches!(name, "path" | "cwd" | "cwds" | "roots") || name.ends_with("Path") && name != "keyPath"
}
