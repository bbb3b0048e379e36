//! Starting and following jobs.

mod apply;
mod cancel;
mod list;
mod reply;
mod result;
pub mod start;
mod status;

use std::path::PathBuf;

use codexd_proto::ids::WorkId;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Entry, entry};

pub fn entries() -> Vec<Entry> {
    vec![
        entry::<reply::Reply>(),
        entry::<status::GetStatus>(),
        entry::<result::GetResult>(),
        entry::<result::Consume>(),
        entry::<result::Remove>(),
        entry::<cancel::Cancel>(),
        entry::<list::List>(),
        entry::<apply::Apply>(),
        entry::<apply::ReadPatch>(),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    job_id: WorkId,
    /// Not needed for a job id.
    #[expect(dead_code, reason = "other bridges need it, so their callers send it")]
    workspace_root: Option<PathBuf>,
}
