//! Delegates: Codex works in a copy of the user's tree, and the job's result is a patch.

pub mod apply;
mod branch;
pub mod brief;
mod diff;
pub mod lineage;
mod product;
pub mod take;
pub mod terminal;
pub mod terms;
pub mod tidy;

use std::path::{Path, PathBuf};

use codexd_proto::Home;
use codexd_proto::ids::{Oid, WorkId};
use codexd_proto::replies::Code;
use serde::{Deserialize, Serialize};

pub use self::brief::Contents;
pub use self::diff::shown_patch;
use self::lineage::Lineage;
pub use self::product::{Candidate, Product};
pub use self::terms::Terms;
use self::tidy::Thoroughness;
use super::Offer;
use super::outcome::Outcome;
use super::record::{JOBS, Job};
use crate::calls::Call;
use crate::confinement::Site;
use crate::disk::{self, packages};
use crate::environment::Environment;
use crate::error::{Context, Raise, Result};
use crate::git::merge::{OnConflict, Patch};
use crate::git::slot::Slot;
use crate::git::{Git, Repository, Shadow};
use crate::services::Services;
use crate::settings::Settings;
use crate::store::{Bytes, Read, Table, Txn};
use crate::{text, time};

/// Each delegate's patch, keyed by the id of its job and deleted with that job.
pub const PATCHES: Table<Bytes> = Table::new("patches");

const OVERTAKEN: &str = "An earlier job's patch was applied after this diff was made. Applying \
this job now leads from that patch to this one, and takes back whatever of it this diff lacks.";

/// What a delegate and its follow-ups have in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delegation {
    /// The id of the first job.
    id: WorkId,
    shadow: PathBuf,
    pub slot: Slot,
    /// Where in the tree Codex starts.
    subdirectory: PathBuf,
    /// The user's tree when the task was given, and their commit.
    base: Oid,
    head: Option<Oid>,
    /// The main working tree, if the user's is linked to it.
    #[serde(default)]
    main_tree: Option<PathBuf>,
    /// Something may lead from the copy back into the user's tree, which is therefore hidden.
    #[serde(default)]
    may_lead_back: bool,
    /// The start of the task.
    #[serde(default)]
    title: String,
    #[serde(default)]
    pub terms: Option<Terms>,
    /// Which of several attempts this is, from 0.
    #[serde(default)]
    pub attempt: usize,
    /// On the settings that could not be used.
    #[serde(default)]
    warnings: Vec<String>,
    /// The first of the ignored files that the copy lacks.
    #[serde(default)]
    left_out: String,
    #[serde(default)]
    rebased: Option<Rebased>,
}

/// Where a delegation comes from that goes on with an earlier one's work.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Rebased {
    job: WorkId,
    /// The base with that work merged in.
    tree: Oid,
    /// The files whose changes could not be merged in.
    unmerged: Vec<PathBuf>,
}

/// A job's patch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The index of the job's tree in the lineage.
    step: usize,
    /// The patch changes something, and has not been applied.
    pub is_outstanding: bool,
    #[serde(default)]
    pub is_applied: bool,
    /// The patch adds conflict markers that a rebase has left.
    #[serde(default)]
    has_markers: bool,
}

impl Delegation {
    /// Takes the snapshot that the job will start from.
    pub async fn begin(
        call: &Call,
        job: &Job,
        terms: Option<Terms>,
        repository: &Repository,
    ) -> Result<(Self, Contents, Shadow)> {
        let services = &call.services;
        let take = async || {
            let shadow = services.shadows.of(call.subject(), repository).await?;
            shadow.snapshot(repository, services.shadows.room()).await.map(|taken| (shadow, taken))
        };
        let take = async {
            match take().await {
                Err(error) if error.code == Code::DiskFull => {
                    tidy::run(services, Thoroughness::Copies).await?;
                    take().await
                }
                taken => taken,
            }
        };
        let ((shadow, snapshot), dependencies) =
            tokio::try_join!(take, repository.dependencies(&services.settings))?;
        let left_out = text::some_of(&dependencies.left_out);
        let contents = Contents::new(
            dependencies,
            snapshot.omitted,
            services.settings.hosts(&repository.tops()),
        );
        let delegation = Self {
            id: job.id.clone(),
            shadow: shadow.directory.clone(),
            slot: Slot::new(
                &shadow,
                job.id.as_ref(),
                repository.top.clone(),
                contents.dependencies.clone(),
            ),
            subdirectory: job
                .workspace
                .path
                .strip_prefix(&repository.top)
                .unwrap_or(Path::new(""))
                .to_owned(),
            base: snapshot.tree,
            head: repository.head.clone(),
            main_tree: repository.tops().get(1).map(PathBuf::from),
            // Hiding costs Codex a quarter of a second for each job.
            may_lead_back: !contents.dependencies.is_empty()
                || snapshot.files.iter().any(|path| packages::is_manifest(path)),
            title: job.preview.clone(),
            terms,
            attempt: 0,
            warnings: contents.warnings.clone(),
            left_out,
            rebased: None,
        };
        Ok((delegation, contents, shadow))
    }

