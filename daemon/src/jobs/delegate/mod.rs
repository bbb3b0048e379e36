//! Delegates: Codex works in a copy of the user's tree, and the job's result is a patch.

pub mod apply;
mod diff;
pub mod lineage;
pub mod take;
pub mod tidy;

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use codexd_proto::Home;
use codexd_proto::ids::{Oid, Subject, WorkId};
use codexd_proto::replies::{Code, Omitted};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::diff::shown_patch;
use self::lineage::Lineage;
use self::tidy::Thoroughness;
use super::answer::{self, frame};
use super::outcome::Outcome;
use super::record::{JOBS, Job};
use crate::environment::Environment;
use crate::error::{Context, Error, Raise, Result};
use crate::git::merge::Patch;
use crate::git::slot::{self, Slot};
use crate::git::{Repository, Shadow};
use crate::policy::seal::Writable;
use crate::services::Services;
use crate::settings::Settings;
use crate::store::{Bytes, Read, Table, Txn};
use crate::{disk, text};

/// Each delegate's patch, keyed by the id of its job and deleted with that job.
pub const PATCHES: Table<Bytes> = Table::new("patches");

const TASK: &str = "\
Another coding agent or its user has given you the task below. You work in a private copy of their \
working tree, with their uncommitted changes in it. What you leave changed there reaches them as a \
patch, without any file that git ignores. Do not commit, stage or stash: git's own files are \
read-only, and `git status` shows your changes. You can write only in this copy and in $TMPDIR, \
and there is no network. Submodules are missing and Git LFS does not work. Follow the project's \
AGENTS.md files, and read them if you were not given them. Nobody can answer questions \
while you work, so state your assumptions and go on. Run the tests that bear on your change if you \
can. In `summary`, say what you did, and what you did not do or could not check. Leave any list \
empty that you have nothing for.";

const AFTER_APPLIED: &str =
    "The earlier job's patch was applied, so this one has only what has changed since then.";
const UNDOES_UNAPPLIED: &str = "This follow-up undoes the earlier job's patch, which was not \
applied. If you apply that one after all, apply this one too.";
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
}

/// A job's patch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The index of the job's tree in the lineage.
    step: usize,
    /// The patch changes something, and has not been applied.
    pub is_outstanding: bool,
}

/// What a job has made.
pub struct Product {
    tree: Oid,
    /// The change from the last tree that the user has applied, or else from the base.
    patch: Vec<u8>,
    /// How the patch stands to those of the earlier jobs, where it could mislead by itself.
    note: Option<&'static str>,
    /// The patch's files that a git filter encrypts or replaces.
    filtered: HashSet<String>,
    /// Keeps `tree` from being pruned until the lineage records it.
    _shadow: Shadow,
}

/// What a worktree has beside the user's files, and what it lacks.
#[derive(Serialize, JsonSchema)]
pub struct Contents {
    dependencies: Vec<PathBuf>,
    omitted: Vec<Omitted>,
}

impl Contents {
    pub fn new<'a>(
        settings: &Settings,
        top: &Path,
        files: impl Iterator<Item = &'a PathBuf> + Clone,
        omitted: Vec<Omitted>,
    ) -> Self {
        let is_ignored_directory = |path: &&PathBuf| {
            path.components().all(|step| matches!(step, Component::Normal(_)))
                && slot::is_copyable(top, path)
                && !files.clone().any(|file| file.starts_with(path))
        };
        let dependencies = settings.dependencies_of(top).filter(is_ignored_directory);
        Self {
            dependencies: dependencies.map(|path| path.components().collect()).collect(),
            omitted,
        }
    }

    pub fn prompt(&self, task: &str) -> String {
        let lacks = match &self.dependencies[..] {
            [] => "Files that git ignores are missing too, installed dependencies among them."
                .to_owned(),
            copied => format!(
                "Of the files that git ignores, only these directories were copied: {copied:?}."
            ),
        };
        let omitted: Vec<_> = self.omitted.iter().map(|omitted| &omitted.path).collect();
        let omitted =
            (!omitted.is_empty()).then(|| frame("missing-paths", &text::some_of(&omitted)));
        format!(
            "{TASK} {}\n\n{lacks}\n\n{}The task:\n{task}",
            answer::form(""),
            omitted.unwrap_or_default()
        )
    }
}

impl Delegation {
    /// Takes the snapshot that the job will start from.
    pub async fn begin(
        services: &Services,
        id: WorkId,
        subject: &Subject,
        repository: &Repository,
        workspace: &Path,
    ) -> Result<(Self, Contents, Shadow)> {
        let take = async || {
            let shadow = services.shadows.of(subject, repository).await?;
            shadow.snapshot(repository, services.shadows.room()).await.map(|taken| (shadow, taken))
        };
        let (shadow, snapshot) = match take().await {
            Err(error) if error.code == Code::DiskFull => {
                tidy::run(services, Thoroughness::Copies).await?;
                take().await
            }
            taken => taken,
        }?;
        let contents = Contents::new(
            &services.settings,
            &repository.top,
            snapshot.files.iter(),
            snapshot.omitted,
        );
        let delegation = Self {
            slot: Slot::new(
                &shadow,
                id.as_ref(),
                repository.top.clone(),
                contents.dependencies.clone(),
            ),
            id,
            shadow: shadow.directory.clone(),
            subdirectory: workspace
                .strip_prefix(&repository.top)
                .unwrap_or(Path::new(""))
                .to_owned(),
            base: snapshot.tree,
            head: repository.head.clone(),
        };
        Ok((delegation, contents, shadow))
    }

