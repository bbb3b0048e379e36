//! Merging the changes between two snapshots with the user's working tree. It writes nothing there.

mod graft;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use codexd_proto::ids::{self, Oid};
use codexd_proto::replies::Code;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tempfile::TempDir;
use walkdir::WalkDir;

pub use self::graft::Grafted;
use super::command::{path, records, split_once};
use super::files::{self, Found};
use super::repository::Listing;
use super::{Repository, Shadow};
use crate::blocking;
use crate::disk::obstacle;
use crate::disk::replacement::{Edit, NewFile, Stamp};
use crate::error::{Context, Error, Raise, Result};

const MERGES_AT_ONCE: usize = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Entry {
    mode: String,
    oid: Oid,
}

/// A file, or its absence.
type Version = Option<Entry>;

/// What is to become of each file.
pub struct Patch {
    shadow: Shadow,
    changes: BTreeMap<PathBuf, Change>,
}

#[derive(Default)]
struct Change {
    base: Version,
    result: Version,
    renamed_from: Option<PathBuf>,
}

/// A patch that has been merged with the user's tree, and is not written yet.
pub struct Merged {
    pub edits: Vec<Edit>,
    /// The edits that have conflict markers.
    pub marked: Vec<PathBuf>,
    /// The files that have a conflict, and no edit.
    pub conflicts: Vec<PathBuf>,
    /// The files that the edits leave just as the patch's own tree has them.
    pub exact: HashSet<PathBuf>,
    /// The directory that holds the new files of `edits`.
    _contents: TempDir,
}

/// What becomes of a text file whose lines conflict.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnConflict {
    #[default]
    Refuse,
    Markers,
}

/// One of the user's files as it is now.
struct Ours {
    entry: Entry,
    /// Taken before the file's content was read.
    stamp: Stamp,
}

/// What one of the user's paths needs.
enum Need {
    Nothing,
    Deletion,
    /// The path needs the file called `name` in the directory of contents.
    Content {
        name: String,
        mode: String,
        has_markers: bool,
    },
    /// The path needs a merge of the lines that have changed from `base` to `result`.
    Lines {
        /// `None` if both sides have added the file.
        base: Option<Entry>,
        result: Entry,
        mode: String,
    },
    Conflict,
}

impl Patch {
    pub async fn between(shadow: Shadow, base: &Oid, result: &Oid) -> Result<Self> {
        let output = shadow.git.command("diff-tree -r -z -M").args([base, result]).run().await?;
        let mut records = records(&output);
        let mut changes = BTreeMap::<_, Change>::new();
        while let Some((header, name)) = records.next().zip(records.next()) {
            let fields: Vec<_> = header[1..].split(|byte| *byte == b' ').collect();
            let [old_mode, new_mode, old, new, status] = fields[..] else {
                return Err(Code::WorktreeError.error("git diff-tree printed an unknown form."));
            };
            let new_name = status.starts_with(b"R").then(|| records.next()).flatten();
            changes.entry(path(name)).or_default().base = version(old_mode, old);
            let change = changes.entry(path(new_name.unwrap_or(name))).or_default();
            change.result = version(new_mode, new);
            change.renamed_from = new_name.map(|_| path(name));
        }
        follow_moves(&mut changes);
        Ok(Self { shadow, changes })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.keys()
    }

    /// Keeps only the files at or below those paths, with the other names of those that are renamed.
    /// Returns whether that leaves any change out.
    pub fn narrow(&mut self, paths: &[PathBuf]) -> Result<bool> {
        if let Some(unknown) =
            paths.iter().find(|path| !self.paths().any(|it| it.starts_with(path)))
        {
            let all = Vec::from_iter(self.paths().map(|path| path.to_string_lossy()));
            let why = format!(
                "The patch changes nothing at {}. Its files are: {}.",
                unknown.display(),
                crate::text::some_of(&all)
            );
            return Err(Code::InvalidArguments.error(why).detail("field", "paths"));
        }
        let is_named = |file: &&PathBuf| paths.iter().any(|path| file.starts_with(path));
        let mut kept: HashSet<_> = self.paths().filter(is_named).cloned().collect();
        let renames =
            self.changes.iter().filter_map(|(to, it)| Some([to, it.renamed_from.as_ref()?]));
        kept.extend(renames.filter(|names| names.iter().any(is_named)).flatten().cloned());
        let is_partial = kept.len() < self.changes.len();
        self.changes.retain(|path, _| kept.contains(path));
        Ok(is_partial)
    }

