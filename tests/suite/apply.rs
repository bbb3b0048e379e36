//! Applying a delegate's patch.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use codexd_harness::stdout;
use fastrand::Rng;
use serde_json::json;

use crate::{Steps, assert_says, tree, world};

const NAMES: [&[u8]; 10] = [
    b"a",
    b"b.txt",
    b"sp ace",
    b"-dash",
    b"q\"uo\\te",
    b"new\nline",
    b"caf\xe9",
    "語.md".as_bytes(),
    b"*",
    b":(top)",
];

fn content(random: &mut Rng) -> Vec<u8> {
    let lines = |end: &[u8], random: &mut Rng| {
        (0..random.usize(..30))
            .flat_map(|n| [format!("{n} $Id$").as_bytes(), end].concat())
            .collect()
    };
    match random.usize(..6) {
        0 => (0..random.usize(..20_000)).map(|_| random.u8(..)).collect(),
        1 => lines(b"\r\n", random),
        2 => lines(b"\xe9\n", random),
        3 => "\u{feff}wide\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect(),
        4 => [lines(b"\n", random), b"no final newline".to_vec()].concat(),
        _ => lines(b"\n", random),
    }
}

/// Adds, changes, renames and removes files, also where a directory was, and the reverse.
fn edit(top: &Path, random: &mut Rng, count: usize) {
    let clear = |path: &Path| _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    for _ in 0..count {
        let name = |random: &mut Rng| OsStr::from_bytes(NAMES[random.usize(..NAMES.len())]);
        let mut new = top.join(name(random));
        if random.bool() {
            if !new.symlink_metadata().is_ok_and(|there| there.is_dir()) {
                clear(&new);
                fs::create_dir(&new).unwrap();
            }
            new.push(name(random));
        }
        let existing = files(top).into_iter().filter(|(path, (mode, _))| {
            mode & 0o170_000 == 0o100_000 && *path != Path::new(".gitattributes")
        });
        let old = random.choice(existing.map(|(path, _)| top.join(path)).collect::<Vec<_>>());
        match (random.usize(..8), old) {
            (0, Some(old)) => clear(&old),
            (1, Some(old)) => _ = fs::rename(old, new),
            (2, Some(old)) => fs::set_permissions(
                old,
                fs::Permissions::from_mode(if random.bool() { 0o755 } else { 0o644 }),
            )
            .unwrap(),
            (3, Some(old)) => {
                fs::write(&old, [fs::read(&old).unwrap(), content(random)].concat()).unwrap()
            }
            (kind, _) => {
                clear(&new);
                if kind == 4 {
                    symlink(Path::new("..").join(name(random)), new)
                } else {
                    fs::write(new, content(random))
                }
                .unwrap();
            }
        }
    }
}

/// Git knows nothing of empty directories.
fn files(top: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let files = tree(top, false).into_iter().filter(|(_, (mode, _))| mode & 0o170_000 != 0o040_000);
    files.map(|(path, (mode, bytes))| (path, (mode & 0o170_100, bytes))).collect()
}

#[test]
fn after_delegate_and_apply_the_users_tree_equals_the_worktree_byte_for_byte() {
    let world = world();
    let editor = world.editor();
    let attributes = [
        "",
        "* text=auto eol=crlf",
        "* text ident",
        "*.md working-tree-encoding=ISO-8859-1\n*.txt -diff",
    ];
    for seed in 0..12 {
        let random = &mut Rng::with_seed(seed);
        world
            .write(world.repo.join(".gitattributes"), attributes[seed as usize % attributes.len()]);
        edit(&world.repo, random, 15);
        world.sh(&format!(
            "git config core.autocrlf {} && git add -A 2>&1 && git commit -qm next",
            seed % 3 == 0
        ));
        edit(&world.repo, random, 3);
        world.sh("git add -A 2>&1");
        edit(&world.repo, random, 4);

        let (gate, seen) = (format!("<<hold {seed}>>"), files(&world.repo));
        let job = editor.call("codex_delegate_async", json!({"task": gate}))["job_id"].take();
        world.model.await_asked(&gate);
        let worktree = world.sh(&format!(
            "ls -d ~/.local/state/codexd/repositories/*/slots/{}/tree/repo",
            job.as_str().unwrap()
        ));
        let worktree = Path::new(worktree.trim());
        assert!(files(worktree) == seen, "seed {seed}");
        edit(worktree, random, 12);
        let (expected, git) = (files(worktree), tree(&world.repo.join(".git"), true));
        world.model.open(&seed.to_string());
        let applied = editor.apply(&editor.outcome(&job));
        assert!(files(&world.repo) == expected, "seed {seed}: {applied}");
        assert!(tree(&world.repo.join(".git"), true) == git, "seed {seed}");
    }
}

