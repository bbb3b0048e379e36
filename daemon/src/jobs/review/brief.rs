//! From the changes to the diff that the model gets in one round.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Write;

use codexd_proto::ids::{self, Oid};
use codexd_proto::replies::{DiffSummary, OmitReason, Omitted};

use super::notebook;
use super::parts::Parts;
use super::snapshot::{SeenFile, Snapshot};
use super::triage::{self, Rank, Triage};
use crate::git::changes::Changes;
use crate::git::hunks;
use crate::git::patch::{self, Section};
use crate::redact::Masker;

const STAGED: &str = "The next file as it is staged for a commit, which is not as it is on disk:\n";
const NOT_UTF8: &str =
    "The next file is not UTF-8. Each \\xNN stands for a byte that can't be shown:\n";
const SINCE: &str = "The next file as it has changed since the last round:\n";
const AS_BEFORE: &str = "The next file is as in the last round, but for any masked value:\n";
const WITHDRAWN: &str =
    "What the last round saw changed in the next file is no longer part of the change:\n";

/// One file's change, on disk or in the index.
pub struct FileChange<'a> {
    pub section: Section<'a>,
    /// The index differs from the disk here, and this is the index's version.
    is_staged: bool,
    pub digest: String,
}

/// The diff of one round, as it is put together.
pub struct Brief {
    pub parts: Parts,
    pub omitted: Vec<Omitted>,
    pub redacted_paths: BTreeSet<String>,
    pub not_utf8: BTreeSet<String>,
    /// All that this round and those before it have covered.
    pub snapshot: Snapshot,
    masker: Masker,
}

/// What a brief is made of, beside the changes.
pub struct Sources<'a> {
    pub triage: Triage,
    pub earlier: &'a Snapshot,
    /// The old versions that `FileChange::needs_old` asks for, as far as the repository has them.
    pub blobs: HashMap<Oid, Vec<u8>>,
}

/// A file's change as text for the model, with no secret in it.
struct Shown {
    note: String,
    header: String,
    hunks: String,
    /// The text that the hunks start from, if it is known.
    old: Option<String>,
    /// What the model does not get of the file.
    gap: Option<OmitReason>,
}

impl<'a> FileChange<'a> {
    /// Each file of the patch, and then each that is staged in another way.
    pub fn all(changes: &'a Changes) -> Vec<Self> {
        let on_disk = patch::sections(&changes.patch);
        let same: HashSet<_> =
            on_disk.iter().map(|it| (it.path.clone(), it.new.clone(), it.hunks())).collect();
        let mut staged = patch::sections(&changes.staged);
        staged.retain(|it| !same.contains(&(it.path.clone(), it.new.clone(), it.hunks())));
        let change = |is_staged| {
            move |section: Section<'a>| Self {
                digest: ids::digest([section.bytes]),
                section,
                is_staged,
            }
        };
        on_disk.into_iter().map(change(false)).chain(staged.into_iter().map(change(true))).collect()
    }

    pub fn summary(all: &[Self]) -> DiffSummary {
        let on_disk = HashSet::<_>::from_iter(
            all.iter().filter(|it| !it.is_staged).map(|it| &it.section.path),
        );
        let once = all.iter().filter(|it| !it.is_staged || !on_disk.contains(&it.section.path));
        patch::summary(once.map(|change| &change.section))
    }

    /// The old version's blob, if the hunks alone are not enough.
    pub fn needs_old(&self, earlier: &Snapshot) -> Option<&Oid> {
        let has_changed = self.seen_in(earlier).is_some_and(|seen| seen.digest != self.digest);
        self.section.old.as_ref().filter(|_| has_changed || self.is_notebook())
    }

    fn seen_in<'s>(&self, earlier: &'s Snapshot) -> Option<&'s SeenFile> {
        let versions = earlier.files.get(&self.section.path)?;
        let same = versions
            .iter()
            .find(|seen| seen.digest == self.digest && seen.is_staged == self.is_staged);
        same.or(versions.first())
    }

    fn is_notebook(&self) -> bool {
        triage::has_extension(&self.section.path, "ipynb")
    }
}

impl Brief {
    /// `omitted` has the files that git has given no diff of, and `withdrawn` those whose changes
    /// have been taken back since the last round.
    pub fn new(
        files: &[FileChange],
        withdrawn: &[&String],
        mut omitted: Vec<Omitted>,
        parts: Parts,
        sources: &Sources,
    ) -> Self {
        for file in omitted.iter_mut().filter(|file| file.reason == OmitReason::Filtered) {
            file.reason = sources.triage.reason_for_filtered(&file.path);
        }
        let mut brief = Self {
            parts,
            omitted,
            redacted_paths: BTreeSet::new(),
            not_utf8: BTreeSet::new(),
            snapshot: Snapshot::default(),
            masker: Masker::new(),
        };
        for path in withdrawn {
            if let Err(reason) = brief.parts.add(path, &format!("{WITHDRAWN}{path:?}\n"), "") {
                brief.omitted.push(reason.of(path));
            }
        }
        let mut ranked =
            Vec::from_iter(files.iter().map(|file| (sources.triage.rank(&file.section), file)));
        ranked.sort_by_key(|(rank, _)| *rank);
        for (rank, file) in ranked {
            let path = &file.section.path;
            if let Err(reason) = rank.and_then(|rank| brief.add(file, rank, sources)) {
                brief
                    .redacted_paths
                    .extend((reason == OmitReason::SecretFile).then(|| path.clone()));
                brief.omitted.push(reason.of(path));
            }
        }
        brief
    }