    /// The same task from the same snapshot, in a copy of its own.
    pub fn for_attempt(&self, attempt: usize, id: &WorkId, shadow: &Shadow) -> Self {
        let slot = Slot::new(
            shadow,
            id.as_ref(),
            self.slot.source.clone(),
            self.slot.dependencies.clone(),
        );
        Self { id: id.clone(), slot, attempt, ..self.clone() }
    }

    /// Gives a follow-up of `earlier` a delegation of its own, from the user's present tree with
    /// the work so far merged in.
    pub async fn rebase(
        &self,
        call: &Call,
        earlier: &WorkId,
        job: Job,
        message: &str,
    ) -> Result<Offer> {
        let environment = &call.caller.environment;
        let repository = self.open_source(environment).await?;
        let (new, _, shadow) = Self::begin(call, &job, self.terms.clone(), &repository).await?;
        let lineage = Lineage::load(&call.services.store, &self.id)?;
        let work =
            Patch::between(shadow.clone(), lineage.start_of(lineage.trees.len()), lineage.latest())
                .await?;
        let grafted = work.graft(&new.base, OnConflict::Markers).await?;
        let prompt = brief::after_rebase(&grafted, message);
        let rebased =
            Some(Rebased { job: earlier.clone(), tree: grafted.tree, unmerged: grafted.conflicts });
        let delegation = Some(Self { title: self.title.clone(), rebased, ..new });
        Ok(Offer::delegate(Job { delegation, ..job }, prompt, shadow, 1))
    }

    /// For a check of that tree. The user's tree is hidden in any case.
    pub async fn site_of_check(
        &self,
        services: &Services,
        environment: &Environment,
        tree: &Oid,
    ) -> Result<Site> {
        let changed = self.shadow(services, environment).await?.differing(&self.base, tree).await?;
        Ok(Site { hides_originals: true, changed, ..self.site() })
    }

    pub fn site(&self) -> Site {
        let tops: Vec<_> =
            [&self.slot.source].into_iter().chain(&self.main_tree).cloned().collect();
        Site {
            tree: self.slot.tree(),
            scratch: self.slot.scratch(),
            originals: tops.clone(),
            tops,
            hides_originals: self.may_lead_back,
            changed: Vec::new(),
        }
    }

    /// Where Codex starts, from the top of the tree.
    pub fn subdirectory(&self) -> &Path {
        &self.subdirectory
    }

    /// For a check that fails on the untouched tree too, which may be the copy's fault.
    pub fn advice(&self) -> Option<String> {
        (!self.left_out.is_empty()).then(|| {
            format!("If the check passes in your own tree, it may need ignored files that the copy lacks: {}. Name those in .worktreeinclude.", self.left_out)
        })
    }

    pub fn base(&self) -> &Oid {
        &self.base
    }

    /// Fills the copy with the base, or with what the last job has made of it. Returns words on
    /// what the copy lacks.
    pub async fn prepare(
        &self,
        services: &Services,
        environment: &Environment,
    ) -> Result<Vec<String>> {
        let shadow = self.shadow(services, environment).await?;
        let source = Git::new(environment, &self.slot.source)?;
        let lineage = Lineage::load(&services.store, &self.id)?;
        let fill = |parent| self.slot.fill(&shadow, &source, lineage.latest(), &self.base, parent);
        let gaps = match fill(self.head.as_ref()).await {
            Err(error) if error.code != Code::DiskFull => {
                self.restore_objects(&shadow, environment).await?;
                fill(None).await
            }
            filled => filled,
        };
        Ok([self.warnings.clone(), gaps?].concat())
    }

    /// Leaves the copy with just that tree and fresh dependencies.
    pub async fn reset(
        &self,
        services: &Services,
        environment: &Environment,
        tree: &Oid,
    ) -> Result<()> {
        self.slot.reset(&self.shadow(services, environment).await?, tree, &self.base).await
    }

    /// The files that have changed in the copy since it was reset.
    pub async fn altered(
        &self,
        services: &Services,
        environment: &Environment,
    ) -> Result<Vec<PathBuf>> {
        self.slot.altered(&self.shadow(services, environment).await?).await
    }

    /// Keeps the objects of a tree that is to be checked, until the job has ended.
    pub fn keep_candidate(&self, txn: &Txn, settings: &Settings, tree: &Oid) -> Result<()> {
        let mut lineage = Lineage::load(txn, &self.id)?;
        lineage.candidate = Some(tree.clone());
        lineage.save(txn, settings, &self.id)
    }

    async fn open_source(&self, environment: &Environment) -> Result<Repository> {
        let top = &self.slot.source;
        let repository = Repository::open(environment, top).await?;
        if repository.top != *top {
            return Err(Code::NotAGitRepo
                .error(format_args!("{} is no longer the top of a repository.", top.display())));
        }
        Ok(repository)
    }

    pub fn cwd(&self) -> PathBuf {
        self.slot.enter(&self.subdirectory)
    }

