//! Bringing the changes between two snapshots into the user's working tree.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::command::{path, records, split_once};
use super::files::{self, Found};
use super::shadow::Draft;
use super::{Oid, Repository, Shadow};
use crate::error::{Code, Context, Error, Result};

#[derive(Clone, PartialEq)]
struct Entry {
    mode: String,
    oid: Oid,
}

/// A file, or its absence.
type Version = Option<Entry>;
type Versions = BTreeMap<PathBuf, Version>;

/// What is to become of each file.
pub struct Patch {
    shadow: Shadow,
    changes: BTreeMap<PathBuf, Change>,
}

struct Change {
    base: Version,
    /// What the user's tree has had of these changes already.
    applied: Version,
    result: Version,
}

/// A patch that has been merged with the user's tree, and is not written yet.
pub struct Merged {
    shadow: Shadow,
    top: PathBuf,
    before: Versions,
    after: Versions,
}

impl Patch {
    /// From `base` to `result`, for a tree that has been brought as far as `applied` before.
    pub async fn between(shadow: Shadow, base: &Oid, applied: &Oid, result: &Oid) -> Result<Self> {
        let (whole, rest) =
            tokio::try_join!(compare(&shadow, base, result), compare(&shadow, applied, result))?;
        let change = |(path, (_, result)): (&PathBuf, &(Version, Version))| {
            let old = |all: &BTreeMap<PathBuf, (Version, Version)>| {
                all.get(path).map_or(result, |(old, _)| old).clone()
            };
            (
                path.clone(),
                Change { base: old(&whole), applied: old(&rest), result: result.clone() },
            )
        };
        Ok(Self { changes: whole.iter().chain(&rest).map(change).collect(), shadow })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.keys()
    }

    /// Changes nothing of the user's. A conflict names every file that has one.
    pub async fn merge(self, repository: &Repository) -> Result<Merged> {
        let (top, listing) = (&repository.top, repository.list(&[]).await?);
        let (draft, now) = observe(&self.shadow, top, self.paths().cloned().collect()).await?;
        let (mut before, mut after, mut conflicts) = (Versions::new(), Versions::new(), Vec::new());
        for (path, Change { base, applied, result }) in self.changes {
            let ours = &now[&path];
            // What was applied before comes again if the user has undone it, and stays as they
            // have it if they have changed it.
            let caught_up =
                merge(&draft, &base, ours, &applied).await?.unwrap_or_else(|| ours.clone());
            match merge(&draft, &applied, &caught_up, &result).await? {
                None => conflicts.push(path),
                Some(merged) if merged == *ours => {}
                Some(merged) => {
                    before.insert(path.clone(), ours.clone());
                    after.insert(path, merged);
                }
            }
        }
        let merged = Merged { shadow: self.shadow, top: top.to_owned(), before, after };
        conflicts.extend(tokio::task::block_in_place(|| merged.blocked()));
        let is_elsewhere = |path: &&PathBuf| {
            path.ancestors()
                .skip(1)
                .any(|step| listing.submodules.iter().any(|(inner, _)| inner == step))
        };
        conflicts.extend(merged.paths().filter(is_elsewhere).cloned());
        conflicts
            .extend(listing.absent(top).filter(|path| merged.after.contains_key(*path)).cloned());
        if conflicts.is_empty() { Ok(merged) } else { Err(conflict(conflicts)) }
    }
}

