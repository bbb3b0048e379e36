//! Gathering a round of a review from git and from the round before it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use codexd_proto::ids::{self, Oid};
use codexd_proto::replies::{Code, OmitReason};
use jiff::Timestamp;
use serde_json::json;

use super::brief::{Brief, FileChange, Sources};
use super::parts::{Part, Parts};
use super::paths::Paths;
use super::reviewer::Reviewer;
use super::rounds::{self, Earlier, Round, Since};
use super::selection::{Scope, Selection, Target};
use super::snapshot::SeenFile;
use super::triage::{ATTRIBUTES, Triage};
use super::{Material, Snapshot, prompt};
use crate::calls::Call;
use crate::error::{Raise, Result};
use crate::git::Repository;
use crate::git::changes::{Changes, Reader};
use crate::git::revisions::Revisions;
use crate::jobs::record::Job;
use crate::real_path::RealPath;
use crate::{blocking, text};

/// A review that is ready to be offered.
pub struct Gathered {
    pub material: Material,
    pub snapshot: Snapshot,
    /// One for each part. None if there is nothing to ask the model.
    pub prompts: Vec<String>,
    /// `None` for Codex's default.
    pub model: Option<String>,
}

struct Gathering<'a> {
    call: &'a Call,
    job: &'a Job,
    selection: &'a Selection,
    repository: Repository,
    /// A first round goes on from an empty one.
    earlier: Earlier,
    /// The digest of the developer instructions, if no round has had them. The model then sees all of
    /// the changes again.
    new_instructions: Option<String>,
    warnings: Vec<String>,
}

pub async fn gather(call: &Call, job: &Job, selection: &Selection) -> Result<Gathered> {
    job.workspace.require_known()?;
    let remarks = selection.remarks();
    selection.target.scope()?;
    call.services
        .check_prompt(&[remarks.focus, remarks.context].map(Option::unwrap_or_default).concat())?;
    let repository =
        Repository::open_for_work(&call.caller.environment, &job.workspace.path).await?;
    let repository = repository.with_index(call.caller.git_index.as_deref());
    let (earlier, warnings) = match rounds::since(call, selection, &repository)? {
        Since::Found(earlier) => (*earlier, Vec::new()),
        Since::Unset | Since::Lost(_) if !selection.dismiss.is_empty() => {
            let message = "dismiss needs since, and an earlier review that is still on record.";
            return Err(Code::InvalidArguments.error(message).detail("field", "dismiss"));
        }
        Since::Unset => (Earlier::default(), Vec::new()),
        Since::Lost(why) => (Earlier::default(), vec![format!("{why}, so this is a full review.")]),
    };
    let instructions = job.options.developer_instructions.as_ref().map(|it| ids::digest([it]));
    let new_instructions =
        instructions.filter(|it| earlier.round.instructions.as_ref() != Some(it));
    Gathering { call, job, selection, repository, earlier, new_instructions, warnings }
        .finish()
        .await
}

