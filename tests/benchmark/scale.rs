//! Large loads, each beside what it is measured against.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use codexd_harness::processes::Process;
use codexd_harness::rows::{record_of, row_of};
use codexd_harness::{World, stdout, until};
use redb::{ReadableTable, TableDefinition};
use serde_json::{Value, json};

use crate::peer::Peer;
use crate::{by_turns, median, questions, show, timed, typical};

type Measure = fn(&World);

pub fn print(programs: &Path, only: Option<&str>) {
    println!(
        "| Measure | codexd | Against | Ratio | What it is measured against |\n|---|--:|--:|--:|---|"
    );
    let all: [(&str, Measure); 8] = [
        ("idle", idle),
        ("turns", turns),
        ("stored", stored),
        ("many", many),
        ("flood", flood),
        ("queue", queue),
        ("files", files),
        ("apply", apply),
    ];
    all.iter()
        .filter(|(name, _)| only.is_none_or(|only| only == *name))
        .for_each(|(_, measure)| measure(&World::new(programs)));
}

fn row(measure: &str, ours: f64, against: f64, what: &str) {
    println!("| {measure} | {} | {} | {:.2} | {what} |", show(ours), show(against), ours / against);
}

fn megabytes(process: &Process) -> f64 {
    process.own_memory() as f64 / 1000.0
}

/// A finished job, and the arguments that ask for its status.
fn finished(shim: &mut Peer) -> Value {
    let job =
        json!({"job_id": shim.call("codex_consult", json!({"question": "hi"}))["meta"]["job_id"]});
    sleep(Duration::from_secs(1));
    job
}

fn status_time(shim: &mut Peer, job: &Value) -> f64 {
    typical(500, || shim.call("codex_job_status", job.clone()))
}

fn idle(world: &World) {
    let (mut shim, mut bare) = (Peer::shim(world), Peer::bare(world));
    let job = finished(&mut shim);
    let (ours, cheapest) = by_turns(
        9,
        || status_time(&mut shim, &job),
        || typical(500, || bare.request("thread/loaded/list", json!({}))),
    );
    row("A status call, ms", ours, cheapest, "bare Codex's cheapest request");
    row(
        "A shim's own memory, MB",
        megabytes(&Process::of(shim.process.id()).unwrap()),
        2.0,
        "the target",
    );
    row("The idle daemon's own memory, MB", megabytes(&world.daemon()), 10.0, "the target");
}

fn turns(world: &World) {
    let (mut shim, mut bare) = (Peer::shim(world), Peer::bare(world));
    let reply = json!({"threadId": shim.call("codex", json!({"prompt": "hi"}))["threadId"], "prompt": "hi"});
    let thread = [bare.thread()];
    bare.turns(&thread, "hi");
    let (ours, theirs) = by_turns(
        31,
        || timed(|| shim.call("codex-reply", reply.clone())).0,
        || timed(|| bare.turns(&thread, "hi")).0,
    );
    row("A follow-up, ms", ours, theirs, "bare Codex");
    for (what, count, rounds) in [("A question", 1, 31), ("16 questions at once", 16, 9)] {
        let ask = || questions(world, &mut shim, count);
        let (ours, theirs) = by_turns(rounds, ask, || timed(|| bare.questions(count)).0);
        row(&format!("{what}, ms"), ours, theirs, "bare Codex");
    }
}

fn stored(world: &World) {
    let mut shim = Peer::shim(world);
    let job = finished(&mut shim);
    let mut measure = || {
        let restart = median(
            (0..5)
                .map(|_| {
                    world.ctl(&["stop"]);
                    timed(|| shim.call("codex_job_status", job.clone())).0
                })
                .collect(),
        );
        let question = median(
            (0..5)
                .map(|_| {
                    finished(&mut shim);
                    timed(|| shim.call("codex_consult", json!({"question": "hi"}))).0
                })
                .collect(),
        );
        [
            ("Start of the daemon", restart),
            ("A question", question),
            ("A status call", status_time(&mut shim, &job)),
            ("A list of 10", typical(50, || shim.call("codex_job_list", json!({"limit": 10})))),
            (
                "A list that matches none",
                typical(5, || shim.call("codex_job_list", json!({"status": "running"}))),
            ),
            ("`codexctl status`", typical(9, || world.ctl(&["status"]))),
        ]
    };
    let few = measure();
    for jobs in [0..10_000, 10_000..100_000] {
        let count = jobs.end;
        copy_job(world, job["job_id"].as_str().unwrap(), jobs);
        for ((what, many), (_, few)) in measure().into_iter().zip(few) {
            row(&format!("{what} with {count} stored jobs, ms"), many, few, "with 11");
        }
    }
}