impl Merged {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.after.keys()
    }

    /// All of it, or none.
    pub async fn write(&self) -> Result<()> {
        let look = || observe(&self.shadow, &self.top, self.paths().cloned().collect());
        let (draft, now) = look().await?;
        let edited: Vec<_> =
            self.paths().filter(|path| now[*path] != self.before[*path]).cloned().collect();
        if !edited.is_empty() {
            return Err(conflict(edited));
        }
        let modes = self.modes();
        let (old, both, new) = tokio::try_join!(
            draft.tree(),
            self.tree(self.before.iter().chain(&self.after)),
            self.tree(self.after.iter())
        )?;
        // Deletions come last, so that a directory whose only file is renamed stays the same one.
        let step = |from, to| draft.git.command("read-tree -m -u").args([from, to]).attempt();
        let mut written = step(&old, &both).await?;
        // Git looks at every file before it writes any.
        if let Err(why) = &written
            && ["not uptodate", "would be overwritten", "would lose"]
                .iter()
                .any(|refusal| why.contains(refusal))
        {
            return Err(Code::PatchConflict.error(format_args!("Nothing was changed: {why}")));
        }
        if written.is_ok() && both != new {
            written = step(&both, &new).await?;
        }
        // It only warns of a file that it can't delete.
        let (draft, now) = look().await?;
        let outcome = match written {
            Ok(_) if now == self.after => Ok(()),
            written => {
                let why = written.err().unwrap_or_else(|| "a file could not be changed".to_owned());
                let state = match draft.git.command("read-tree --reset -u").arg(&old).run().await {
                    Ok(_) => "Nothing was changed.".to_owned(),
                    Err(error) => format!(
                        "Undoing it failed too ({error}). Mend the cause, and apply it again."
                    ),
                };
                Err(Code::WorktreeError
                    .error(format_args!("The patch was not applied: {why}. {state}")))
            }
        };
        // Git makes each file anew, and knows only whether it can be run.
        for (path, old) in modes {
            let Some(new) = self.mode_of(path) else { continue };
            let run = if (old ^ new) & 0o100 == 0 { old } else { new & old >> 2 } & 0o111;
            fs::set_permissions(self.top.join(path), Permissions::from_mode(old & 0o666 | run))
                .context(path.display())?;
        }
        outcome
    }

    fn mode_of(&self, path: &Path) -> Option<u32> {
        let file = fs::metadata(self.top.join(path)).ok();
        Some(file.filter(|_| files::look(&self.top, path) == Found::File)?.permissions().mode())
    }

    /// Of the files as they are now, by their paths to come.
    fn modes(&self) -> Vec<(&PathBuf, u32)> {
        let deleted = self.paths().filter(|path| self.after[*path].is_none());
        let deleted: HashMap<_, _> =
            deleted.filter_map(|path| Some((&self.before[path].as_ref()?.oid, path))).collect();
        let renamed = |path: &PathBuf| self.mode_of(deleted.get(&self.after[path].as_ref()?.oid)?);
        self.paths()
            .filter_map(|path| Some((path, self.mode_of(path).or_else(|| renamed(path))?)))
            .collect()
    }

    /// A later entry replaces any that it clashes with.
    async fn tree<'a>(
        &self,
        versions: impl Iterator<Item = (&'a PathBuf, &'a Version)>,
    ) -> Result<Oid> {
        let entry = |(path, version): (&PathBuf, &Version)| {
            let Entry { mode, oid } = version.as_ref()?;
            Some(OsString::from_iter([format!("{mode} {oid}\t").as_ref(), path.as_os_str()]))
        };
        let (draft, entries) =
            (self.shadow.draft(&self.top, None)?, versions.filter_map(entry).collect::<Vec<_>>());
        draft.git.command("update-index -z --index-info").records(entries).run().await?;
        draft.tree().await
    }

    /// New files that something of the user's is in the way of, even something ignored.
    fn blocked(&self) -> Vec<PathBuf> {
        let goes = |path: &Path| self.after.get(path) == Some(&None);
        let is_blocked = |path: &&PathBuf| match files::look(&self.top, path) {
            Found::File | Found::Link => false,
            Found::Absent => files::obstacle(&self.top, path).is_some_and(|other| !goes(other)),
            Found::Directory => WalkDir::new(self.top.join(path)).into_iter().any(|inner| {
                !inner.is_ok_and(|inner| {
                    inner.file_type().is_dir()
                        || inner.path().strip_prefix(&self.top).is_ok_and(goes)
                })
            }),
            Found::Repository | Found::Unreadable => true,
        };
        self.paths().filter(is_blocked).cloned().collect()
    }
}