    /// Gives up the worktree. It is kept for reuse only if `is_clean`: no process of the job is
    /// left.
    pub async fn release(
        &self,
        services: &Services,
        environment: &Environment,
        is_clean: bool,
    ) -> Result<()> {
        let shadow = self.shadow(services, environment).await?;
        if is_clean { self.slot.free(&shadow).await } else { self.slot.discard(&shadow).await }
    }

    pub fn add_job(&self, txn: &Txn, settings: &Settings, job: &WorkId) -> Result<()> {
        let mut lineage = if *job == self.id {
            let mut lineage = Lineage::new(self.shadow.clone(), self.base.clone());
            lineage.trees.extend(self.rebased.as_ref().map(|rebased| rebased.tree.clone()));
            lineage
        } else {
            Lineage::load(txn, &self.id)?
        };
        lineage.add_job(job);
        lineage.save(txn, settings, &self.id)
    }

    pub fn remove_job(&self, txn: &Txn, job: &WorkId) -> Result<()> {
        Lineage::load(txn, &self.id).map_or(Ok(()), |it| it.remove_job(txn, &self.id, job))
    }

    pub fn record_work(
        &self,
        txn: &Txn,
        settings: &Settings,
        job: &WorkId,
        work: &Product,
    ) -> Result<Delivery> {
        txn.put_bytes(PATCHES, job, &work.patch)?;
        let mut lineage = Lineage::load(txn, &self.id)?;
        let step = lineage.trees.len();
        lineage.trees.push(work.candidate.tree.clone());
        lineage.candidate = None;
        lineage.save(txn, settings, &self.id)?;
        let has_markers = !diff::with_markers(&work.patch).is_empty();
        Ok(Delivery {
            step,
            is_outstanding: !work.patch.is_empty(),
            is_applied: false,
            has_markers,
        })
    }

    /// `part` is the tree that the user has taken, if that is not all of the job's patch.
    fn record_applied(
        &self,
        txn: &Txn,
        settings: &Settings,
        delivery: Delivery,
        part: Option<&Oid>,
    ) -> Result<()> {
        // Without a lineage no later patch can follow this one.
        let Ok(mut lineage) = Lineage::load(txn, &self.id) else { return Ok(()) };
        let before =
            Vec::from_iter((0..lineage.trees.len()).map(|step| lineage.start_of(step).clone()));
        lineage.mark_applied(delivery.step, part);
        for id in lineage.jobs() {
            let other = txn.get(JOBS, id).ok().flatten().and_then(|job| job.delivery);
            let Some(other @ Delivery { step, .. }) = other else { continue };
            let start = lineage.start_of(step);
            if before.get(step).is_some_and(|before| before != start) {
                let _ = Outcome::amend(txn, id, |meta| meta.diff_note = Some(OVERTAKEN.to_owned()));
                let is_outstanding = *start != lineage.trees[step];
                Job::update(txn, id, |job| {
                    job.delivery = Some(Delivery { is_outstanding, ..other })
                })?;
            }
        }
        lineage.save(txn, settings, &self.id)
    }

    /// Notes that a job's whole patch was taken, and with it the work of the jobs before it.
    fn record_taken(
        &self,
        txn: &Txn,
        settings: &Settings,
        job: &WorkId,
        step: usize,
    ) -> Result<()> {
        let mut taken = vec![job.clone()];
        for id in Lineage::load(txn, &self.id).iter().flat_map(Lineage::jobs) {
            let delivery = txn.get(JOBS, id).ok().flatten().and_then(|job| job.delivery);
            taken.extend(
                delivery.filter(|it| it.step < step && it.is_outstanding).map(|_| id.clone()),
            );
        }
        taken.extend(
            self.rebased
                .iter()
                .filter(|it| it.unmerged.is_empty())
                .map(|rebased| rebased.job.clone()),
        );
        for id in taken {
            Job::update(txn, &id, |job| {
                if let Some(delivery) = &mut job.delivery {
                    delivery.is_applied |= delivery.is_outstanding;
                    delivery.is_outstanding = false;
                }
                job.expires_at = Some(time::now() + settings.keep_jobs);
            })?;
        }
        Ok(())
    }

    /// The user's repository may have lost objects that the shadow borrowed from it. A fresh
    /// snapshot of the user's files can bring them back.
    async fn restore_objects(&self, shadow: &Shadow, environment: &Environment) -> Result<()> {
        shadow
            .snapshot_afresh(&Repository::open(environment, &self.slot.source).await?)
            .await
            .map(drop)
    }

    async fn shadow(&self, services: &Services, environment: &Environment) -> Result<Shadow> {
        services.shadows.at(&self.shadow, environment).await
    }
}

/// Writes each stored patch whose job is lost to a file, since no call could reach it.
pub fn keep_orphaned_patches(home: &Home, store: &impl Read) -> Result<Vec<PathBuf>> {
    let mut orphans = Vec::new();
    store.walk_bytes(PATCHES, |job, patch| {
        if !patch.is_empty() && !matches!(store.get(JOBS, job), Ok(Some(_))) {
            let file = home.kept().join(format!("{job}.patch"));
            orphans.push(disk::put(&file, Some(patch)).context(file.display()).map(|()| file));
        }
    })?;
    orphans.into_iter().collect()
}
