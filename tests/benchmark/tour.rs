//! Every operation, in an order in which each has what it needs.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use codexd_harness::World;
use serde_json::{Value, json};

use crate::peer::Peer;
use crate::{median, show, timed};

const ROUNDS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Mcp,
    Cli,
    Bare,
}

struct Tour<'a> {
    world: &'a World,
    shim: Peer,
    way: Way,
    times: BTreeMap<String, [Vec<f64>; 3]>,
}

pub fn print(programs: &Path) {
    let world = World::new(programs);
    world.codex_settings("features.default_mode_request_user_input = true");
    let mut tour =
        Tour { world: &world, shim: Peer::shim(&world), way: Way::Mcp, times: BTreeMap::new() };
    for round in 0..2 * (ROUNDS + 1) {
        tour.way = if round % 2 == 0 { Way::Mcp } else { Way::Cli };
        tour.jobs(round);
        tour.exec();
        tour.threads();
        tour.coordination(round);
    }
    let mut bare = Peer::bare(&world);
    (0..=ROUNDS).for_each(|_| tour.bare(&mut bare));
    for tool in tour.shim.call("codex_tools", json!({}))["tools"].as_array().unwrap() {
        let name = tool["name"].as_str().unwrap();
        assert!(
            tour.times.contains_key(name) || name.starts_with("codex_app_native"),
            "{name} is not timed"
        );
    }
    println!("| Operation, ms | MCP | `codexctl` | Bare Codex |\n|---|--:|--:|--:|");
    for (name, times) in tour.times {
        // The first round warms up.
        let cells = times.map(|times| {
            if times.is_empty() { String::new() } else { show(median(times[1..].to_vec())) }
        });
        println!("| `{name}` | {} |", cells.join(" | "));
    }
}

