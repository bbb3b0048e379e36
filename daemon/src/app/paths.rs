//! The paths among a native call's parameters. Each is resolved once, and Codex gets just that.

use std::path::Path;

use serde_json::{Value, json};

use crate::error::Result;
use crate::policy::methods::Method;
use crate::real_path::RealPath;
use crate::settings::from_home;

/// Replaces each path by its real path, and returns the real paths with their parameters' names.
pub fn resolve(
    method: &Method,
    params: &mut Value,
    workspace: &Path,
) -> Result<Vec<(String, RealPath)>> {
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
            let real = if method.acts_on_link(name) {
                RealPath::resolve_but_last(&path, name)?
            } else {
                RealPath::resolve(&path, name)?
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
