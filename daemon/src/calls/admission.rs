//! Letting a call in: its caller, its profile, and the leases of where it writes.

use codexd_proto::ids::RecordId;

use super::Call;
use crate::driver::{Footprint, Registration};
use crate::error::Result;
use crate::policy::{Need, callers};
use crate::process::peer::Refusal;

impl Call {
    /// Fails for a peer that is refused, and for a token that has been revoked since it connected.
    pub fn admit_caller(&self) -> Result<()> {
        let is_revoked = match &self.caller.grant {
            Some(grant) => !grant.is_in_force(&self.services.store)?,
            None => false,
        };
        match self.caller.refusal.or(is_revoked.then_some(Refusal::WrongToken)) {
            Some(refusal) => Err(callers::refuse(refusal)),
            None => Ok(()),
        }
    }

    /// Fails if the caller's profile does not meet the need.
    pub async fn authorize(&self, need: &Need) -> Result<()> {
        let places = self.places_for(need).await?;
        need.check(self.caller.profile, self.caller.grant.is_some(), &places)
    }

    /// Fails if a lease forbids the writes. Otherwise the call counts as writing there until the
    /// registration is dropped.
    pub async fn admit_writes(
        &self,
        need: Need,
        lease: Option<&RecordId>,
    ) -> Result<Option<Registration>> {
        if need.writes.is_empty() && lease.is_none() {
            return Ok(None);
        }
        let footprint = Footprint {
            subject: self.subject().clone(),
            thread: need.thread,
            cwd: None,
            writes: need.writes,
        };
        self.services.leases.lock().await?.admit(footprint, self.viewer(), lease).map(Some)
    }
}
