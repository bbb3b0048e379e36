//! Makes the fixture of a release: a small store with every kind of record, and what that release
//! replies when it reads them.
//!
//!     cargo run --example pin-release -- RELEASED_PROGRAMS tests/released/format-N
//!
//! The fixture holds paths below `HOME`, so give it a neutral one.

use std::path::{Path, PathBuf};
use std::{env, fs};

use codexd_harness::{World, until};
use serde_json::{Value, json};

fn main() {
    let [programs, fixture] = [1, 2].map(|n| PathBuf::from(env::args().nth(n).expect("two paths")));
    let world = World::new(&programs.canonicalize().unwrap());
    let mut reads = Vec::new();
    reads.extend(jobs(&world));
    reads.extend(threads(&world));
    reads.extend(coordination(&world));
    reads.extend(access(&world));
    world.ctl(&["stop"]);
    reads.push(("codex.app.runtimes.history", json!({})));
    let read = |(name, arguments): (&str, Value)| {
        let reply = call(&world, name, &arguments);
        json!({"name": name, "arguments": arguments, "reply": reply})
    };
    let reads: Vec<_> = reads.into_iter().map(read).collect();
    let interrupted = crash_in_the_middle(&world);

    fs::create_dir_all(&fixture).unwrap();
    let replies = json!({"reads": reads, "interrupted_job": interrupted});
    fs::write(fixture.join("replies.json"), format!("{replies:#}\n")).unwrap();
    pack(&world, &fixture.canonicalize().unwrap());
}

type Reads = Vec<(&'static str, Value)>;

fn call(world: &World, name: &str, arguments: &Value) -> Value {
    let output = world.ctl(&["call", name, &arguments.to_string()]);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{name}: {output:?}"))
}

fn result(world: &World, name: &str, arguments: Value) -> Value {
    let mut reply = call(world, name, &arguments);
    assert_eq!(reply["ok"], true, "{name}: {reply}");
    reply["result"].take()
}

fn jobs(world: &World) -> Reads {
    let job = |name, arguments| call(world, name, &arguments)["meta"]["job_id"].take();
    world.sh("echo three >> a.txt; echo TOKEN=x > .env");
    let delegate = job("codex_delegate", json!({"task": "<<run echo new > b.txt>>"}));
    call(world, "codex_job_apply", &json!({"job_id": delegate}));
    let follow_up =
        job("codex_job_reply", json!({"job_id": delegate, "message": "<<run echo more > c.txt>>"}));
    let consumed = job("codex_consult", json!({"question": "hi", "idempotency_key": "used"}));
    call(world, "codex_job_consume_result", &json!({"job_id": consumed}));
    let mut reads: Reads =
        [&delegate, &follow_up].map(|id| ("codexd.job.patch", json!({"job_id": id}))).into();
    let others = [
        job("codex_consult", json!({"question": "<<run ls>> <<say An answer.>>"})),
        job("codex_consult", json!({"question": "<<limit 4102444800>>"})),
        job("codex_consult", json!({"question": "<<stall So far>>", "timeout_seconds": 2})),
        job("codex_review_changes", json!({})),
    ];
    for id in [delegate, follow_up].into_iter().chain(others) {
        reads.push(("codex_job_result", json!({"job_id": id, "detail": "full"})));
        reads.push(("codex_job_status", json!({"job_id": id})));
        reads.push(("codexd.events", json!({"work_id": id, "after_cursor": 0, "wait": false})));
    }
    reads
}

fn threads(world: &World) -> Reads {
    let session = result(world, "codex.exec.start", json!({"prompt": "<<run ls>> <<say Done.>>"}));
    let session = json!({"session_id": session["session_id"]});
    let wait = json!({"session_id": session["session_id"], "wait_seconds": 50});
    result(world, "codex.exec.result", wait);
    let thread = result(world, "codex.app.thread.start", json!({}))["thread"]["id"].take();
    let turn = json!({"thread_id": thread, "prompt": "<<escalate touch approved>> <<say Ran.>>"});
    result(world, "codex.app.turn.start", turn);
    let wait = || result(world, "codex.app.turn.wait", json!({"thread_id": thread}));
    world.ctl(&["approve", wait()["pending"][0]["id"].as_str().unwrap()]);
    wait();
    result(world, "codex.app.native.command.exec", json!({"params": {"command": ["true"]}}));
    vec![
        ("codex.exec.list", json!({})),
        ("codex.exec.result", session.clone()),
        ("codex.exec.events", session),
        ("codex.app.approvals.list", json!({})),
        ("codex.app.events.read", json!({})),
        ("codexd.thread.list", json!({})),
        ("codexd.complete", json!({"kind": "thread", "prefix": thread})),
        ("codex.app.events.read", json!({"after_cursor": 3, "max_results": 2})),
    ]
}

fn coordination(world: &World) -> Reads {
    world.sh("git add -A && git commit -qm second");
    let criteria = json!([{"description": "It has b.txt", "check": "test -f b.txt"}]);
    let terms = json!({
        "objective": "Add a file", "accepted_scope": ["b.txt"], "acceptance_criteria": criteria,
        "required_evidence_kinds": ["test"],
    });
    let at = |run: Value| json!({"run_id": run["id"], "expected_revision": run["revision"]});
    let run = result(world, "codex.run.create", terms.clone());
    let run = result(world, "codex.run.verify", at(run));
    let run = result(world, "codex.run.accept", at(run));
    let mut watched = terms;
    watched["thread_id"] = call(world, "codex", &json!({"prompt": "hi"}))["threadId"].take();
    result(world, "codex.run.create", watched);

    let lease = result(world, "codex.worktree.leases.acquire", json!({"agent_id": "lead"}));
    let plan = json!({"agent_id": "child", "branch": "topic", "parent_lease_id": lease["id"]});
    let plan = result(world, "codex.worktree.provision.plan", plan);
    let perform = json!({"plan_id": plan["id"], "expected_revision": 1, "confirm_provision": true});
    result(world, "codex.worktree.provision.perform", perform);
    let release = json!({"lease_id": lease["id"], "expected_revision": 1, "reason": "done"});
    result(world, "codex.worktree.leases.release", release);
    vec![
        ("codex.run.read", json!({"run_id": run["id"]})),
        ("codex.worktree.leases.read", json!({"lease_id": lease["id"]})),
        ("codex.worktree.managed.list", json!({})),
    ]
}

fn access(world: &World) -> Reads {
    world.ctl(&["subject", "add", "agent", "--profile", "read-only"]);
    let row = json!({"table": "codexApprovals", "id": "1", "columns": {"state": "approved"}});
    let mut import = json!({"subject": "local", "rows": [row]});
    import["plan_digest"] = call(world, "codexd.import", &import)["plan_digest"].take();
    call(world, "codexd.import", &import);
    vec![("codexd.subject.list", json!({})), ("codex.diagnostics.history", json!({}))]
}

/// Leaves the records that only work under way has, and returns the job's id.
fn crash_in_the_middle(world: &World) -> Value {
    let question = json!({"question": "<<hold for-ever>>"});
    let job = call(world, "codex_consult_async", &question)["job_id"].take();
    world.model.await_asked("for-ever");
    let status = || call(world, "codex_job_status", &json!({"job_id": job}));
    until("the job runs", || status()["status"] == "running");
    world.kill_all();
    job
}

fn pack(world: &World, fixture: &Path) {
    let mut gzip = world.command("gzip");
    gzip.args(["--best", "--no-name", "--stdout"]).arg(world.state().join("store.redb"));
    fs::write(fixture.join("store.redb.gz"), gzip.output().unwrap().stdout).unwrap();
}
