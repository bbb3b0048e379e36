//! An apply is whole or nothing, whenever the daemon goes down and whatever the disk does.

use std::fs;
use std::os::unix::fs::MetadataExt;

use codexd_harness::{Editor, World, stderr, until};
use serde_json::{Value, json};

use crate::{Mounted, Steps, assert_says, tree, world};

pub const POINTS: [&str; 4] = ["apply intended", "patch staged", "patch written", "apply recorded"];

/// Changes a file that the user has edited, deletes one, and swaps a file and a directory.
fn delegate(world: &World, editor: &Editor) -> Value {
    world.sh("seq 20 > a.txt; chmod 640 a.txt; mkdir dir; echo x | tee dir/f file > gone");
    let line =
        "sed -i s/^1$/codex/ a.txt; rm -r gone dir file; echo d > dir; mkdir file; echo f > file/f";
    let result = editor.delegate(line);
    world.sh("sed -i s/^20$/user/ a.txt");
    result
}

const APPLIED: &str = "codex\nuser\n640\nd\nf\na.txt\ndir\nfile\n";

fn look(world: &World) -> String {
    world.sh("sed -n '1p;$p' a.txt; stat -c %a a.txt; cat dir file/f; ls -A -I .git; find file -name '.*'")
}

/// Kills the caller and then the daemon, and returns with no daemon running.
fn crash_at(world: &World, point: &str, result: &Value) {
    let (points, editor) = (world.points(), world.editor());
    let trap = points.trap(point);
    editor.begin("codex_job_apply", json!({"job_id": result["meta"]["job_id"]}));
    let _held = trap.sprung();
    world.kill_all();
}

fn await_tidy(world: &World) {
    world.ctl(&["jobs"]);
    until("no temporary file is left", || world.sh("find . -name '.codexd-*'").is_empty());
}

#[test]
fn the_next_daemon_finishes_or_undoes_an_apply_by_itself() {
    for point in POINTS {
        let world = world();
        let result = delegate(&world, &world.editor());
        let before = tree(&world.repo, true);
        crash_at(&world, point, &result);
        await_tidy(&world);
        if point == "apply intended" {
            assert_eq!(tree(&world.repo, true), before);
            world.editor().apply(&result);
        }
        assert_eq!(look(&world), APPLIED, "{point}");
        assert_eq!(world.editor().apply(&result)["files"], json!([]), "{point}");
    }
}

#[test]
fn a_call_that_is_sent_again_is_told_what_was_changed() {
    for point in POINTS {
        let world = world();
        let (editor, points) = (world.editor(), world.points());
        let result = delegate(&world, &editor);
        let trap = points.trap(point);
        let call = editor.begin("codex_job_apply", json!({"job_id": result["meta"]["job_id"]}));
        let _held = trap.sprung();
        world.daemon().kill();
        assert_eq!(call.ok()["files"], json!(["a.txt", "dir", "dir/f", "file", "file/f", "gone"]));
        assert_eq!(look(&world), APPLIED, "{point}");
    }
}

#[test]
fn an_edit_that_comes_during_an_apply_or_after_its_crash_undoes_it_and_stays() {
    for crashes in [false, true] {
        let world = world();
        let (editor, points) = (world.editor(), world.points());
        let result = delegate(&world, &editor);
        let mut expected = tree(&world.repo, true);
        expected.get_mut(std::path::Path::new("a.txt")).unwrap().1.extend(b"late\n");
        if crashes {
            crash_at(&world, "patch staged", &result);
            world.sh("echo late >> a.txt");
            await_tidy(&world);
        } else {
            let trap = points.trap("patch staged");
            let call = editor.begin("codex_job_apply", json!({"job_id": result["meta"]["job_id"]}));
            let held = trap.sprung();
            world.sh("echo late >> a.txt");
            drop(held);
            assert_eq!(call.result()["error"]["details"]["files"], json!(["a.txt"]));
        }
        assert_eq!(tree(&world.repo, true), expected);
    }
}

#[test]
fn modes_follow_a_rename_with_edits_and_new_files_get_the_callers_umask() {
    let world = world();
    world.sh("mkdir -m 700 private; seq 100 > private/key; chmod 600 private/key; seq 9 > tool; chmod 640 tool; echo key > id; chmod 600 id");
    let ctl = |umask, words: &str| {
        world.sh(&format!("umask {umask}; {}/codexctl {words}", world.programs.display()))
    };
    let line = "mv private secret; echo more | tee -a secret/key; chmod +x tool; mkdir d; echo n | tee d/new d/run; chmod +x d/run; mv id id.old; echo stub > id";
    let job = ctl("000", &format!("delegate --detach '<<run {line}>>'"));
    world.ctl(&["wait", job.trim()]);
    ctl("027", &format!("apply {job}"));
    assert_eq!(
        world.sh("stat -c %a secret secret/key tool d d/new d/run id.old; ls"),
        "700\n600\n750\n750\n640\n750\n600\na.txt\nd\nid\nid.old\nsecret\ntool\n"
    );
}

#[test]
#[ignore = "needs root, to give files away and to mount a small file system"]
fn owners_stay_and_a_full_disk_or_a_file_that_cannot_be_replaced_changes_nothing() {
    let mut world = world();
    let disk = world.home.join("disk");
    let _mounted = Mounted::new(&world, &disk, "4m");
    world.sh("cp -a . ~/disk/repo");
    world.repo = disk.join("repo");
    world.sh("seq 2000 | tee a.txt b.txt > z.txt; chown 1234:5678 a.txt b.txt");
    let editor = world.editor();
    let result = editor.delegate("sed -i s/^1$/one/ a.txt z.txt; mv b.txt c.txt");
    world.sh("echo MINE >> a.txt");
    let before = tree(&world.repo, true);

    world.sh("cat /dev/zero > ../filler; true");
    assert_says(&editor.apply(&result)["error"]["message"], "No space left on device");
    assert_eq!(tree(&world.repo, true), before);
    // The last file fails only at its rename, when all others have been replaced.
    world.sh("rm ../filler; cp -a z.txt ../z; mount --bind ../z z.txt");
    let job = result["meta"]["job_id"].as_str().unwrap();
    let failed = world.ctl(&["apply", job]);
    world.sh("umount z.txt");
    assert_says(&stderr(&failed), "Nothing was changed");
    assert_eq!(tree(&world.repo, true), before);

    assert_eq!(editor.apply(&result)["ok"], true);
    for name in ["a.txt", "c.txt"] {
        let file = fs::metadata(world.repo.join(name)).unwrap();
        assert_eq!((file.uid(), file.gid()), (1234, 5678));
    }
    world.repo = world.home.clone();
}

#[test]
fn a_follow_up_says_so_when_an_earlier_patch_is_applied_after_its_diff_was_made() {
    let world = world();
    let editor = world.editor();
    let first = editor.call("codex_delegate", json!({"task": "<<run echo two > a.txt>>"}));
    let first = json!({"job_id": first["meta"]["job_id"]});
    let message = "<<run echo one > a.txt; echo n > n>>";
    let reply = json!({"job_id": first["job_id"], "message": message});
    let second = editor.call("codex_job_reply", reply);
    assert!(second["meta"]["diff_note"].is_null());
    editor.call("codex_job_apply", first);
    let note = &editor.outcome(&second["meta"]["job_id"])["meta"]["diff_note"];
    assert!(note.as_str().unwrap().contains("takes back"), "{note}");
}
