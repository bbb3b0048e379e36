//! The campaign's work on a repository, whose files must come through byte for byte.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use codexd_harness::{Editor, World, eventually, until};
use serde_json::{Value, json};

use super::{Kind, Work, is_expected, is_unstarted};
use crate::{Steps, items, tree};

/// Enough files that a kill at a random moment can fall among them.
const SETUP: &str = "git init -q -b main && mkdir d && seq 30 | tee $(seq -f d/%g 60) \
    && git add . && git commit -qm first && sed -i s/^30$/mine/ d/1? && chmod 600 d/2? && echo u > untracked";
const TASK: &str = "sed -i s/^1$/codex/ d/*; mv d/21 moved; rm d/22; mkdir new; echo n > new/f";

type Files = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub struct Project {
    top: PathBuf,
    before: Files,
    /// What the task makes of them.
    after: Files,
    /// The job, the worktree or the run, once a call has returned it.
    id: Value,
    /// What the apply was told, if it was sent and got a reply.
    applied: Option<Option<bool>>,
}

impl Project {
    pub fn new(world: &World, number: usize) -> Self {
        let [top, model] = ["project", "model"].map(|it| world.home.join(format!("{it}{number}")));
        world.sh(&format!(
            "mkdir {top:?} && cd {top:?} && {SETUP} && cp -a . {model:?} && cd {model:?} && {TASK}"
        ));
        let (before, after) = (tree(&top, false), tree(&model, false));
        Self { top, before, after, id: Value::Null, applied: None }
    }

    /// Nothing, from where its shim is killed or a call fails.
    pub fn begin(
        &mut self,
        kind: Kind,
        say: &str,
        call: impl Fn(&str, Value) -> Option<Value>,
    ) -> Option<()> {
        let top = self.top.clone();
        let here = |tool, mut arguments: Value| {
            arguments["workspace_root"] = json!(top);
            call(tool, arguments).filter(|reply| reply["ok"] == true)
        };
        let result = |tool, arguments| Some(here(tool, arguments)?["result"].take());
        match kind {
            Kind::Review => {
                self.id =
                    here("codex_review_changes_async", json!({"focus": say}))?["job_id"].take();
            }
            Kind::Delegate | Kind::Apply => {
                let check =
                    (kind == Kind::Delegate).then_some("test -e new/f && echo litter >> d/1");
                let task = json!({"task": format!("<<run {TASK}>> {say}"), "check": check});
                self.id = here("codex_delegate_async", task)?["job_id"].take();
                if kind == Kind::Apply {
                    here("codex_job_result", json!({"job_id": self.id, "wait_seconds": 50}))?;
                    self.applied = Some(None);
                    let reply = call("codex_job_apply", json!({"job_id": self.id}))?;
                    self.applied = Some(reply["ok"].as_bool());
                }
            }
            Kind::Worktree => {
                let lease = result("codex.worktree.leases.acquire", json!({"agent_id": "lead"}))?;
                let plan =
                    json!({"agent_id": "child", "branch": "topic", "parent_lease_id": lease["id"]});
                self.id = result("codex.worktree.provision.plan", plan)?["id"].take();
                let perform =
                    json!({"plan_id": self.id, "expected_revision": 1, "confirm_provision": true});
                let made = result("codex.worktree.provision.perform", perform)?;
                let release = json!({
                    "lease_id": made["lease_id"], "expected_revision": 1, "reason": "done",
                    "workspace_root": made["path"],
                });
                call("codex.worktree.leases.release", release)?;
                let mut which = json!({"managed_worktree_id": self.id});
                let planned = result("codex.worktree.remove.plan", which.clone())?;
                which["expected_revision"] = planned["revision"].clone();
                which["confirm_remove"] = true.into();
                result("codex.worktree.remove.perform", which)?;
            }
            _ => {
                let check = json!({"description": "It runs", "check": "echo >> .check-runs"});
                fs::write(top.join(".git/info/exclude"), ".check-runs").unwrap();
                let terms = json!({"objective": "o", "accepted_scope": "s", "acceptance_criteria": [check]});
                self.id = result("codex.run.create", terms)?["id"].take();
                result("codex.run.verify", json!({"run_id": self.id, "expected_revision": 1}))?;
            }
        }
        Some(())
    }

