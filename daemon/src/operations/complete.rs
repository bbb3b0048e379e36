//! The whole of an id, from the start that a person has typed.

use codexd_proto::ids::WorkId;
use codexd_proto::replies::Code;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Call, Operation, Risk, Set};
use crate::error::{Raise, Result};
use crate::exec::session::SESSIONS;
use crate::jobs::record::JOBS;
use crate::leases::Lease;
use crate::records::revised::Revised;
use crate::store::{Keys, Read, Table};
use crate::text;
use crate::turns::approval::APPROVALS;
use crate::turns::claims::CLAIMS;

/// The one id that begins with a prefix.
#[derive(Deserialize, JsonSchema)]
pub struct Complete {
    kind: Kind,
    prefix: WorkId,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Job,
    Session,
    Thread,
    Approval,
    Lease,
    /// A job, an exec session or a thread.
    Work,
}

#[derive(Serialize)]
pub struct Found {
    kind: Kind,
    id: String,
    /// What names its events.
    work_id: WorkId,
}

impl Operation for Complete {
    const NAME: &str = "codexd.complete";
    const SET: Set = Set::Owner;
    const RISK: Risk = Risk::Inspect;
    type Output = Found;

    async fn run(self, call: &Call) -> Result<Found> {
        let mut found = self.find(call, self.kind)?;
        if found.len() > 1 {
            let ids = text::some_of(&found.iter().map(|(_, id)| id).collect::<Vec<_>>());
            return Err(Code::InvalidArguments
                .error(format_args!("Several ids begin like that, such as {ids}.")));
        }
        // One that is not there is for the next call to report.
        let (kind, id) = found.pop().unwrap_or((self.kind, self.prefix.0));
        let mut turns = call.services().supervisor.turns().into_iter();
        let loaded = turns.find(|(_, turn)| turn.thread.as_ref().is_some_and(|it| it.0 == id));
        Ok(Found { kind, work_id: loaded.map_or(WorkId(id.clone()), |(work, _)| work), id })
    }
}

impl Complete {
    fn find(&self, call: &Call, kind: Kind) -> Result<Vec<(Kind, String)>> {
        let mut ids = match kind {
            Kind::Job => self.ids(call, JOBS, |job| (!job.is_part).then_some(job.id.0)),
            Kind::Session => self.ids(call, SESSIONS, |session| Some(session.id.0)),
            Kind::Thread => self.ids(call, CLAIMS, |claim| Some(claim.thread_id.0)),
            Kind::Approval => self.ids(call, APPROVALS, |request| Some(request.id.0)),
            Kind::Lease => self.ids(call, Lease::TABLE, |lease| Some(lease.head.id.0)),
            Kind::Work => {
                let each = [Kind::Job, Kind::Session, Kind::Thread].map(|it| self.find(call, it));
                return Ok(each.into_iter().collect::<Result<Vec<_>>>()?.concat());
            }
        }?;
        ids.dedup();
        Ok(ids.into_iter().map(|id| (kind, id)).collect())
    }

    fn ids<T: Serialize + DeserializeOwned>(
        &self,
        call: &Call,
        table: Table<T>,
        id: impl Fn(T) -> Option<String>,
    ) -> Result<Vec<String>> {
        let keys = Keys::starting_with(&self.prefix.0);
        Ok(call
            .services()
            .store
            .first(table, keys, 20, |_| true)?
            .into_iter()
            .filter_map(id)
            .collect())
    }
}