    /// With the user's working tree. If a conflict remains, the error names every file that has one.
    pub async fn merge(&self, repository: &Repository, on_conflict: OnConflict) -> Result<Merged> {
        let merged = self.merge_in(&repository.top, repository.list(&[]), on_conflict).await?;
        match on_conflict {
            _ if merged.conflicts.is_empty() => Ok(merged),
            OnConflict::Refuse => Err(conflict(merged.conflicts)),
            OnConflict::Markers => Err(conflict_because(
                merged.conflicts,
                "markers can't show the conflict, since a file is binary, deleted, in the way or marked already, in",
            )),
        }
    }

    async fn merge_in(
        &self,
        top: &Path,
        listing: impl Future<Output = Result<Listing>>,
        on_conflict: OnConflict,
    ) -> Result<Merged> {
        let (listing, ours) = tokio::try_join!(listing, self.observe(top))?;
        let contents = self.check_out(&ours).await?;
        let settle = async |(path, change): (&PathBuf, &Change)| {
            let ours = ours.get(path).map(|ours| &ours.entry);
            match change.need(ours) {
                _ if files::look(top, path) == Found::Unreadable => {
                    let why = format!("Nothing was changed: {} can't be read.", path.display());
                    Err(Code::PatchConflict.error(why).detail("files", [path.to_string_lossy()]))
                }
                Need::Lines { base, result, mode } => {
                    let is_same_mode = ours.is_some_and(|ours| ours.mode == mode);
                    let files = [
                        top.join(path),
                        base.map_or("/dev/null".into(), |base| contents.path().join(base.name())),
                        contents.path().join(result.name()),
                    ];
                    self.merge_lines(files, mode, is_same_mode, on_conflict, contents.path()).await
                }
                need => Ok(need),
            }
        };
        let needs = stream::iter(Vec::from_iter(self.changes.iter().map(settle)));
        let needs: Vec<_> = needs.buffered(MERGES_AT_ONCE).try_collect().await?;

        let mut edits = Vec::new();
        let mut conflicts = Vec::new();
        let mut marked = Vec::new();
        let mut exact = HashSet::new();
        for ((path, change), need) in self.changes.iter().zip(needs) {
            let path = path.clone();
            let is_exact = match (&need, &change.result) {
                (Need::Content { name, mode, .. }, Some(it)) => {
                    *name == it.name() && *mode == it.mode
                }
                (need, _) => matches!(need, Need::Deletion),
            };
            exact.extend(is_exact.then(|| path.clone()));
            marked.extend(
                matches!(need, Need::Content { has_markers: true, .. }).then(|| path.clone()),
            );
            let new = match need {
                Need::Nothing => continue,
                Need::Conflict | Need::Lines { .. } => {
                    conflicts.push(path);
                    continue;
                }
                Need::Deletion => None,
                Need::Content { name, mode, .. } => Some(NewFile {
                    content: contents.path().join(name),
                    is_executable: mode == "100755",
                    renamed_from: change
                        .renamed_from
                        .clone()
                        .filter(|from| ours.contains_key(from)),
                }),
            };
            edits.push(Edit { old: ours.get(&path).map(|ours| ours.stamp), path, new });
        }
        conflicts.extend(blocking::run(|| blocked(top, &edits, &listing)));
        let refused: HashSet<_> = conflicts.iter().collect();
        // A file is not deleted for a rename whose new name can't be written.
        let kept = refused.iter().filter_map(|path| self.changes[*path].renamed_from.as_ref());
        let kept: HashSet<_> = kept.collect();
        edits.retain(|edit| {
            let is_kept = edit.new.is_none() && kept.contains(&edit.path);
            !refused.contains(&edit.path) && !is_kept
        });
        Ok(Merged { edits, marked, conflicts, exact, _contents: contents })
    }

