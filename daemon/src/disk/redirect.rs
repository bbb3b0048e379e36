//! Making paths that lead into the user's tree lead into a copy of it.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

#[derive(Clone, Copy)]
pub struct Redirect<'a> {
    /// The top of the user's tree.
    pub from: &'a Path,
    /// The top of the copy.
    pub to: &'a Path,
}

impl Redirect<'_> {
    /// `None` if the text does not name the user's tree. A path that only begins or ends like it,
    /// such as that of a sibling, stays as it is.
    pub fn text(self, text: &[u8]) -> Option<Vec<u8>> {
        let from = self.from.as_os_str().as_bytes();
        let is_in_name =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte) || *byte > 127;
        let mut redirected = Vec::new();
        let mut done = 0;
        for start in text.find_iter(from) {
            let end = start + from.len();
            if !text[..start].last().is_some_and(is_in_name)
                && !text.get(end).is_some_and(is_in_name)
            {
                redirected.extend(&text[done..start]);
                redirected.extend(self.to.as_os_str().as_bytes());
                done = end;
            }
        }
        (done > 0).then(|| [&redirected, &text[done..]].concat())
    }

    pub fn string(self, text: &str) -> Option<String> {
        String::from_utf8(self.text(text.as_bytes())?).ok()
    }

    /// The target for a copy of the link at `original`, which is at `path` from the top. The link
    /// lies below `root`, which is copied to `root_path`. A target in the copy is relative, so that
    /// the copy can be renamed.
    pub fn link(
        self,
        original: &Path,
        path: &Path,
        root: &Path,
        root_path: &Path,
    ) -> io::Result<PathBuf> {
        let target = fs::read_link(original)?;
        let named = normalized(&original.with_file_name("").join(&target));
        let in_copy = |place: &Path| match place.strip_prefix(root) {
            Ok(rest) => Some(root_path.join(rest)),
            Err(_) => place.strip_prefix(self.from).ok().map(Path::to_owned),
        };
        // `npm link` leads out of the tree, and through a second link back into it.
        let place = in_copy(&named).or_else(|| in_copy(&original.canonicalize().ok()?));
        Ok(place.map_or(named, |place| self.relative(&place, path)))
    }

    /// The target of a link at `path` that leads to `place`. Both are from the top of the copy.
    pub fn relative(self, place: &Path, path: &Path) -> PathBuf {
        let relative =
            pathdiff::diff_paths(self.to.join(place), self.to.join(path).with_file_name(""));
        relative.filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".into())
    }
}

/// The path without `.` and `..`.
pub fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir {
            normal.pop();
        } else if step != Component::CurDir {
            normal.push(step);
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    /// Words as they are in the user's tree, and as they must be in the copy.
    const WORDS: [(&str, &str); 7] = [
        ("/u/app", "/copy"),
        ("/u/app/src", "/copy/src"),
        ("file:///u/app", "file:///copy"),
        ("#!/u/app/.venv/bin/python", "#!/copy/.venv/bin/python"),
        ("/u/app-old/src", "/u/app-old/src"),
        ("/u/app.git", "/u/app.git"),
        ("/mnt/u/app", "/mnt/u/app"),
    ];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_tree_is_redirected_and_its_neighbours_are_not(
            words in vec(select(&WORDS[..]), 0..6), separator in "[: \n\"']",
        ) {
            let (before, after): (Vec<_>, Vec<_>) = words.into_iter().unzip();
            let before = before.join(&separator);
            let redirect = Redirect { from: "/u/app".as_ref(), to: "/copy".as_ref() };
            prop_assert_eq!(redirect.string(&before).unwrap_or(before), after.join(&separator));
        }
    }
}