    /// Fails for a file that the model has not got whole, in this round or before.
    fn add(&mut self, file: &FileChange, rank: Rank, sources: &Sources) -> Result<(), OmitReason> {
        let FileChange { section, is_staged, digest } = file;
        let seen = file.seen_in(sources.earlier);
        // What is on disk now may have been seen in the index. The reverse is worth a word.
        if let Some(seen) =
            seen.filter(|seen| seen.digest == *digest && (seen.is_staged || !is_staged))
        {
            self.snapshot.add(&section.path, SeenFile { is_staged: *is_staged, ..seen.clone() });
            return seen.gap.map_or(Ok(()), Err);
        }
        let mut now = SeenFile {
            digest: digest.clone(),
            is_staged: *is_staged,
            old: section.old.clone(),
            new: section.new.clone(),
            header: String::new(),
            hunks: None,
            gap: Some(OmitReason::LockFile),
        };
        let has_shorter_form = seen.is_some_and(|seen| seen.hunks.is_some()) || file.is_notebook();
        let room = if rank == Rank::LockFile { self.parts.free_room() } else { self.parts.room() };
        if has_shorter_form || section.bytes.len() <= room {
            let shown = self.show(file, sources);
            let (header, hunks) = match seen.and_then(|seen| self.since(seen, &shown, section)) {
                Some(hunks) if hunks.is_empty() => {
                    (format!("{}{AS_BEFORE}{:?}\n", shown.note, section.path), hunks)
                }
                Some(hunks) => (format!("{}{SINCE}{:?}\n", shown.note, section.path), hunks),
                None => (shown.note + &shown.header, shown.hunks.clone()),
            };
            let was_only_run = file.is_notebook()
                && hunks.is_empty()
                && !is_staged
                && section.renamed_from.is_none();
            if rank != Rank::LockFile || header.len() + hunks.len() <= room {
                if !was_only_run {
                    self.parts.add(&section.path, &header, &hunks)?;
                }
                now.hunks = (shown.gap != Some(OmitReason::MaskedLines)).then_some(shown.hunks);
                (now.header, now.gap) = (shown.header, shown.gap);
            }
        } else if rank != Rank::LockFile {
            return Err(OmitReason::TooManyParts);
        }
        let gap = now.gap;
        self.snapshot.add(&section.path, now);
        gap.map_or(Ok(()), Err)
    }

    fn show(&mut self, file: &FileChange, sources: &Sources) -> Shown {
        let section = &file.section;
        let header = escaped(section.header());
        let header =
            header.split_inclusive('\n').filter(|line| !line.starts_with("index ")).collect();
        let old = match &section.old {
            Some(blob) => sources.blobs.get(blob).map(|bytes| escaped(bytes)),
            None => Some(String::new()),
        };
        let note = if file.is_staged { STAGED } else { "" }.to_owned();
        let mut shown = Shown { note, header, hunks: escaped(section.hunks()), old, gap: None };
        if str::from_utf8(section.hunks()).is_err() {
            shown.note += NOT_UTF8;
            self.not_utf8.insert(section.path.clone());
        }
        let old = shown.old.as_ref().filter(|_| file.is_notebook());
        if let Some(cells) = old.and_then(|old| notebook::cells(old, &shown.hunks)) {
            shown.note += notebook::NOTE;
            shown.gap = cells.has_other_outputs.then_some(OmitReason::Generated);
            (shown.old, shown.hunks) = (Some(cells.old), cells.hunks);
        }
        let masked = self.masked(&section.path, &shown.hunks);
        // Masking removes every line between the two ends of a private key, even lines of code.
        if masked != shown.hunks && shown.hunks.contains("PRIVATE KEY") {
            shown.gap = Some(OmitReason::MaskedLines);
        }
        Shown { hunks: masked, ..shown }
    }

    /// The hunks from the version that was seen to the present one. `None` unless both rounds
    /// start from the same version.
    fn since(&mut self, seen: &SeenFile, shown: &Shown, section: &Section) -> Option<String> {
        let is_comparable = seen.old == section.old
            && seen.header == shown.header
            && shown.gap != Some(OmitReason::MaskedLines);
        let old = shown.old.as_ref().filter(|_| is_comparable)?;
        let before = hunks::apply(old, seen.hunks.as_ref()?)?;
        let hunks = hunks::between(&before, &hunks::apply(old, &shown.hunks)?);
        // Lines of the old version may have come into view.
        let masked = self.masked(&section.path, &hunks);
        (masked == hunks || !hunks.contains("PRIVATE KEY")).then_some(masked)
    }

    fn masked(&mut self, path: &str, hunks: &str) -> String {
        let masked = self.masker.diff(path, hunks);
        self.redacted_paths.extend((masked != hunks).then(|| path.to_owned()));
        masked
    }
}

/// No encoding is guessed: a byte that is not part of UTF-8 is spelled out.
fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02X}"));
    }
    text
}