impl Gathering<'_> {
    async fn finish(mut self) -> Result<Gathered> {
        let Self { call, job, selection, .. } = self;
        let mut before = self.earlier.standing.clone();
        let mut has_dismissed = false;
        for dismissal in &selection.dismiss {
            has_dismissed |= before.ledger.dismiss(dismissal)?;
        }
        let mut target = selection.target.clone().after(&self.earlier.round.target);
        let revisions = self.revisions(&target).await?;
        let paths = self.locate(&target.paths, &revisions).await?;
        target.paths.iter_mut().for_each(|path| *path = job.workspace.path.join(&path));
        let reader = Reader {
            repository: &self.repository,
            paths: &paths.roots(),
            spelled_out: &paths.steps_of_patterns(),
            with_untracked: target.takes_untracked(),
            scratch: &call.services.home.scratch(),
            sandboxed: || call.services.sandboxed_git(&call.caller.environment, &self.repository),
        };
        let mut changes = reader.changes(&revisions).await?;
        blocking::run(|| paths.narrow(&mut changes, &self.repository.top));
        let files = blocking::run(|| FileChange::all(&changes));
        let digest = ids::digest(
            files.iter().map(|it| it.digest.clone()).chain([json!(changes.omitted).to_string()]),
        );
        let is_unchanged = digest == self.earlier.round.digest
            && self.new_instructions.is_none()
            && before.is_conclusive()
            && !has_dismissed;
        let mut material = Material {
            repository: self.repository.top.clone(),
            revisions,
            parts: Vec::new(),
            omitted: Vec::new(),
            redacted_paths: Vec::new(),
            summary: FileChange::summary(&files),
            warnings: std::mem::take(&mut self.warnings),
            round: None,
        };
        let (mut parts, snapshot, model) = if is_unchanged {
            material.omitted = self.earlier.omitted;
            (Vec::new(), self.earlier.snapshot, None)
        } else {
            let (brief, model) =
                self.brief(&changes, &files, &material.revisions, &paths, has_dismissed).await?;
            if !brief.not_utf8.is_empty() {
                let files = text::some_of(&Vec::from_iter(brief.not_utf8));
                material
                    .warnings
                    .push(format!("Not UTF-8, and sent with some bytes as \\xNN: {files}."));
            }
            material.omitted = brief.omitted;
            material.redacted_paths = brief.redacted_paths.into_iter().collect();
            // A verdict that has no finding goes with the files that it was about.
            if !before.unsettled.is_empty()
                && brief.parts.all.is_empty()
                && before.ledger.open.is_empty()
            {
                (before.judgement, before.unsettled) = Default::default();
            }
            (brief.parts.all, brief.snapshot, model)
        };
        if parts.is_empty() && has_dismissed {
            parts.push(Part::default());
        }
        material.parts = parts.iter().map(|part| part.files.clone()).collect();
        let is_new_round = !parts.is_empty() && before.judgement.is_some();
        let Round { number, commits_after, .. } = self.earlier.round;
        let began_at = if number > 0 { commits_after } else { job.created_at };
        material.round = Some(Round {
            number: number.max(1) + u32::from(is_new_round),
            target,
            fail_on: selection.fail_on,
            before,
            digest,
            head: self.repository.head.clone(),
            branch: self.repository.branch_mark(),
            commits_after: selection.commits_after.into_iter().fold(began_at, Timestamp::min),
            instructions: self.new_instructions.or(self.earlier.round.instructions),
        });
        let prompts = prompt::prompts(&material, &parts, selection.remarks());
        prompts.iter().try_for_each(|prompt| call.services.check_prompt(prompt))?;
        Ok(Gathered { material, snapshot, prompts, model })
    }

    async fn revisions(&mut self, target: &Target) -> Result<Revisions> {
        let repository = &self.repository;
        let is_staged = match target.scope()? {
            Scope::Branch => {
                let (revisions, warning) =
                    Revisions::branch(repository, target.base.as_deref()).await?;
                self.warnings.extend(warning);
                return Ok(revisions);
            }
            Scope::Commit => return self.commits(target.commit.as_deref().unwrap_or("HEAD")).await,
            scope => scope == Scope::Staged,
        };
        Ok(Revisions { base: self.base_of_uncommitted().await?, is_staged, ..Revisions::default() })
    }

    /// A later round on commits also has those that were put on top since, and not just the last.
    async fn commits(&self, revision: &str) -> Result<Revisions> {
        let now = Revisions::commits(&self.repository, revision).await?;
        let earlier = &self.earlier.revisions;
        match earlier.head.as_ref().zip(now.head.as_ref()) {
            Some((then, head))
                if !self.selection.target.names_a_scope()
                    && self.repository.merge_base(then, head).await?.as_ref() == Some(then) =>
            {
                Ok(Revisions { base: earlier.base.clone(), ..now })
            }
            _ => Ok(now),
        }
    }

    /// `HEAD`, or the commit below those of the person's own that no round has settled.
    async fn base_of_uncommitted(&mut self) -> Result<Option<Oid>> {
        let Earlier { round, revisions, .. } = &self.earlier;
        let after = self.selection.commits_after;
        // A review that began within a gate's conversation has not seen its earlier commits.
        let goes_on = round.number > 0 && after.is_none_or(|after| round.commits_after <= after);
        let own = match (goes_on, after) {
            (false, None) => return Ok(self.repository.head.clone()),
            (false, Some(_)) => self.repository.own_commits(None, after).await?,
            (true, _) if round.head == self.repository.head && revisions.head.is_none() => {
                return Ok(revisions.base.clone());
            }
            (true, _) => self.repository.own_commits(self.earlier.settled_commit(), after).await?,
        };
        let warning = "Some of your new commits lie below somebody else's, and were not reviewed.";
        self.warnings.extend(own.has_more_below.then(|| warning.to_owned()));
        Ok(own.start)
    }

    async fn locate(&self, named: &[PathBuf], revisions: &Revisions) -> Result<Paths> {
        let Self { call, job, repository, .. } = self;
        // A subject that is kept to a part of the repository gets that part reviewed.
        let is_confined =
            call.granted(RealPath::resolve(&repository.top, "The repository")?).is_err();
        let whole = is_confined.then(|| PathBuf::from("."));
        let named = if named.is_empty() { whole.as_slice() } else { named };
        let paths = Paths::locate(call, repository, &job.workspace.path, named)?;
        let mut seen = revisions.seen_among(repository, &paths.roots()).await?;
        // A new file that the last round saw may have been deleted since.
        seen.extend(self.earlier.snapshot.files.keys().map(|path| Path::new(".").join(path)));
        paths.require_seen(&seen).map(|()| paths)
    }

    /// The diff to send, and the model to send it to.
    async fn brief(
        &self,
        changes: &Changes,
        files: &[FileChange<'_>],
        revisions: &Revisions,
        paths: &Paths,
        has_dismissed: bool,
    ) -> Result<(Brief, Option<String>)> {
        let Self { call, job, selection, repository, earlier, .. } = self;
        let names = files.iter().flat_map(|file| file.section.paths());
        let names = Vec::from_iter(names.chain(changes.omitted.iter().map(|file| &file.path)));
        let withdrawn = self.withdrawn(&names, revisions, paths).await?;
        let seen = match self.new_instructions {
            Some(_) => &Snapshot::default(),
            None => &earlier.snapshot,
        };
        let old = Vec::from_iter(files.iter().filter_map(|file| file.needs_old(seen)));
        let scratch = call.services.home.scratch();
        let may_ask = has_dismissed || !files.is_empty() || !withdrawn.is_empty();
        let reviewer = async {
            Ok(if may_ask {
                Reviewer::of(call, &job.options, &job.workspace.path).await
            } else {
                Reviewer::default()
            })
        };
        let (attributes, blobs, reviewer) = tokio::try_join!(
            repository.attributes(revisions.base.as_ref(), &ATTRIBUTES, &names, &scratch),
            repository.blobs(&old),
            reviewer,
        )?;
        let settings = &call.services.settings;
        let size = reviewer.part_bytes(
            settings.review_part_bytes.get(),
            selection.remarks().context.map_or(0, str::len),
        );
        let parts = Parts::new(size, settings.max_review_parts.get());
        let sources = Sources { triage: Triage { attributes }, earlier: seen, blobs };
        let brief = blocking::run(|| {
            Brief::new(files, &withdrawn, changes.omitted.clone(), parts, &sources)
        });
        Ok((brief, reviewer.model))
    }

    /// The files that the last round saw changed, and that are now neither changed nor committed so.
    async fn withdrawn(
        &self,
        changed: &[&String],
        revisions: &Revisions,
        paths: &Paths,
    ) -> Result<Vec<&String>> {
        let changed = HashSet::<_>::from_iter(changed.iter().copied());
        let gone = self
            .earlier
            .snapshot
            .files
            .iter()
            .filter(|(path, _)| !changed.contains(path) && paths.cover(path));
        let gone =
            Vec::from_iter(gone.filter_map(|(path, versions)| Some((path, versions.first()?))));
        let committed = match &revisions.base {
            Some(base) => {
                self.repository
                    .blobs_at(base, &Vec::from_iter(gone.iter().map(|(path, _)| path.into())))
                    .await?
            }
            None => Default::default(),
        };
        let is_withdrawn = |(path, seen): &(&String, &SeenFile)| match (&seen.old, &seen.new) {
            _ if seen.gap == Some(OmitReason::LockFile) => false,
            // Only its name or its mode was changed.
            (None, None) => !committed.contains_key(*path),
            (_, new) => committed.get(*path) != new.as_ref(),
        };
        Ok(gone.into_iter().filter(is_withdrawn).map(|(path, _)| path).collect())
    }
}
