//! The copy of a patch that a reply carries.

use bstr::ByteSlice;
use codexd_proto::replies::{JobMeta, ShownPatch};

use super::Product;
use crate::git::patch::{self, Content, Section};
use crate::redact::{self, Masker};

const SHOWN_BYTES: usize = 2 << 20;
/// Encoded bytes tell a reader nothing, so only those of a small file are shown.
const BINARY_BYTES: usize = 8 << 10;

/// Makes the copy for a reply, and says in `meta` where it differs from the patch.
pub fn shown_patch(work: &Product, meta: &mut JobMeta) -> ShownPatch {
    let sections = patch::sections(&work.patch);
    meta.context_summary = Some(patch::summary(&sections));
    meta.diff_note = work.note.map(str::to_owned);
    if sections.is_empty() {
        return ShownPatch::default();
    }
    let mut diff = String::new();
    let masker = Masker::new();
    for section in &sections {
        let (text, has_secret) =
            show(section, SHOWN_BYTES.saturating_sub(diff.len()), work, &masker);
        diff.push_str(&text);
        meta.redacted_paths.extend(has_secret.then(|| section.path.clone()));
    }
    let unresolved = with_markers(&work.patch);
    if !unresolved.is_empty() {
        meta.warn(format!("Conflict markers are left in {}.", crate::text::some_of(&unresolved)));
    }
    let is_exact = diff.as_bytes() == work.patch;
    meta.diff_exact = Some(is_exact);
    if !is_exact {
        meta.compat_warnings.push(
            "diff is not the exact patch: secrets, large parts or text that is not UTF-8 are \
                 left out. codex_job_apply and `codexctl diff` have all of it."
                .to_owned(),
        );
    }
    ShownPatch { diff: Some(diff), diffstat: Some(patch::diffstat(&sections)) }
}

/// Returns the text to show for one file, and whether a secret was taken out of it.
fn show(section: &Section, room: usize, work: &Product, masker: &Masker) -> (String, bool) {
    let (header, body) = section.bytes.split_at(section.body);
    let header = String::from_utf8_lossy(header);
    let is_binary = section.content == Content::Binary;
    if section.paths().any(|path| redact::is_secret_file(path)) {
        return (format!("{header}[withheld: a file of secrets]\n"), true);
    }
    if section.paths().any(|path| work.filtered.contains(path)) {
        return (format!("{header}[withheld: a git filter encrypts or replaces it]\n"), true);
    }
    if body.len() > if is_binary { room.min(BINARY_BYTES) } else { room } {
        return (format!("{header}[not shown: {} bytes]\n", body.len()), false);
    }
    let body = String::from_utf8_lossy(body);
    let masked = if is_binary { body.to_string() } else { masker.diff(&section.path, &body) };
    let end = if masked.is_empty() || masked.ends_with('\n') { "" } else { "\n" };
    (format!("{header}{masked}{end}"), masked != body)
}

/// The files to which a patch adds the conflict markers of a rebase.
pub(super) fn with_markers(patch: &[u8]) -> Vec<String> {
    let marked =
        patch::sections(patch).into_iter().filter(|it| it.bytes.contains_str("\n+<<<<<<< yours"));
    marked.map(|section| section.path).collect()
}
