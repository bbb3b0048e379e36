//! The directories that the person, and never the model, gave this connection.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use codexd_proto::api::RootSource;
use rmcp::RoleServer;
use rmcp::service::RequestContext;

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

/// The client's MCP roots. Returns `None` if the client supports roots but did not list them in
/// time.
#[expect(deprecated, reason = "the newest revision drops roots, but most editors still use them")]
pub async fn of_client(context: &RequestContext<RoleServer>) -> Option<Vec<String>> {
    if context.client_capabilities().is_none_or(|capabilities| capabilities.roots.is_none()) {
        return Some(Vec::new());
    }
    let listed = tokio::time::timeout(Duration::from_secs(2), context.peer.list_roots()).await;
    let path = |uri: &str| url::Url::parse(uri).ok()?.to_file_path().ok();
    Some(listed.ok()?.ok()?.roots.iter().filter_map(|root| Some(text(&path(&root.uri)?))).collect())
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