    /// The patch's files as they are now, whether or not they are ignored.
    async fn observe(&self, top: &Path) -> Result<HashMap<PathBuf, Ours>> {
        let stamps = blocking::run(|| self.stamps(top));
        let draft = self.shadow.draft(top, None)?;
        let hash = draft.git.command("update-index -z --info-only --add --remove --stdin");
        hash.records(stamps.keys()).run().await?;
        let ours = |record| {
            let (entry, name) = split_once(record, b'\t');
            let (mode, rest) = split_once(entry, b' ');
            let entry = version(mode, split_once(rest, b' ').0)?;
            Some((path(name), Ours { entry, stamp: *stamps.get(&path(name))? }))
        };
        Ok(records(&draft.git.command("ls-files -z --stage").run().await?)
            .filter_map(ours)
            .collect())
    }

    fn stamps(&self, top: &Path) -> BTreeMap<&PathBuf, Stamp> {
        let is_there =
            |path: &&PathBuf| matches!(files::look(top, path), Found::File | Found::Link);
        let present = self.paths().filter(is_there);
        let mut stamps: BTreeMap<_, _> =
            present.filter_map(|path| Some((path, Stamp::of(top, path)?))).collect();
        // Where letter case does not count, a file that is to be renamed answers to its new name
        // too.
        let going = stamps.iter().filter(|(path, _)| self.changes[**path].result.is_none());
        let going: HashSet<_> = going.map(|(_, stamp)| stamp.inode).collect();
        stamps.retain(|path, stamp| {
            let has_one_name =
                || fs::symlink_metadata(top.join(path)).is_ok_and(|it| it.nlink() == 1);
            !(self.changes[*path].base.is_none() && going.contains(&stamp.inode) && has_one_name())
        });
        stamps
    }

    /// A directory with each version that the merge needs, under its `name`.
    async fn check_out(&self, ours: &HashMap<PathBuf, Ours>) -> Result<TempDir> {
        let mut wanted = HashSet::new();
        for (path, change) in &self.changes {
            match change.need(ours.get(path).map(|ours| &ours.entry)) {
                Need::Content { .. } => wanted.extend(change.result.clone()),
                Need::Lines { base, result, .. } => wanted.extend(base.into_iter().chain([result])),
                Need::Nothing | Need::Deletion | Need::Conflict => {}
            }
        }
        self.check_out_versions(wanted).await
    }

    async fn check_out_versions(&self, wanted: HashSet<Entry>) -> Result<TempDir> {
        let contents =
            tempfile::tempdir_in(self.shadow.home.scratch()).context("making a directory")?;
        let draft = self.shadow.draft(contents.path(), None)?;
        let entry = |entry: &Entry| format!("{} {}\t{}", entry.mode, entry.oid, entry.name());
        let index = draft.git.command("update-index -z --index-info");
        index.records(wanted.iter().map(entry)).run().await?;
        draft.git.command("checkout-index --all").run().await.map(|_| contents)
    }

    /// Merges line by line. `files` are the user's version, the base and the result. The merged
    /// file is added to the `contents`.
    async fn merge_lines(
        &self,
        files: [PathBuf; 3],
        mode: String,
        is_same_mode: bool,
        on_conflict: OnConflict,
        contents: &Path,
    ) -> Result<Need> {
        let [ours, base, result] = &files;
        let read = |file| fs::read(file).context(ours.display());
        let name = ids::random();
        let merged = contents.join(&name);
        let before = read(ours)?;
        fs::write(&merged, &before).context(contents.display())?;
        let merge = self.shadow.git.command("merge-file --quiet -L yours -L base -L codex");
        let has_markers =
            base != result && merge.args([&merged, base, result]).attempt().await?.is_err();
        let is_unchanged = read(&merged)? == before;
        // Git leaves a binary file as it is, and would put new markers inside earlier ones.
        Ok(
            if has_markers
                && (is_unchanged
                    || before.contains_str("<<<<<<< yours")
                    || on_conflict == OnConflict::Refuse)
            {
                Need::Conflict
            } else if is_unchanged && is_same_mode {
                Need::Nothing
            } else {
                Need::Content { name, mode, has_markers }
            },
        )
    }
}

