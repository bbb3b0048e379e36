//! The directories that the person, and never the model, gave this connection.

#![expect(deprecated, reason = "the newest revision deprecates roots, but editors still use them")]

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use codexd_proto::api::RootSource;
use rmcp::RoleServer;
use rmcp::model::{InputRequest, ListRootsRequest};
use rmcp::service::RequestContext;
use serde_json::{Value, json};

pub fn at_launch(flags: &[PathBuf]) -> io::Result<(Vec<String>, RootSource)> {
    if !flags.is_empty() {
        let open = |path: &PathBuf| {
            let named =
                |error| io::Error::other(format!("--workspace {}: {error}", path.display()));
            path.canonicalize().map(|path| text(&path)).map_err(named)
        };
        return Ok((flags.iter().map(open).collect::<Result<_, _>>()?, RootSource::Flag));
    }
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let claude = variable("CLAUDE_PROJECT_DIR").map(|path| vec![path]);
    let cursor =
        || Some(variable("WORKSPACE_FOLDER_PATHS")?.split(',').map(str::to_owned).collect());
    if let Some(paths) = claude.or_else(cursor) {
        return Ok((paths, RootSource::Editor));
    }
    // The home directory and `/` are where an editor starts its servers when it has no project.
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let here = env::current_dir()
        .ok()
        .filter(|here| here.parent().is_some() && Some(here) != home.as_ref());
    Ok((here.as_deref().map(text).into_iter().collect(), RootSource::Directory))
}

/// The key of the request for roots among `inputRequests`.
pub const KEY: &str = "roots";

pub fn are_offered(context: &RequestContext<RoleServer>) -> bool {
    context.client_capabilities().is_some_and(|capabilities| capabilities.roots.is_some())
}

/// Asks during the call. Returns `None` if the client does not list them in time.
pub async fn ask(context: &RequestContext<RoleServer>) -> Option<Vec<String>> {
    let listed = tokio::time::timeout(Duration::from_secs(2), context.peer.list_roots()).await;
    Some(read(&json!(listed.ok()?.ok()?)))
}

pub fn as_request() -> (String, InputRequest) {
    (KEY.to_owned(), InputRequest::ListRoots(ListRootsRequest::default()))
}

/// The directories in the result of a `roots/list`.
pub fn read(listed: &Value) -> Vec<String> {
    let path = |root: &Value| url::Url::parse(root["uri"].as_str()?).ok()?.to_file_path().ok();
    listed["roots"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|root| Some(text(&path(root)?)))
        .collect()
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