    pub fn writable(&self) -> Writable {
        Writable {
            tree: self.slot.tree(),
            scratch: self.slot.scratch(),
            source: self.slot.source.clone(),
        }
    }

    pub fn cwd(&self) -> PathBuf {
        self.slot.enter(&self.subdirectory)
    }

    /// Fills the worktree with the base, or with what the last job has made of it.
    pub async fn prepare(&self, services: &Services, environment: &Environment) -> Result<()> {
        let shadow = self.shadow(services, environment).await?;
        let lineage = Lineage::load(&services.store, &self.id)?;
        let fill = |parent| self.slot.fill(&shadow, lineage.latest(), &self.base, parent);
        if fill(self.head.as_ref()).await.is_ok() {
            return Ok(());
        }
        self.restore_objects(&shadow, environment).await?;
        fill(None).await
    }

    /// The work so far, and words on what its patch leaves out. If no patch can be made, the
    /// worktree itself is kept, and the error says where.
    pub async fn collect(
        &self,
        services: &Services,
        job: &WorkId,
        environment: &Environment,
    ) -> Result<(Product, Vec<String>)> {
        let collect = async {
            let shadow = self.shadow(services, environment).await?;
            let lineage = Lineage::load(&services.store, &self.id)?;
            let start = lineage.start_of(lineage.trees.len());
            let attempt = async || {
                let found = self.slot.collect(&shadow).await?;
                shadow.patch(&lineage.trees[start], &found.tree).await.map(|patch| (found, patch))
            };
            let (found, patch) = match attempt().await {
                Err(_) if self.restore_objects(&shadow, environment).await.is_ok() => {
                    attempt().await
                }
                made => made,
            }?;
            let ignored =
                found.ignored.iter().map(|path| path.to_string_lossy().into_owned()).collect();
            let lists: [(_, Vec<_>); 2] = [
                ("what git ignores", ignored),
                (
                    "what git can't read",
                    found.omitted.into_iter().map(|omitted| omitted.path).collect(),
                ),
            ];
            let lists = lists.into_iter().filter(|(_, paths)| !paths.is_empty());
            let warnings = lists.map(|(what, paths)| {
                format!("The patch leaves out {what}: {}.", text::some_of(&paths))
            });
            let note = match (patch.is_empty(), start) {
                (true, _) if found.tree != *lineage.latest() => Some(UNDOES_UNAPPLIED),
                (false, 1..) => Some(AFTER_APPLIED),
                _ => None,
            };
            let filtered = async {
                let source = Repository::open(environment, &self.slot.source).await?;
                source.filtered_in(&[&patch], || services.sandboxed_git(environment, &source)).await
            };
            let filtered = filtered.await.unwrap_or_default();
            Ok((
                Product { tree: found.tree, patch, note, filtered, _shadow: shadow },
                warnings.collect(),
            ))
        };
        collect.await.map_err(|error: Error| {
            let place = services.home.kept().join(job.as_ref());
            let _ = self.slot.set_aside(&place);
            let kept = if place.exists() {
                format!(" Codex's files are kept in {}.", place.display())
            } else {
                String::new()
            };
            Code::WorktreeError.error(format_args!("No patch could be made: {error}{kept}"))
        })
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

    /// What applying a job's patch is to change.
    pub async fn patch(
        &self,
        services: &Services,
        environment: &Environment,
        delivery: Delivery,
    ) -> Result<Patch> {
        let shadow = self.shadow(services, environment).await?;
        let lineage = Lineage::load(&services.store, &self.id)?;
        let result = lineage.trees.get(delivery.step);
        let result = result.ok_or_else(|| Error::internal("The job's tree is not on record."))?;
        Patch::between(shadow, &lineage.trees[lineage.start_of(delivery.step)], result).await
    }

    pub fn add_job(&self, txn: &Txn, settings: &Settings, job: &WorkId) -> Result<()> {
        let mut lineage = if *job == self.id {
            Lineage::new(self.shadow.clone(), self.base.clone())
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
        lineage.trees.push(work.tree.clone());
        lineage.save(txn, settings, &self.id)?;
        Ok(Delivery { step, is_outstanding: !work.patch.is_empty() })
    }

    fn record_applied(&self, txn: &Txn, settings: &Settings, delivery: Delivery) -> Result<()> {
        // Without a lineage no later patch can follow this one.
        let Ok(mut lineage) = Lineage::load(txn, &self.id) else { return Ok(()) };
        let before = Vec::from_iter((0..lineage.trees.len()).map(|step| lineage.start_of(step)));
        lineage.mark_applied(delivery.step);
        for id in lineage.jobs() {
            let later = txn.get(JOBS, id).ok().flatten().and_then(|job| job.delivery);
            let Some(Delivery { step, .. }) = later else { continue };
            let start = lineage.start_of(step);
            if before.get(step).is_some_and(|before| *before != start) {
                let _ = Outcome::amend(txn, id, |meta| meta.diff_note = Some(OVERTAKEN.to_owned()));
                let is_outstanding = lineage.trees[start] != lineage.trees[step];
                Job::update(txn, id, |job| job.delivery = Some(Delivery { step, is_outstanding }))?;
            }
        }
        lineage.save(txn, settings, &self.id)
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