/// Nothing, for a conflict.
async fn merge(
    draft: &Draft,
    base: &Version,
    ours: &Version,
    theirs: &Version,
) -> Result<Option<Version>> {
    if let Some(whole) = pick(base, ours, theirs) {
        return Ok(Some(whole.clone()));
    }
    let is_file = |entry: &Entry| entry.mode.starts_with("100");
    let [Some(base), Some(ours), Some(theirs)] =
        [base, ours, theirs].map(|version| version.clone().filter(is_file))
    else {
        return Ok(None);
    };
    let mode = pick(&base.mode, &ours.mode, &theirs.mode).unwrap_or(&ours.mode).clone();
    if let Some(oid) = pick(&base.oid, &ours.oid, &theirs.oid) {
        return Ok(Some(Some(Entry { mode, oid: oid.clone() })));
    }
    let mut command = draft.git.command("merge-file --quiet --stdout");
    for Entry { oid, .. } in [ours, base, theirs] {
        let (file, bytes) = (
            draft.scratch.path().join(&oid.0),
            draft.git.command("cat-file blob").arg(&oid).run().await?,
        );
        fs::write(&file, bytes).context(file.display())?;
        command = command.arg(file);
    }
    let Ok(merged) = command.attempt().await? else { return Ok(None) };
    let oid = draft.git.command("hash-object -w --stdin").input(merged).oid().await?;
    Ok(Some(Some(Entry { mode, oid })))
}

/// The side that has changed, unless both have.
fn pick<'a, T: PartialEq>(base: &T, ours: &'a T, theirs: &'a T) -> Option<&'a T> {
    if ours == base || ours == theirs { Some(theirs) } else { (theirs == base).then_some(ours) }
}

/// Each file that differs, as it was and as it is.
async fn compare(
    shadow: &Shadow,
    from: &Oid,
    to: &Oid,
) -> Result<BTreeMap<PathBuf, (Version, Version)>> {
    let output = shadow.git.command("diff-tree -r -z").args([from, to]).run().await?;
    let records: Vec<_> = records(&output).collect();
    let read = |pair: &[&[u8]]| {
        let fields: Vec<_> = pair[0].get(1..)?.split(|byte| *byte == b' ').collect();
        let [old_mode, new_mode, old, new, _] = fields[..] else { return None };
        Some((path(pair[1]), (version(old_mode, old), version(new_mode, new))))
    };
    Ok(records.chunks_exact(2).filter_map(read).collect())
}

/// The given files as they are now, whether or not they are ignored.
async fn observe(shadow: &Shadow, top: &Path, paths: Vec<PathBuf>) -> Result<(Draft, Versions)> {
    let draft = shadow.draft(top, None)?;
    let mut now: Versions = paths.iter().map(|path| (path.clone(), None)).collect();
    draft.stage(paths, Vec::new()).await?;
    for record in records(&draft.git.command("ls-files -z --stage").run().await?) {
        let (entry, name) = split_once(record, b'\t');
        let (mode, rest) = split_once(entry, b' ');
        now.insert(path(name), version(mode, split_once(rest, b' ').0));
    }
    Ok((draft, now))
}

fn version(mode: &[u8], oid: &[u8]) -> Version {
    let oid = Oid::parse(oid).filter(|_| mode != b"000000")?;
    Some(Entry { mode: String::from_utf8_lossy(mode).into_owned(), oid })
}

fn conflict(mut paths: Vec<PathBuf>) -> Error {
    paths.sort();
    let files: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    let message = format!(
        "Nothing was changed: the patch conflicts with edits made since in {}.",
        crate::text::some_of(&files)
    );
    Code::PatchConflict.error(message).detail("files", files)
}