#[test]
fn edits_made_since_are_merged_and_a_conflict_changes_nothing_and_names_the_files() {
    let world = world();
    world.sh("seq 20 | tee merged clash > deleted; chmod 600 merged; printf '\\0a' > bin; mkdir dir; echo x > dir/f; echo '*.o' > .gitignore");
    let editor = world.editor();
    let result = editor.delegate("sed -i s/^1$/codex/ merged clash deleted; printf '\\0c' > bin; echo c > both; rm -r dir; echo c > dir; mkdir link; echo c > link/f");
    let job = result["meta"]["job_id"].as_str().unwrap();
    world.sh("cp -a . ~/saved; sed -i s/^20$/user/ merged; sed -i s/^1$/user/ clash; rm deleted; printf '\\0u' > bin; echo u > both; echo u > dir/precious.o; ln -s ~ link");
    let before = tree(&world.repo, true);
    let refused = editor.apply(&result);
    assert_eq!(refused["error"]["code"], "patch_conflict");
    assert_eq!(
        refused["error"]["details"]["files"],
        json!(["bin", "both", "clash", "deleted", "dir", "link/f"])
    );
    assert_eq!(tree(&world.repo, true), before);

    world.sh("cp ~/saved/clash ~/saved/deleted ~/saved/bin .; rm both dir/precious.o link");
    let before = tree(&world.repo, true);
    assert_says(&stdout(&world.ctl(&["apply", "--check", job])), "merged");
    assert_eq!(tree(&world.repo, true), before);
    let points = world.points();
    let (trap, applying) =
        (points.trap("patch written"), editor.begin("codex_job_apply", json!({"job_id": job})));
    let held = trap.sprung();
    world.daemon().kill();
    drop(held);
    applying.ok();
    assert_eq!(
        world.sh("sed -n '1p;$p' merged; stat -c %a merged; cat dir link/f"),
        "codex\nuser\n600\nc\nc\n"
    );
}

#[test]
fn a_conflict_is_never_swallowed_and_a_follow_up_brings_only_its_own_changes() {
    let world = world();
    world.sh("seq 20 | tee a.txt b.txt > keep; git add .; git commit -qm more");
    let editor = world.editor();
    let first = editor.delegate("sed -i s/^2$/codex/ a.txt b.txt; rm keep; echo j > junk");
    editor.apply(&first);
    world.sh("git checkout -q .; rm junk; sed -i s/^2$/mine/ a.txt");
    assert_eq!(editor.apply(&first)["error"]["details"]["files"], json!(["a.txt"]));
    assert_eq!(world.sh("git status -s"), " M a.txt\n");

    let follow_up = |line: &str| {
        let arguments =
            json!({"job_id": first["meta"]["job_id"], "message": format!("<<run {line}>>")});
        editor.call("codex_job_reply", arguments)
    };
    let second = follow_up("sed -i s/^19$/later/ b.txt");
    assert_eq!(second["diffstat"], "b.txt | +1 -1\n1 file changed, +1 -1");
    assert_eq!(editor.apply(&second)["files"], json!(["b.txt"]));
    let undoing = follow_up("sed -i s/later/19/ b.txt");
    assert_says(&undoing["diff"], "-later");
    assert_says(&undoing["meta"]["diff_note"], "was applied");
    editor.apply(&undoing);
    assert_eq!(world.sh("git status -s"), " M a.txt\n");

    let unapplied = follow_up("echo u > u");
    assert_says(&follow_up("rm u")["meta"]["diff_note"], "undoes");
    assert_eq!(editor.apply(&unapplied)["files"], json!(["u"]));
}

#[test]
fn an_ignored_file_is_in_a_patch_only_if_it_was_moved_there() {
    let world = world();
    world.sh("mkdir old; touch old/__init__.py; echo terms > old/LICENSE; echo notes > n.txt; printf '.venv\\n*.log' > .gitignore");
    let line = "mkdir -p .venv/a; cp -p old/LICENSE .venv/a; rm -r old; touch .venv/__init__.py; echo terms > .venv/LICENSE; mv n.txt n.log";
    let editor = world.editor();
    let files = json!(["n.log", "n.txt", "old/LICENSE", "old/__init__.py"]);
    assert_eq!(editor.apply(&editor.delegate(line))["files"], files);
}

#[test]
fn a_patch_reaches_neither_codex_settings_nor_another_workspace_unasked() {
    let world = world();
    let editor = world.editor();
    let planted = editor.delegate("mkdir -p sub/.codex; echo x > sub/.codex/config.toml");
    assert_eq!(editor.apply(&planted)["error"]["details"]["required_profile"], "full");
    let plain = editor.delegate("echo x > made");
    let elsewhere = world.write("elsewhere/f", "").with_file_name("");
    for flags in [["--profile", "read-only"], ["--workspace", elsewhere.to_str().unwrap()]] {
        assert_eq!(world.editor_with(&flags).apply(&plain)["error"]["code"], "permission_denied");
    }
    assert_eq!(world.sh("ls"), "a.txt\n");
    assert_eq!(editor.apply(&editor.ask("hi"))["error"]["code"], "job_has_no_patch");
}

#[test]
fn scaffolded_and_moved_files_arrive_with_their_modes_and_again_after_an_undo() {
    let world = world();
    world.sh("seq 30 > a.txt; mkdir -m 700 private; echo s > private/f; chmod 600 private/f; echo '*.log' > .gitignore; echo l > t.log; git add -f .; git commit -qm more; sed -i s/^30$/user/ a.txt");
    let editor = world.editor();
    let result = editor.delegate("git init -q app; echo work > app/main; mv private/f private/g; mkdir fx; mv t.log fx; sed -i s/^1$/codex/ a.txt");
    editor.apply(&result);
    assert_eq!(
        world.sh("cat app/main fx/t.log; stat -c %a private private/g"),
        "work\nl\n700\n600\n"
    );
    world.sh("git checkout -q a.txt");
    assert_eq!(editor.apply(&result)["files"], json!(["a.txt"]));
    assert_eq!(world.sh("sed -n '1p;$p' a.txt"), "codex\n30\n");
}
