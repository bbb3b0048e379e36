use std::collections::BTreeMap;

use proptest::collection::btree_map;
use proptest::prelude::*;

use super::*;

type Tree = BTreeMap<PathBuf, String>;

/// Few names, so that files and directories often take each other's places.
fn tree() -> impl Strategy<Value = Tree> {
    btree_map("[ab](/[ab]){0,2}".prop_map(PathBuf::from), "[xy]", 0..6).prop_map(|all| {
        let is_file = |path: &PathBuf| !directories_above(path).any(|it| all.contains_key(it));
        all.clone().into_iter().filter(|(path, _)| is_file(path)).collect()
    })
}

fn read(top: &Path) -> Tree {
    let all = WalkDir::new(top).min_depth(1).into_iter().map(Result::unwrap);
    let read = |entry: walkdir::DirEntry| {
        let text = fs::read_to_string(entry.path()).unwrap_or("an empty directory".into());
        (entry.path().strip_prefix(top).unwrap().to_owned(), text)
    };
    let is_leaf = |path: &Path| fs::read_dir(path).map_or(true, |mut all| all.next().is_none());
    all.filter(|entry| is_leaf(entry.path())).map(read).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn from_any_step_it_can_be_finished_or_undone_and_spares_an_edit_made_meanwhile(
        old in tree(), new in tree(), crash: prop::sample::Index, undoes: bool,
        edited in proptest::option::of(any::<prop::sample::Index>()),
    ) {
        let [top, contents] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let top = top.path();
        for (path, text) in old.iter().map(|(path, text)| (top.join(path), &**text)) {
            crate::disk::put(&path, Some(text.as_bytes())).unwrap();
        }
        let edit = |path: &PathBuf| {
            let file = |text: &String| {
                let content = contents.path().join(text);
                fs::write(&content, text).unwrap();
                NewFile { content, is_executable: false, renamed_from: None }
            };
            Edit { path: path.clone(), old: Stamp::of(top, path), new: new.get(path).map(file) }
        };
        let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let edits: Vec<_> =
            paths.iter().filter(|it| old.get(**it) != new.get(**it)).map(|it| edit(it)).collect();
        let replacement = Replacement::plan(top, &edits, 0o022);
        replacement.stage(&edits, 0o022).unwrap();

        let steps = &replacement.steps;
        for (number, step) in steps.iter().enumerate().take(crash.index(steps.len() + 1)) {
            prop_assert!(replacement.take(number, step, None).unwrap());
            for path in &paths {
                let now = fs::read_to_string(top.join(path)).ok();
                prop_assert!(now.as_ref() == old.get(*path) || now.as_ref() == new.get(*path));
            }
        }
        let present = Vec::from_iter(paths.iter().filter(|path| top.join(path).is_file()));
        let edited = edited.filter(|_| !present.is_empty()).map(|it| top.join(it.get(&present)));
        edited.iter().for_each(|path| fs::write(path, "the user's").unwrap());

        let is_applied = !undoes && replacement.replace().is_ok();
        if !is_applied {
            replacement.undo().unwrap();
            replacement.undo().unwrap();
        }
        replacement.tidy();
        match edited {
            None => prop_assert_eq!(read(top), if undoes { old } else { new }),
            Some(path) => prop_assert_eq!(fs::read_to_string(path).unwrap(), "the user's"),
        }
        prop_assert!(read(top).keys().all(|path| !path.to_string_lossy().contains(".codexd")));
    }
}

#[test]
fn an_undo_keeps_a_deleted_file_whose_place_has_been_taken() {
    let top = tempfile::tempdir().unwrap();
    let top = top.path();
    let path = PathBuf::from("notes");
    fs::write(top.join(&path), "uncommitted").unwrap();
    let edits = [Edit { old: Stamp::of(top, &path), path: path.clone(), new: None }];
    let replacement = Replacement::plan(top, &edits, 0o022);
    replacement.stage(&edits, 0o022).unwrap();
    replacement.replace().unwrap();
    fs::write(top.join(&path), "later").unwrap();
    for _ in 0..2 {
        assert_eq!(replacement.undo().unwrap(), std::slice::from_ref(&path));
    }
    replacement.tidy();
    assert_eq!(Vec::from_iter(read(top).into_values()), ["later", "uncommitted"]);
}

#[test]
fn a_staged_file_that_was_deleted_is_not_taken_for_applied() {
    let [top, contents] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let top = top.path();
    let content = contents.path().join("new");
    fs::write(&content, "new").unwrap();
    let edits = ["a", "b"].map(|name| {
        fs::write(top.join(name), "old").unwrap();
        let new = NewFile { content: content.clone(), is_executable: false, renamed_from: None };
        Edit { path: name.into(), old: Stamp::of(top, name.as_ref()), new: Some(new) }
    });
    let replacement = Replacement::plan(top, &edits, 0o022);
    replacement.stage(&edits, 0o022).unwrap();
    fs::remove_file(replacement.new_file(1)).unwrap();
    assert!(matches!(replacement.replace(), Err(Fault::Changed(path)) if path == *"b"));
    assert!(replacement.undo().unwrap().is_empty());
    replacement.tidy();
    assert_eq!(Vec::from_iter(read(top).into_values()), ["old", "old"]);
}
