//! Subjects, and the threads that belong to them.

use std::path::PathBuf;

use codexd_proto::ids::{Subject, ThreadId};
use codexd_proto::replies::{AddedSubject, Claim, Code, Profile, SubjectView};

use crate::access::subjects::Grant;
use crate::error::{Raise, Result};
use crate::policy::callers::Viewer;
use crate::real_path::RealPath;
use crate::services::Services;
use crate::store::{Keys, Read};
use crate::turns::claims::{CLAIMS, Claimant};

pub async fn add(
    services: &Services,
    name: Subject,
    profile: Profile,
    workspaces: &[PathBuf],
) -> Result<AddedSubject> {
    let real = workspaces.iter().map(|path| RealPath::directory(path, "A workspace"));
    let (grant, token) = Grant::new(name, profile, real.collect::<Result<_>>()?);
    let subject = view(&grant);
    services.store.write(move |txn| grant.add(txn)).await?;
    Ok(AddedSubject { subject, token })
}

pub fn list(services: &Services) -> Result<Vec<SubjectView>> {
    Ok(Grant::all(&services.store)?.iter().map(view).collect())
}

pub async fn remove(services: &Services, name: Subject) -> Result<SubjectView> {
    let removed = services.store.write(move |txn| {
        let grant = Grant::named(txn, &name)?;
        grant.remove(txn).map(|()| view(&grant))
    });
    removed.await
}

/// Newest thread first, since Codex's thread ids begin with their time.
pub fn claims(services: &Services, viewer: Viewer, limit: usize) -> Result<Vec<Claim>> {
    services.store.first(CLAIMS, Keys::all().backwards(), limit, |it| viewer.sees(&it.subject))
}

/// Gives the thread to the subject, at every Codex home where it is claimed.
pub async fn transfer(services: &Services, thread: ThreadId, subject: Subject) -> Result<()> {
    let _writer = services.writers.acquire_soon(&thread).await?;
    let transferred = services.store.write(move |txn| {
        Grant::require(txn, &subject)?;
        let keys = Keys::starting_with(format!("{thread} "));
        let claims = txn.first(CLAIMS, keys, usize::MAX, |_| true)?;
        if claims.is_empty() {
            return Err(Code::ThreadNotFound
                .error("Nobody has claimed that thread. `codexctl threads` lists the claims."));
        }
        for Claim { codex_home, .. } in claims {
            Claimant { subject: subject.clone(), codex_home }.take_over(txn, &thread)?;
        }
        Ok(())
    });
    transferred.await
}

fn view(grant: &Grant) -> SubjectView {
    SubjectView {
        name: grant.name.clone(),
        profile: grant.profile,
        workspaces: grant.workspaces.iter().map(|path| path.to_path_buf()).collect(),
        created_at: grant.created_at,
    }
}