    /// Says how the work has ended.
    pub fn check(&self, world: &World, editor: &Editor, work: &Work, gentle: bool) -> String {
        let fate = match work.kind {
            _ if self.id.is_null() => "no reply".to_owned(),
            Kind::Worktree => self.check_worktree(world, editor),
            Kind::Check => self.check_run(editor),
            _ => self.check_job(editor, work.kind, gentle),
        };
        until("no temporary file is left", || {
            self.files().keys().all(|path| !path.to_string_lossy().contains(".codexd-"))
        });
        let right = if fate == "patch applied" { &self.after } else { &self.before };
        assert!(self.files() == *right, "{:?} is not as it should be: {fate}", self.top);
        fate
    }

    fn files(&self) -> Files {
        let mut files = tree(&self.top, false);
        // What the check writes, and what Codex's sandbox leaves when it is killed.
        files.retain(|path, _| {
            [".check-runs", ".codex", ".agents", ".aws"].iter().all(|it| path != *it)
        });
        files
    }

    fn check_job(&self, editor: &Editor, kind: Kind, gentle: bool) -> String {
        let result = editor.outcome(&self.id);
        if result["ok"] != true {
            let is_gits = result.to_string().contains("SIGKILL");
            assert!(
                is_expected(&result["error"]) && (!gentle || is_unstarted(&result) || is_gits),
                "{result}"
            );
            return "job failed".to_owned();
        }
        if kind == Kind::Review {
            assert_eq!(result["coverage"]["files_reviewed"], 11, "{result}");
            return "review answered".to_owned();
        }
        if kind == Kind::Delegate {
            let status = &result["check"]["status"];
            assert!(status == "passed" || status == "not_run" && !gentle, "{result}");
        }
        // This waits for the apply that a new daemon finishes or undoes.
        editor.call("codex_job_apply", json!({"job_id": self.id, "check_only": true}));
        let is_applied = self.files() == self.after;
        assert!(is_applied || self.files() == self.before, "{:?} is half applied", self.top);
        assert_eq!(self.applied.is_some_and(|told| told.unwrap_or(is_applied)), is_applied);
        editor.call("codex_job_apply", json!({"job_id": self.id}));
        "patch applied".to_owned()
    }

    fn check_worktree(&self, world: &World, editor: &Editor) -> String {
        let receipt = eventually("the worktree's step has ended", || {
            let which = json!({"managed_worktree_id": self.id, "workspace_root": self.top});
            let receipt = editor.result("codex.worktree.managed.read", which);
            Some(receipt).filter(|it| it["state"] != "provisioning" && it["state"] != "removing")
        });
        let (state, path) = (receipt["state"].as_str().unwrap(), &receipt["path"]);
        let is_there = matches!(state, "active" | "removal_planned");
        let found = world.sh(&format!(
            "cd {:?}; git worktree list | wc -l; find .git -name '*lock*'; ls -d {path}* 2>&- | wc -l; git -C {path} status -s 2>&-; true",
            self.top
        ));
        assert_eq!(found, if is_there { "2\n1\n" } else { "1\n0\n" }, "{receipt}");
        format!("worktree {state}")
    }

    fn check_run(&self, editor: &Editor) -> String {
        let run = eventually("the check has ended", || {
            let run = editor
                .result("codex.run.read", json!({"run_id": self.id, "workspace_root": self.top}));
            items(&run["verifying"]).is_empty().then_some(run)
        });
        let runs = fs::read(self.top.join(".check-runs")).unwrap_or_default().len();
        let has_passed = items(&run["evidence"]).iter().any(|it| it["is_failure"] != true);
        assert!(runs <= 1 && (runs == 1 || !has_passed), "it ran {runs} times: {run}");
        if has_passed { "check passed" } else { "check not passed" }.to_owned()
    }
}
