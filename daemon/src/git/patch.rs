//! Reading the patches that git prints.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use codexd_proto::ids::Oid;
use codexd_proto::replies::DiffSummary;

use super::command::split_once;

const HEAD: &[u8] = b"diff --git ";

/// The part of a patch that is about one file.
#[derive(Debug)]
pub struct Section<'a> {
    pub path: String,
    pub renamed_from: Option<String>,
    pub content: Content,
    pub is_deletion: bool,
    /// The blobs before and after, where the file exists then and the patch has whole ids.
    pub old: Option<Oid>,
    pub new: Option<Oid>,
    pub added: usize,
    pub removed: usize,
    pub bytes: &'a [u8],
    /// Where in `bytes` the header lines end.
    pub body: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Text,
    Binary,
    Submodule,
}

/// Splits a patch by file. A line of content has a prefix, so only git's own lines can begin with
/// `diff`.
pub fn sections(patch: &[u8]) -> Vec<Section<'_>> {
    let mut starts = Vec::new();
    let mut at = 0;
    for line in lines(patch) {
        starts.extend(line.starts_with(HEAD).then_some(at));
        at += line.len();
    }
    starts.push(patch.len());
    starts.windows(2).map(|ends| Section::read(&patch[ends[0]..ends[1]])).collect()
}

impl<'a> Section<'a> {
    fn read(bytes: &'a [u8]) -> Self {
        let mut section = Self {
            path: String::new(),
            renamed_from: None,
            content: Content::Text,
            is_deletion: false,
            old: None,
            new: None,
            added: 0,
            removed: 0,
            bytes,
            body: 0,
        };
        for whole in lines(bytes).take_while(|line| !line.starts_with(b"@@")) {
            let line = whole.strip_suffix(b"\n").unwrap_or(whole);
            if let Some(names) = line.strip_prefix(HEAD) {
                // Except in a rename, which has lines of its own, both names are equally long.
                let second = unquote(names.get(names.len() / 2 + 1..).unwrap_or_default());
                section.path = second.strip_prefix("b/").unwrap_or(&second).to_owned();
            } else if let Some(name) = line.strip_prefix(b"rename from ") {
                section.renamed_from = Some(unquote(name));
            } else if let Some(name) = line.strip_prefix(b"rename to ") {
                section.path = unquote(name);
            } else if line.starts_with(b"Binary files ") || line == b"GIT binary patch" {
                section.content = Content::Binary;
                break;
            } else if line.ends_with(b" 160000")
                && !line.starts_with(b"---")
                && !line.starts_with(b"+++")
            {
                section.content = Content::Submodule;
            }
            if let Some((old, new)) =
                line.strip_prefix(b"index ").and_then(|it| it.split_once_str(".."))
            {
                let blob =
                    |word: &[u8]| Oid::parse(word).filter(|oid| oid.0.bytes().any(|it| it != b'0'));
                section.old = blob(old);
                section.new = blob(split_once(new, b' ').0);
            }
            section.is_deletion |= line.starts_with(b"deleted file mode ");
            section.body += whole.len();
        }
        if section.content == Content::Text {
            let count = |sign| lines(&bytes[section.body..]).filter(|line| line[0] == sign).count();
            section.added = count(b'+');
            section.removed = count(b'-');
        }
        section
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.renamed_from.iter().chain([&self.path])
    }

    pub fn header(&self) -> &'a [u8] {
        &self.bytes[..self.body]
    }

    pub fn hunks(&self) -> &'a [u8] {
        &self.bytes[self.body..]
    }
}

/// The patch with just the sections that are wanted.
pub fn only(patch: &[u8], is_wanted: impl Fn(&Section) -> bool) -> Vec<u8> {
    let kept = sections(patch).into_iter().filter(is_wanted);
    kept.flat_map(|section| section.bytes).copied().collect()
}

pub fn summary<'a>(sections: impl IntoIterator<Item = &'a Section<'a>>) -> DiffSummary {
    let files = by_file(sections);
    DiffSummary {
        files_changed: files.len(),
        lines_added: files.values().map(|(added, _)| added).sum(),
        lines_removed: files.values().map(|(_, removed)| removed).sum(),
    }
}

/// A line for each file, and a last line with the totals.
pub fn diffstat(sections: &[Section]) -> String {
    let line = |(path, (added, removed)): (&str, _)| {
        format!("{} | +{added} -{removed}\n", path.replace('\n', "\\n"))
    };
    let DiffSummary { files_changed, lines_added, lines_removed } = summary(sections);
    let files = if files_changed == 1 { "file" } else { "files" };
    let each: String = by_file(sections).into_iter().map(line).collect();
    format!("{each}{files_changed} {files} changed, +{lines_added} -{lines_removed}")
}

/// The lines added and removed in each file. A file that became a link, or the reverse, has two
/// sections.
fn by_file<'a>(
    sections: impl IntoIterator<Item = &'a Section<'a>>,
) -> BTreeMap<&'a str, (usize, usize)> {
    let mut files = BTreeMap::<_, (usize, usize)>::new();
    for section in sections {
        let (added, removed) = files.entry(section.path.as_str()).or_default();
        *added += section.added;
        *removed += section.removed;
    }
    files
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn unquote(name: &[u8]) -> String {
    let name = gix_quote::ansi_c::undo(name.into()).map_or(name.into(), |(name, _)| name.to_vec());
    String::from_utf8_lossy(&name).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_read_however_git_spells_them_and_content_is_never_a_header() {
        let patch = "diff --git a/x b/y b/x b/y\n--- a/x b/y\t\n+++ b/x b/y\t\n@@ -1 +1,2 @@\n\
            --- a\n+diff --git a/z b/z\n+++ b\n\
            diff --git \"a/q\\\"\\n\" \"b/q\\\"\\n\"\ndeleted file mode 100644\n\
            Binary files a and /dev/null differ\n\
            diff --git a/old b/new 160000\nrename from old\nrename to new 160000\n\
            diff --git a/sub b/sub\nindex 1..2 160000\n@@ -1 +1 @@\n-Subproject commit 1\n";
        let read: Vec<_> = sections(patch.as_bytes())
            .into_iter()
            .map(|s| (s.path, s.content, s.added, s.removed))
            .collect();
        let expected = [
            ("x b/y", Content::Text, 2, 1),
            ("q\"\n", Content::Binary, 0, 0),
            ("new 160000", Content::Text, 0, 0),
            ("sub", Content::Submodule, 0, 0),
        ];
        assert_eq!(
            read,
            expected.map(|(path, content, added, removed)| (
                path.to_owned(),
                content,
                added,
                removed
            ))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_sections_of_any_text_rejoin(
            rest in "(diff --git |@@|rename to |[\"\\\\ab+ \n-]){0,60}",
        ) {
            let patch = format!("diff --git {rest}");
            let rejoined: Vec<_> =
                sections(patch.as_bytes()).iter().flat_map(|s| s.bytes.to_vec()).collect();
            prop_assert_eq!(rejoined, patch.into_bytes());
        }
    }
}