impl Tour<'_> {
    /// Times a call, and returns its result.
    fn call(&mut self, name: &str, arguments: Value) -> Value {
        let tool =
            if name.starts_with("codex") { name.to_owned() } else { format!("codex_{name}") };
        let mut result = self.time(&tool, self.way, |tour| match tour.way {
            Way::Cli => {
                let output = tour.world.ctl(&["call", &tool, &arguments.to_string()]);
                assert!(output.status.success(), "{tool}: {output:?}");
                serde_json::from_slice(&output.stdout).unwrap()
            }
            _ => tour.shim.call(&tool, arguments),
        });
        result.get_mut("result").map(Value::take).unwrap_or(result)
    }

    fn time<T>(&mut self, name: &str, way: Way, work: impl FnOnce(&mut Self) -> T) -> T {
        let (time, result) = timed(|| work(self));
        self.times.entry(name.to_owned()).or_default()[way as usize].push(time);
        // What goes on after a reply, such as the start of the next thread, is not the next call's.
        sleep(Duration::from_millis(if time > 20.0 { 120 } else { 5 }));
        result
    }

    /// A step that only prepares another.
    fn prepare(&mut self, name: &str, arguments: Value) -> Value {
        let mut result = self.shim.call(&format!("codex_{name}"), arguments);
        sleep(Duration::from_millis(120));
        result.get_mut("result").map(Value::take).unwrap_or(result)
    }

    fn jobs(&mut self, round: usize) {
        for name in ["status", "models", "capabilities", "error_envelope", "job_list", "tools"] {
            self.call(name, json!({}));
        }
        self.call("call", json!({"name": "codex_exec_list"}));
        self.world.write(self.world.repo.join("a.txt"), &format!("round {round}\n"));
        let task = json!({"task": format!("<<run echo {round} > made>>")});
        self.call("dry_run", json!({}));
        self.call("delegate_dry_run", task.clone());
        for (name, arguments) in [
            ("consult", json!({"question": "hi"})),
            ("review_changes", json!({})),
            ("delegate", task),
        ] {
            let started = json!({"job_id": self.call(&format!("{name}_async"), arguments.clone())["job_id"], "wait_seconds": 50});
            self.prepare("job_result", started);
            let job = json!({"job_id": self.call(name, arguments)["meta"]["job_id"]});
            match name {
                "consult" => drop(
                    self.call("job_reply", json!({"job_id": job["job_id"], "message": "more"})),
                ),
                "delegate" => drop(self.call("job_apply", job)),
                _ => ["job_status", "job_result", "job_consume_result"]
                    .iter()
                    .for_each(|name| _ = self.call(name, job.clone())),
            }
        }
        let held = self.prepare("consult_async", json!({"question": "<<hold never>>"}));
        self.call("job_cancel", json!({"job_id": held["job_id"]}));
        let thread = self.call("codex", json!({"prompt": "hi"}))["threadId"].take();
        self.call("codex-reply", json!({"threadId": thread, "prompt": "more"}));
        let transcript = self.world.transcript(&round.to_string(), &format!("round {round}"));
        self.call("transfer", json!({"transcript_path": transcript}));
        self.world.sh("git add -A && git commit -qm round");
    }

    fn exec(&mut self) {
        let session =
            json!({"session_id": self.call("exec_start", json!({"prompt": "hi"}))["session_id"]});
        let thread = self.prepare(
            "exec_result",
            json!({"session_id": session["session_id"], "wait_seconds": 50}),
        )["upstream_session_id"]
            .take();
        self.call("exec_list", json!({}));
        ["exec_events", "exec_result", "exec_release"]
            .iter()
            .for_each(|name| _ = self.call(name, session.clone()));
        let resumed = self.call(
            "exec_resume",
            json!({"upstream_session_id": thread, "prompt": "<<hold never>>"}),
        );
        self.call("exec_cancel", json!({"session_id": resumed["session_id"]}));
    }

    fn threads(&mut self) {
        let id = self.call("app_thread_start", json!({}))["thread"]["id"].take();
        let on = |mut arguments: Value| {
            arguments["thread_id"] = id.clone();
            arguments
        };
        let question = json!({"questions": [{"id": "q", "header": "Q", "question": "Which?", "options": [{"label": "a", "description": "a"}]}]});
        for (script, answer) in [
            ("escalate true".to_owned(), "app_approvals_respond"),
            (
                format!("function message_user.request_user_input {question}"),
                "app_requests_respond",
            ),
        ] {
            self.prepare("app_turn_start", on(json!({"prompt": format!("<<{script}>>")})));
            let request = self.prepare("app_turn_wait", on(json!({})))["pending"][0].take();
            self.call("app_approvals_read", json!({"approval_id": request["id"]}));
            self.call(answer, request["decline"]["arguments"].clone());
            self.prepare("app_turn_wait", on(json!({})));
        }
        self.call(
            "app_review_start",
            on(json!({"target": {"type": "custom", "instructions": "hi"}})),
        );
        self.prepare("app_turn_wait", on(json!({})));
        let turn =
            self.call("app_turn_start", on(json!({"prompt": "<<hold never>>"})))["turn"]["id"]
                .take();
        self.prepare("app_turn_wait", on(json!({"wait_seconds": 0})));
        self.call("app_turn_steer", on(json!({"expected_turn_id": turn, "prompt": "more"})));
        self.call("app_turn_interrupt", on(json!({"turn_id": turn})));
        self.prepare("app_turn_wait", on(json!({})));
        self.call("app_goal_set", on(json!({"objective": "o", "status": "paused"})));
        let about_it = "turn_wait goal_get goal_clear events_read thread_read thread_turns_list thread_items_list thread_recent handoff_diagnose thread_fork thread_release thread_reclaim";
        about_it.split(' ').for_each(|name| _ = self.call(&format!("app_{name}"), on(json!({}))));
        let about_all = "app_thread_list app_thread_loaded_list app_models_list app_skills_list app_apps_list app_status app_runtimes_list \
            app_runtimes_history app_approvals_list app_requests_list app_methods_list protocol_methods_list";
        about_all.split_whitespace().for_each(|name| _ = self.call(name, json!({})));
        for name in ["app_methods_describe", "protocol_methods_describe", "app_methods_call"] {
            self.call(name, json!({"method": "model/list"}));
        }
        self.call("app_runtimes_cleanup_preview", json!({}));
        self.call("app_runtimes_cleanup_perform", json!({"confirm_cleanup": true}));
        let plan = self.call("app_ownership_reconcile_preview", json!({}));
        let confirmed =
            json!({"expected_plan_digest": plan["plan_digest"], "confirm_reconciliation": true});
        self.call("app_ownership_reconcile_perform", confirmed);
        let alone = self.prepare("app_thread_start", json!({"sandbox": "danger-full-access"}))["thread"]["id"].take();
        let runtimes = self.prepare("app_runtimes_list", json!({}))["runtimes"].take();
        let runtime = runtimes
            .as_array()
            .unwrap()
            .iter()
            .find(|runtime| runtime["threads"] == json!([alone]))
            .unwrap();
        ["app_runtimes_inspect", "app_runtimes_stop"]
            .iter()
            .for_each(|name| _ = self.call(name, json!({"runtime_id": runtime["id"]})));
        self.call("app_runtime_stop", json!({}));
        self.prepare("consult", json!({"question": "a new runtime for the next round"}));
    }

    fn coordination(&mut self, round: usize) {
        let at = |record: &Value, id: &str, mut arguments: Value| {
            (arguments[id], arguments["expected_revision"]) =
                (record["id"].clone(), record["revision"].clone());
            arguments
        };
        let terms = |parent: &Value| {
            let criteria = json!([{"description": "d", "check": "true"}]);
            json!({"objective": "o", "accepted_scope": "s", "acceptance_criteria": criteria, "required_evidence_kinds": [], "parent_run_id": parent})
        };
        let mut parent = self.call("run_create", terms(&Value::Null));
        let mut child = self.call("run_create", terms(&parent["id"]));
        child = self
            .call("run_record", at(&child, "run_id", json!({"event": "planning", "summary": "s"})));
        for name in ["run_verify", "run_evaluate", "run_accept"] {
            child = self.call(name, at(&child, "run_id", json!({})));
        }
        let evidence = json!({"child_run_id": child["id"], "child_evidence_ids": ["evidence-1"], "criterion_id": "criterion-1"});
        parent = self.call("run_reconcile", at(&parent, "parent_run_id", evidence));
        self.call("run_transition", at(&parent, "run_id", json!({"action": "cancel"})));
        self.call("run_read", json!({"run_id": child["id"]}));

        let mut lease = self.call("worktree_leases_acquire", json!({"agent_id": "a"}));
        lease = self.call("worktree_leases_heartbeat", at(&lease, "lease_id", json!({})));
        self.call("worktree_leases_read", json!({"lease_id": lease["id"]}));
        let mut tree = self.call(
            "worktree_provision_plan",
            json!({"agent_id": "b", "branch": format!("b{round}"), "parent_lease_id": lease["id"]}),
        );
        tree = self.call(
            "worktree_provision_perform",
            at(&tree, "plan_id", json!({"confirm_provision": true})),
        );
        self.call("worktree_leases_release", at(&lease, "lease_id", json!({"reason": "r"})));
        self.prepare("worktree_leases_release", json!({"lease_id": tree["lease_id"], "expected_revision": 1, "reason": "r", "workspace_root": tree["path"]}));
        self.call("worktree_managed_read", json!({"managed_worktree_id": tree["id"]}));
        tree = self.call("worktree_remove_plan", json!({"managed_worktree_id": tree["id"]}));
        self.call(
            "worktree_remove_perform",
            at(&tree, "managed_worktree_id", json!({"confirm_remove": true})),
        );
        self.call("worktree_leases_cleanup_perform", json!({"confirm_cleanup": true}));
        for name in [
            "worktree_leases_cleanup_preview",
            "run_list",
            "worktree_leases_list",
            "worktree_managed_list",
            "diagnostics_snapshot",
            "diagnostics_history",
        ] {
            self.call(name, json!({}));
        }
    }

    fn bare(&mut self, bare: &mut Peer) {
        self.time("codex_consult", Way::Bare, |_| {
            let thread = bare.thread();
            bare.turns(&[thread], "hi");
        });
        let thread = [self.time("codex_app_thread_start", Way::Bare, |_| bare.thread())];
        bare.turns(&thread, "hi");
        self.time("codex-reply", Way::Bare, |_| bare.turns(&thread, "more"));
        let on = json!({"threadId": thread[0]});
        for (ours, method, params) in [
            (
                "goal_set",
                "thread/goal/set",
                json!({"threadId": thread[0], "objective": "o", "status": "paused"}),
            ),
            ("goal_get", "thread/goal/get", on.clone()),
            ("goal_clear", "thread/goal/clear", on.clone()),
            ("thread_read", "thread/read", on.clone()),
            ("thread_turns_list", "thread/turns/list", on.clone()),
            ("thread_items_list", "thread/items/list", on.clone()),
            ("thread_fork", "thread/fork", on.clone()),
            ("thread_list", "thread/list", json!({})),
            ("thread_loaded_list", "thread/loaded/list", json!({})),
            ("models_list", "model/list", json!({})),
            ("methods_call", "model/list", json!({})),
            ("skills_list", "skills/list", json!({})),
            ("apps_list", "app/list", json!({})),
            (
                "turn_start",
                "turn/start",
                json!({"threadId": thread[0], "input": [{"type": "text", "text": "<<hold never>>"}]}),
            ),
        ] {
            self.time(&format!("codex_app_{ours}"), Way::Bare, |_| bare.request(method, params));
        }
    }
}