impl Change {
    fn need(&self, ours: Option<&Entry>) -> Need {
        let base = self.base.as_ref();
        let result = self.result.as_ref();
        let is_file = |entry: &&Entry| entry.mode.starts_with("100");
        match (ours.filter(is_file), base.filter(is_file), result.filter(is_file)) {
            _ if ours == result => Need::Nothing,
            _ if ours == base => result.map_or(Need::Deletion, |result| Need::Content {
                name: result.name(),
                mode: result.mode.clone(),
                has_markers: false,
            }),
            (Some(ours), Some(base), Some(result)) => {
                let mode = if ours.mode == base.mode { &result.mode } else { &ours.mode }.clone();
                if ours.oid == result.oid && ours.mode == mode {
                    Need::Nothing
                } else if ours.oid == base.oid || ours.oid == result.oid {
                    Need::Content { name: result.name(), mode, has_markers: false }
                } else {
                    Need::Lines { base: Some(base.clone()), result: result.clone(), mode }
                }
            }
            (Some(ours), None, Some(result)) if self.base.is_none() && ours.oid != result.oid => {
                Need::Lines { base: None, result: result.clone(), mode: ours.mode.clone() }
            }
            _ => Need::Conflict,
        }
    }
}

impl Entry {
    /// A file name that is the same for all entries with the same content.
    fn name(&self) -> String {
        format!("{}-{}", if self.mode == "120000" { "link" } else { "file" }, self.oid)
    }
}

/// Git sees no rename where the old name is used again, as in `mv key key.old; make key`.
fn follow_moves(changes: &mut BTreeMap<PathBuf, Change>) {
    let old = changes.iter().filter_map(|(path, it)| Some((it.base.clone()?, path.clone())));
    let old: HashMap<_, _> = old.collect();
    for change in changes.values_mut().filter(|change| change.base.is_none()) {
        let source = change.result.as_ref().and_then(|result| old.get(result));
        change.renamed_from = change.renamed_from.take().or(source.cloned());
    }
}

/// The paths of the edits that are blocked by something of the user's, even something ignored.
fn blocked(top: &Path, edits: &[Edit], listing: &Listing) -> Vec<PathBuf> {
    let deleted = edits.iter().filter(|edit| edit.new.is_none()).map(|edit| &*edit.path);
    let deleted: HashSet<_> = deleted.collect();
    let absent: HashSet<_> = listing.absent(top).collect();
    let goes_whole = |directory: PathBuf| {
        WalkDir::new(directory).into_iter().all(|inner| {
            inner.is_ok_and(|inner| {
                inner.file_type().is_dir()
                    || inner.path().strip_prefix(top).is_ok_and(|file| deleted.contains(file))
            })
        })
    };
    let is_blocked = |path: &&PathBuf| {
        let is_in_submodule =
            listing.submodules.iter().any(|(submodule, _)| path.starts_with(submodule));
        let is_taken = match files::look(top, path) {
            Found::File | Found::Link => false,
            Found::Absent => obstacle(top, path).is_some_and(|other| !deleted.contains(other)),
            Found::Directory => !goes_whole(top.join(path)),
            Found::Repository | Found::Unreadable => true,
        };
        is_in_submodule || is_taken || absent.contains(path)
    };
    edits.iter().map(|edit| &edit.path).filter(is_blocked).cloned().collect()
}

fn version(mode: &[u8], oid: &[u8]) -> Version {
    let oid = Oid::parse(oid).filter(|_| mode != b"000000")?;
    Some(Entry { mode: String::from_utf8_lossy(mode).into_owned(), oid })
}

pub fn conflict(paths: Vec<PathBuf>) -> Error {
    conflict_because(paths, "the patch conflicts with edits made since in")
}

/// The names of the files follow `why`.
pub fn conflict_because(mut paths: Vec<PathBuf>, why: &str) -> Error {
    paths.sort();
    let files: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    let message = format!("Nothing was changed: {why} {}.", crate::text::some_of(&files));
    Code::PatchConflict.error(message).detail("files", files)
}
