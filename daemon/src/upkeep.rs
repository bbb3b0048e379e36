//! Forgetting the claims and the meters of threads that are gone or long unused.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Claim;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::calls::Call;
use crate::error::Result;
use crate::runs::record::Run;
use crate::services::Services;
use crate::store::{Keys, Read};
use crate::turns::claims::{self, CLAIMS};
use crate::turns::meters::{self, METERS, Meter};
use crate::turns::rollout;
use crate::{blocking, time};

/// Keeps the first sweep clear of the call that has started the daemon.
const FIRST_PAUSE: Duration = Duration::from_mins(5);

pub async fn sweep_daily(services: Arc<Services>) {
    sleep(FIRST_PAUSE).await;
    loop {
        if let Err(error) = sweep(&services).await {
            tracing::warn!("forgetting old threads: {error}");
        }
        sleep(Duration::from_hours(24)).await;
    }
}

/// Deletes the stale claims and the unused meters that are older than `keep_unread_jobs`.
pub async fn sweep(services: &Services) -> Result<()> {
    let before = time::now() - services.settings.keep_unread_jobs;
    let stale = stale_claims(services, |claim| claim.claimed_at < before)?;
    let is_old = move |meter: &Meter| !meter.is_running && meter.changed_at < before;
    let old = services.store.first_entries(METERS, Keys::all(), usize::MAX, is_old)?;
    let swept = services.store.write(move |txn| {
        stale.iter().try_for_each(|claim| claims::remove(txn, claim))?;
        // A run that has not ended counts its budget from its thread's meter.
        let mut needed = HashSet::new();
        for run in Run::watched(txn)? {
            // Which meter a damaged run needs is not known.
            let Ok(Run { head, terms, .. }) = run else { return Ok(()) };
            needed.extend(terms.thread_id.map(|thread| meters::key(&head.subject, &thread)));
        }
        for (key, _) in old.iter().filter(|(key, _)| !needed.contains(key)) {
            if txn.get(METERS, key)?.as_ref().is_some_and(is_old) {
                txn.remove(METERS, key)?;
            }
        }
        Ok(())
    });
    swept.await
}

/// The claims that protect nothing: the thread is not in use, and is not in Codex's history.
/// Where that history can't be read, no claim is stale.
pub fn stale_claims(services: &Services, is_wanted: impl Fn(&Claim) -> bool) -> Result<Vec<Claim>> {
    let mut claims = services.store.first(CLAIMS, Keys::all(), usize::MAX, is_wanted)?;
    // A thread gets its history while it is in use, so the turns are looked at first.
    let turns = services.supervisor.turns();
    let is_in_use = |thread: &ThreadId| turns.iter().any(|(_, turn)| turn.concerns(&thread.0));
    let mut histories = HashMap::new();
    blocking::run(|| {
        claims.retain(|Claim { thread_id, codex_home, .. }| {
            let history =
                histories.entry(codex_home.clone()).or_insert_with(|| rollout::threads(codex_home));
            history.as_ref().is_some_and(|all| !all.contains(thread_id)) && !is_in_use(thread_id)
        })
    });
    Ok(claims)
}

/// `reply` is stored with the change, for a call that is sent again.
pub async fn drop_claims<T>(call: &Call, stale: Vec<Claim>, reply: T) -> Result<T>
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    call.transact(move |txn| {
        stale.iter().try_for_each(|claim| claims::remove(txn, claim)).map(|()| reply)
    })
    .await
}
