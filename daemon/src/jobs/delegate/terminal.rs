//! Where a finished delegate's thread goes on in Codex's terminal. Its copy is gone by then.

use std::path::PathBuf;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;

use super::lineage::Lineage;
use crate::blocking;
use crate::calls::Call;
use crate::error::{Error, Raise, Result};
use crate::jobs::record::Job;

/// The user's own directory if they have all of the work, and else a checkout that has it. That
/// checkout is the user's from then on. `None` for a thread that is no delegate's.
pub async fn directory_for(call: &Call, thread: &ThreadId) -> Result<Option<PathBuf>> {
    let services = &call.services;
    let job = blocking::run(|| Job::latest_on(&services.store, call.viewer(), thread))?;
    let Some(Job { id, workspace, delegation: Some(delegation), .. }) = job else {
        return Ok(None);
    };
    // Only a lineage with nothing left to apply is ever deleted before its jobs.
    let lineage = Lineage::load(&services.store, &delegation.id).ok();
    let Some(lineage) = lineage.filter(|lineage| !lineage.is_settled()) else {
        return Ok(Some(workspace.path.to_path_buf()));
    };
    let place = services.home.kept().join(format!("{id}-terminal"));
    let export = async {
        let environment = &call.caller.environment;
        let source = delegation.open_source(environment).await?;
        let shadow = delegation.shadow(services, environment).await?;
        delegation
            .slot
            .export(&shadow, &source, lineage.latest(), delegation.head.as_ref(), &place)
            .await
    };
    if !place.exists() {
        export.await.map_err(|error: Error| {
            Code::WorktreeError.error(format_args!(
                "That delegate's files can't be checked out: {error} `codexctl diff {id}` has its patch."
            ))
        })?;
    }
    Ok(Some(place.join(&delegation.subdirectory).components().collect()))
}