/// Gives the store copies of a job, which is quicker than running so many.
fn copy_job(world: &World, id: &str, numbers: std::ops::Range<usize>) {
    world.ctl(&["stop"]);
    let store = codexd_harness::eventually("the store is free", || {
        redb::Database::open(world.state().join("store.redb")).ok()
    });
    let write = store.begin_write().unwrap();
    for name in ["jobs", "job_outcomes", "job_order", "job_groups"] {
        let mut table = write.open_table(TableDefinition::<&str, &[u8]>::new(name)).unwrap();
        let read = |(key, value): (redb::AccessGuard<&str>, redb::AccessGuard<&[u8]>)| {
            (key.value().to_owned(), record_of(value.value()).to_string())
        };
        let (key, record) = table
            .iter()
            .unwrap()
            .map(Result::unwrap)
            .map(read)
            .find(|(key, _)| key.ends_with(id))
            .unwrap();
        for copy in numbers
            .clone()
            .map(|number| format!("{:020x}", (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
        {
            let key = key.replace(id, &copy);
            table.insert(&*key, &*row_of(name, &key, &record.replace(id, &copy))).unwrap();
        }
    }
    write.commit().unwrap();
}

fn many(world: &World) {
    world.settings("max_running_jobs = 64");
    let mut first = Peer::shim(world);
    let job = finished(&mut first);
    let alone = status_time(&mut first, &job);
    let mut shims: Vec<_> = (0..100).map(|_| Peer::shim(world)).collect();
    shims.iter_mut().for_each(|shim| _ = shim.call("codex_job_status", job.clone()));
    row("A status call beside 100 connections, ms", status_time(&mut first, &job), alone, "alone");
    let ours = typical(3, || {
        shims[..64]
            .iter_mut()
            .for_each(|shim| shim.begin("codex_consult", json!({"question": "hi"})));
        shims[..64].iter_mut().for_each(|shim| _ = shim.finish());
    });
    until("all is cleaned up", || world.status()["jobs"] == json!([]));
    let mut bare = Peer::bare(world);
    let theirs = typical(3, || bare.questions(64));
    row("64 questions at once, ms", ours, theirs, "bare Codex");
}

fn flood(world: &World) {
    let (mut shim, mut other, mut bare) = (Peer::shim(world), Peer::shim(world), Peer::bare(world));
    let job = finished(&mut shim);
    let (quiet, daemon) = (status_time(&mut other, &job), world.daemon());
    let before = megabytes(&daemon);
    let loads = [
        ("A turn of 200,000 deltas", "<<stream 200000>>".to_owned()),
        (
            "100 MB of command output",
            // Without the pause, Codex often streams none of it.
            "<<run sleep 0.2; yes 0123456789012345678901234567890123456789012345678 | head -c 100000000>>"
                .to_owned(),
        ),
        ("A prompt of 1 MB", "word ".repeat(199_000)),
    ];
    let (is_over, mut times, mut sizes) = (AtomicBool::new(false), Vec::new(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            shim.call("codex_consult", json!({"question": loads[0].1, "wait_seconds": 600}));
            is_over.store(true, Relaxed);
        });
        while !is_over.load(Relaxed) {
            times.push(timed(|| other.call("codex_job_status", job.clone())).0);
            sizes.push(megabytes(&daemon));
            sleep(Duration::from_millis(2));
        }
    });
    row("A status call during 200,000 deltas, ms", median(times), quiet, "when idle");
    let after = |tenths: usize| sizes[sizes.len() * tenths / 10];
    row("The daemon's own memory 90% through them, MB", after(9), after(3), "30% through");
    let peak = sizes.iter().copied().fold(0.0, f64::max);
    row("Its peak, as the answer of 1.5 MB is stored, MB", peak, before, "before");
    for (what, prompt) in &loads {
        let question = json!({"question": prompt, "wait_seconds": 600});
        let mut ask_bare = || {
            let thread = bare.thread();
            bare.turns(&[thread], prompt);
        };
        let (ours, theirs) = by_turns(
            5,
            || timed(|| shim.call("codex_consult", question.clone())).0,
            || timed(&mut ask_bare).0,
        );
        row(&format!("{what}, ms"), ours, theirs, "bare Codex");
        world.model.take_requests();
    }
    // It reads none of its replies.
    (0..300).for_each(|_| shim.begin("codex_tools", json!({})));
    sleep(Duration::from_secs(2));
    row(
        "A status call beside a client that does not read, ms",
        status_time(&mut other, &job),
        quiet,
        "alone",
    );
}

fn queue(world: &World) {
    world.settings("max_running_jobs = 1");
    let (editor, question) = (world.editor(), json!({"question": "<<hold never>>"}));
    let start = |_| editor.begin("codex_consult_async", question.clone());
    Vec::from_iter((0..1001).map(start)).into_iter().for_each(|job| _ = job.ok());
    sleep(Duration::from_secs(2));
    let memory = megabytes(&world.daemon());
    row("The daemon's own memory with 1,000 queued jobs, MB", memory, 10.0, "the idle target");
}

fn files(world: &World) {
    for (directory, file) in
        (0..500).flat_map(|directory| (0..100).map(move |file| (directory, file)))
    {
        world.write(
            world.repo.join(format!("d{directory}/{file}")),
            &format!("{directory} {file}\n").repeat(40),
        );
    }
    world.sh("git add . && git -c gc.auto=0 commit -qm many && git gc -q && for f in $(seq 20); do echo x >> d1/$f; done");
    let mut shim = Peer::shim(world);
    let job = finished(&mut shim);
    let mut settled = |tool: &str, arguments: Value| {
        let (time, _) = timed(|| shim.call(tool, arguments));
        until("it is cleaned up", || world.status()["jobs"] == json!([]));
        time
    };
    let (git, _) = timed(|| {
        world.sh("git worktree add -q ~/plain && cd ~/plain && echo x > made && git add -A && git diff --cached")
    });
    let task = json!({"task": "<<run echo x > made>>", "wait_seconds": 600});
    row(
        "The first delegate in 50,000 files, ms",
        settled("codex_delegate", task.clone()),
        git,
        "git's own `worktree add`, `add` and `diff`",
    );
    row(
        "A later one, ms",
        median((0..5).map(|_| settled("codex_delegate", task.clone())).collect()),
        git,
        "the same",
    );
    let question = median(
        (0..5)
            .map(|_| settled("codex_job_reply", json!({"job_id": job["job_id"], "message": "hi"})))
            .collect(),
    );
    let paths = Vec::from_iter((0..2000).map(|file| format!("d{}/{}", file / 100, file % 100)));
    let listed = world.write("paths", &paths.join("\n"));
    let by_git =
        format!("git ls-files $(cat {0}) && git diff HEAD -- $(cat {0})", listed.display());
    row(
        "A review that names 2,000 of them, ms",
        settled("codex_review_changes", json!({"paths": paths})),
        timed(|| world.sh(&by_git)).0 + question,
        "`git ls-files`, `git diff` and a question",
    );
    let git = typical(5, || world.sh("git status -s && git diff HEAD"));
    row(
        "A review of 20 of them, ms",
        median((0..5).map(|_| settled("codex_review_changes", json!({}))).collect()),
        git + question,
        "`git status`, `git diff` and a question",
    );
}

fn apply(world: &World) {
    world.sh(
        "for f in $(seq 2000); do seq $f $((f + 50)) > f$f; done; git add . && git commit -qm many",
    );
    let mut shim = Peer::shim(world);
    for count in [3, 2000] {
        let task = format!("<<run for f in $(seq {count}); do echo more | tee -a f$f; done>>");
        let mut once = || {
            let done = shim.call("codex_delegate", json!({"task": task, "wait_seconds": 600}));
            let job = done["meta"]["job_id"].as_str().unwrap();
            world.write("patch", &stdout(&world.ctl(&["diff", job])));
            sleep(Duration::from_secs(2));
            let git =
                timed(|| world.sh("git apply ~/patch && git diff --name-only | xargs sync")).0;
            world.sh("git checkout -q .");
            let ours = timed(|| shim.call("codex_job_apply", json!({"job_id": job}))).0;
            world.sh("git checkout -q .");
            (ours, git)
        };
        let (ours, git) = (0..5).map(|_| once()).unzip();
        let what = format!("An apply of {count} files of 2,000, ms");
        row(&what, median(ours), median(git), "`git apply`, and `sync` of those files");
    }
}
