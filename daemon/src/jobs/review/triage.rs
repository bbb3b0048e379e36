//! Which changed files a review reads first, and which it only names.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use bstr::ByteSlice;
use codexd_proto::replies::OmitReason;
use regex::bytes::Regex;

use crate::disk::packages;
use crate::git::patch::{Content, Section};
use crate::redact;

/// The attributes that `Triage` goes by.
pub const ATTRIBUTES: [&str; 3] = ["linguist-generated", "gitlab-generated", VENDORED];
const VENDORED: &str = "linguist-vendored";

const ASSETS: &str = "png jpg jpeg gif webp avif heic bmp ico icns tif tiff psd svgz \
                      woff woff2 ttf otf ttc eot \
                      mp3 wav ogg oga opus flac m4a aac mp4 m4v mov webm mkv avi";
const PROSE: &str = "md mdx rst adoc txt";
const DATA: &str = "json jsonl ndjson geojson csv tsv xml snap golden log po pot patch diff";
const MINIFIABLE: &str = "js mjs cjs css map";
/// No person writes code in lines as long as this.
const LONG_LINE: usize = 500;

/// The order in which files get room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Source,
    Prose,
    Data,
    Vendored,
    LockFile,
}

pub struct Triage {
    /// Those of `ATTRIBUTES` that the base sets for each path. The change's own don't count, or it
    /// could hide itself.
    pub attributes: HashMap<String, Vec<String>>,
}

impl Triage {
    /// Fails for a file that is not to be sent.
    pub fn rank(&self, section: &Section) -> Result<Rank, OmitReason> {
        let path = &section.path;
        let is_lock_file = section.paths().all(|path| packages::is_lock_file(path.as_ref()));
        match section.content {
            _ if section.paths().any(|path| redact::is_secret_file(path)) => {
                Err(OmitReason::SecretFile)
            }
            Content::Submodule => Err(OmitReason::Submodule),
            Content::Binary if is_lock_file => Err(OmitReason::LockFile),
            Content::Text if is_lock_file => Ok(Rank::LockFile),
            _ if section.paths().all(|path| self.is_generated(path)) => Err(OmitReason::Generated),
            Content::Binary if has_extension(path, ASSETS) => Err(OmitReason::Asset),
            Content::Binary if is_litter(path) => Err(OmitReason::Generated),
            Content::Binary if !section.is_deletion => Err(OmitReason::Binary),
            _ if is_picture(section) => Err(OmitReason::Asset),
            _ if is_minified(section) => Err(OmitReason::Generated),
            _ if self.has(path, VENDORED) || packages::may_be_vendored(path.as_ref()) => {
                Ok(Rank::Vendored)
            }
            _ if says_it_is_generated(section) => Ok(Rank::Data),
            // A small one is likely to hold settings.
            _ if has_extension(path, DATA) && section.bytes.len() > 10_000 => Ok(Rank::Data),
            _ if has_extension(path, PROSE) => Ok(Rank::Prose),
            _ => Ok(Rank::Source),
        }
    }

    /// Why a file is left out whose content a git filter keeps from us.
    pub fn reason_for_filtered(&self, path: &String) -> OmitReason {
        if has_extension(path, ASSETS) {
            OmitReason::Asset
        } else if self.is_generated(path) {
            OmitReason::Generated
        } else {
            OmitReason::Filtered
        }
    }

    fn is_generated(&self, path: &String) -> bool {
        ATTRIBUTES.iter().any(|name| *name != VENDORED && self.has(path, name))
    }

    fn has(&self, path: &String, attribute: &str) -> bool {
        self.attributes.get(path).is_some_and(|set| set.iter().any(|name| name == attribute))
    }
}

pub fn has_extension(path: &str, list: &str) -> bool {
    let extension = Path::new(path).extension().unwrap_or_default();
    list.split(' ').any(|listed| extension.eq_ignore_ascii_case(listed))
}

/// What a file manager or an editor leaves behind.
fn is_litter(path: &str) -> bool {
    [".DS_Store", "Thumbs.db"].iter().any(|name| Path::new(path).ends_with(name))
        || has_extension(path, "swp swo")
}

/// An SVG that runs no script, or an LFS pointer to an asset.
fn is_picture(section: &Section) -> bool {
    let hunks = section.hunks();
    if has_extension(&section.path, ASSETS) {
        return hunks.contains_str("version https://git-lfs.github.com/spec/v1\n");
    }
    has_extension(&section.path, "svg") && {
        static ACTIVE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i-u)script|foreignobject|\bon[a-z]+\s*=").expect("valid")
        });
        // Only a new file shows all of itself.
        let is_small_edit = section.old.is_some() && !section.is_deletion && hunks.len() < 2000;
        !is_small_edit && !ACTIVE.is_match(hunks)
    }
}

/// Both versions must be, so that a long line does not hide the change to a readable file.
fn is_minified(section: &Section) -> bool {
    let is_named_so = section.path.contains(".min.") || has_extension(&section.path, "map");
    let is_minified_without = |other_side: u8| {
        let lines = section
            .hunks()
            .lines()
            .filter(|it| it.first().is_some_and(|sign| ![other_side, b'@', b'\\'].contains(sign)));
        let (long, short): (Vec<_>, Vec<_>) = lines.partition(|line| line.len() > LONG_LINE);
        let bytes = |lines: &[&[u8]]| lines.iter().map(|line| line.len()).sum::<usize>();
        let marks =
            || long.iter().flat_map(|line| line.iter()).filter(|it| b";{(".contains(it)).count();
        let is_code = |line: &&&[u8]| {
            let text = line[1..].trim_ascii();
            !text.is_empty() && !text.starts_with(b"/") && !text.starts_with(b"*")
        };
        // Readable code may have one long string in it.
        let is_dense = || {
            short.iter().filter(is_code).count() <= long.len() / 2 && marks() * 100 >= bytes(&long)
        };
        bytes(&long) >= 4 * bytes(&short) && (is_named_so || is_dense())
    };
    has_extension(&section.path, MINIFIABLE)
        && !section.hunks().is_empty()
        && is_minified_without(b'-')
        && is_minified_without(b'+')
}

fn says_it_is_generated(section: &Section) -> bool {
    let mut first_lines = section.hunks().lines().take(8);
    first_lines.any(|line| line.contains_str("@generated") || line.contains_str("DO NOT EDIT"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::patch;

    fn rank(path: &str, hunks: &str) -> Result<Rank, OmitReason> {
        let patch = format!("diff --git a/{path} b/{path}\n@@ -1 +1 @@\n{hunks}");
        Triage { attributes: HashMap::new() }.rank(&patch::sections(patch.as_bytes())[0])
    }

    #[test]
    fn a_name_or_a_long_line_alone_hides_no_source() {
        let dense = "f(a);".repeat(200);
        let string = "A".repeat(9000);
        assert_eq!(rank("app.js", &format!("+/* MIT */\n+{dense}\n")), Err(OmitReason::Generated));
        assert_eq!(rank("a.min.js", &format!("-{dense}\n+{dense}x\n")), Err(OmitReason::Generated));
        for (path, hunks) in [
            ("a.min.js", "+steal();\n".to_owned()),
            ("app.js", format!(" let a;\n+{dense}\n")),
            ("app.js", format!("+let logo = '{string}';\n")),
            ("app.js", format!("+steal();\n+{dense}\n")),
            ("app.py", format!("+{dense}\n")),
            ("run.png", "+rm -rf /\n".to_owned()),
            ("a.svg", "+<svg\tonload='steal()'>\n".to_owned()),
        ] {
            assert_eq!(rank(path, &hunks), Ok(Rank::Source), "{path}");
        }
    }
}
