//! The fault campaign: mixed work, while the daemon, its git, keepers, Codex and shims are killed.
//!
//!     CAMPAIGN_KILLS=1000 CAMPAIGN_SEED=7 cargo test --test suite campaign -- --nocapture
//!
//! It keeps its own record of what was accepted, and learns what ran from the model and the files.
//! The seed fixes the choices, not the scheduler's timing.

mod project;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use codexd_harness::points::Points;
use codexd_harness::processes::Process;
use codexd_harness::{Editor, World, until};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::project::Project;
use crate::{Steps, exec, items, world};

const KILLS_A_ROUND: usize = 7;

/// Each named point, and the kind of work that passes it.
const POINTS: [(&str, Kind); 36] = [
    ("job offered", Kind::Question),
    ("job committed", Kind::Question),
    ("thread opened", Kind::Question),
    ("turn committed", Kind::Question),
    ("output committed", Kind::Question),
    ("turn ended", Kind::Question),
    ("result committed", Kind::Question),
    ("cleaned up", Kind::Question),
    ("reply", Kind::Question),
    ("consume committed", Kind::Consumed),
    ("keeper spawned", Kind::Session),
    ("launch committed", Kind::Session),
    ("exit seen", Kind::Session),
    ("recovering", Kind::Question),
    ("output committed", Kind::Turn),
    ("answer committed", Kind::Approved),
    ("turn committed", Kind::Approved),
    ("job committed", Kind::Review),
    ("result committed", Kind::Review),
    ("thread opened", Kind::Delegate),
    ("turn ended", Kind::Delegate),
    ("cleaned up", Kind::Delegate),
    ("apply intended", Kind::Apply),
    ("patch staged", Kind::Apply),
    ("patch written", Kind::Apply),
    ("apply recorded", Kind::Apply),
    ("worktree step begun", Kind::Worktree),
    ("branch made", Kind::Worktree),
    ("worktree registered", Kind::Worktree),
    ("worktree moved away", Kind::Worktree),
    ("worktree step done", Kind::Worktree),
    ("launch committed", Kind::Check),
    ("check ended", Kind::Check),
    ("step committed", Kind::Delegate),
    ("copy reset", Kind::Delegate),
    ("check ended", Kind::Delegate),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// A call that waits for its answer.
    Question,
    /// Answered and then consumed.
    Consumed,
    /// A job that runs for the whole round.
    LongJob,
    /// A turn on a live thread, with a command that is still running when it ends.
    Turn,
    /// A `codex` call whose command needs an approval, which another connection gives.
    Approved,
    Session,
    /// An unsandboxed session that runs for the whole round, with children that try to get away.
    LongSession,
    /// The same, cancelled at the end of the round.
    Cancelled,
    // Each of the rest has a repository of its own.
    Review,
    Delegate,
    /// A delegate, and then the apply of its patch.
    Apply,
    /// A managed worktree is made, and removed again.
    Worktree,
    /// The check of an acceptance run.
    Check,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Daemon,
    /// The daemon, and each git that it runs.
    DaemonAndGit,
    Shim,
    Keeper,
    Codex,
}

/// One line of the campaign's own record.
struct Work {
    number: usize,
    kind: Kind,
    /// The id, if the call that started it got a reply.
    id: Value,
    /// Whether codexd said that Codex had the prompt.
    began: bool,
    /// The result, if a call has already returned it.
    result: Option<Value>,
    /// A consume was sent, so the job may be gone.
    consuming: bool,
    events: Vec<Value>,
    project: Option<Project>,
}

struct Campaign {
    world: World,
    points: Points,
    editors: Mutex<Vec<Arc<Editor>>>,
}

#[test]
fn no_kill_loses_repeats_or_strands_any_work() {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (wanted, seed) = (setting("CAMPAIGN_KILLS", 84), setting("CAMPAIGN_SEED", 1));
    let (world, mut rng) = (world(), Rng::with_seed(seed as u64));
    world.settings("stop_grace = \"100ms\"");
    let mut bystanders =
        [(); 2].map(|()| world.command("sleep").arg("99999").process_group(0).spawn().unwrap());
    let [awake, paused] = bystanders.each_ref().map(|child| Process::of(child.id()).unwrap());
    paused.signal(Signal::STOP);
    let editors = Mutex::new((0..3).map(|_| Arc::new(exec::unsandboxed(&world))).collect());
    let campaign = Campaign { points: world.points(), editors, world };

    let (mut kills, mut places, mut fates) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for round in 0.. {
        if kills.values().sum::<usize>() >= wanted {
            break;
        }
        let gentle = round % 2 == 0;
        let (record, killed) = campaign.round(round, gentle, &mut rng);
        eprintln!("round {round}: {killed:?}");
        for (victim, place) in killed {
            *kills.entry(victim).or_insert(0) += 1;
            *places.entry(place).or_insert(0) += 1;
        }
        for fate in campaign.settle(round, gentle, record) {
            *fates.entry(fate).or_insert(0) += 1;
        }
        let still_paused = fs::read_to_string(format!("/proc/{}/status", paused.pid))
            .unwrap()
            .contains("T (stopped)");
        assert!(awake.is_alive() && still_paused, "a bystander was signalled");
    }
    println!("seed {seed}\nkills: {kills:?}\nat: {places:?}\nwork: {fates:?}");
    for bystander in &mut bystanders {
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
    }
    campaign.editors.lock().unwrap().clear();
    until("no daemon is about to start", || campaign.world.running("codexd start").is_empty());
}

impl Campaign {
    /// A gentle round kills only the daemon and shims.
    fn round(
        &self,
        round: usize,
        gentle: bool,
        rng: &mut Rng,
    ) -> (Vec<Work>, Vec<(Victim, &'static str)>) {
        let victims: &[_] = match gentle {
            true => &[Victim::Daemon, Victim::DaemonAndGit, Victim::Shim],
            false => &[Victim::DaemonAndGit, Victim::Shim, Victim::Keeper, Victim::Codex],
        };
        thread::scope(|scope| {
            let (mut threads, mut killed) = (Vec::new(), Vec::new());
            let mut start = |kind, rng: &mut Rng| {
                let (number, editor) = (
                    round * 100 + threads.len(),
                    self.editors.lock().unwrap()[rng.usize(..3)].clone(),
                );
                threads.push(scope.spawn(move || self.begin(&editor, round, number, kind)));
            };
            start(Kind::LongJob, rng);
            start(rng.choice([Kind::Turn, Kind::Approved]).unwrap(), rng);
            start(rng.choice([Kind::LongSession, Kind::Cancelled]).unwrap(), rng);
            for _ in 0..KILLS_A_ROUND {
                let (victim, (point, kind)) =
                    (*rng.choice(victims).unwrap(), rng.choice(POINTS).unwrap());
                let trap = rng.bool().then(|| self.points.trap(point));
                if trap.is_some() && point == "recovering" && self.kill(Victim::Daemon, rng) {
                    killed.push((Victim::Daemon, "random"));
                }
                start(kind, rng);
                let pause = Duration::from_millis(rng.u64(..400));
                let held = trap.map_or_else(
                    || {
                        thread::sleep(pause);
                        None
                    },
                    |trap| trap.within(Duration::from_secs(4)),
                );
                if self.kill(victim, rng) {
                    killed.push((victim, if held.is_some() { point } else { "random" }));
                }
            }
            (threads.into_iter().map(|thread| thread.join().unwrap()).collect(), killed)
        })
    }

    /// Returns whether there was one to kill.
    fn kill(&self, victim: Victim, rng: &mut Rng) -> bool {
        let mut rng = rng.fork();
        let candidates = match victim {
            Victim::DaemonAndGit => {
                let gits = self.world.running("/git ");
                let is_killed = self.kill(Victim::Daemon, &mut rng);
                let all = [gits, self.world.running("/git ")].concat();
                all.iter().for_each(|git| git.signal(Signal::KILL));
                return is_killed;
            }
            Victim::Daemon => {
                // Until its `exec`, a keeper has the daemon's command line.
                let is_child = |it: &Process| {
                    it.parent().is_none_or(|parent| parent.command.contains("codexd run"))
                };
                self.world.running("codexd run").into_iter().filter(|it| !is_child(it)).collect()
            }
            Victim::Keeper => self.world.running("codexd keeper"),
            Victim::Codex => {
                [self.world.running("/codex app-server"), self.world.running("/codex exec")]
                    .concat()
            }
            Victim::Shim => {
                let new = Arc::new(exec::unsandboxed(&self.world));
                std::mem::replace(&mut self.editors.lock().unwrap()[rng.usize(..3)], new).kill();
                return true;
            }
        };
        rng.choice(candidates).inspect(Process::kill).is_some()
    }

    /// Lets the round's work finish, checks it against the record, and says how each piece ended.
    fn settle(&self, round: usize, gentle: bool, record: Vec<Work>) -> Vec<String> {
        let (world, editor) = (&self.world, exec::unsandboxed(&self.world));
        for work in record.iter().filter(|work| work.kind == Kind::Cancelled && !work.id.is_null())
        {
            editor.begin("codex_exec_cancel", json!({"session_id": work.id})).result();
        }
        world.model.open(&format!("round{round}"));
        until("every `codex` call has ended", || {
            self.approve_all();
            items(&world.status()["jobs"])
                .iter()
                .all(|job| job["kind"] != "codex" || !job["result_ok"].is_null())
        });
        let jobs = editor.call("codex_job_list", json!({"limit": 50}))["jobs"].take();
        let fates =
            record.iter().map(|work| self.check(&editor, work, gentle, items(&jobs))).collect();
        until("no work is stuck", || {
            let status = world.status();
            for thread in items(&status["threads"]) {
                world.ctl(&["release", thread["thread_id"].as_str().unwrap()]);
            }
            ["jobs", "threads", "exec_sessions", "cleanup_pending"]
                .iter()
                .all(|list| status[list] == json!([]))
        });
        assert_eq!(world.running("sleep 7"), [], "processes were left");
        until("there is one daemon, and no keeper without a runtime", || {
            world.running("codexd run").len() == 1
                && world.running("codexd keeper").len() == items(&world.status()["runtimes"]).len()
        });
        let requests = world.model.take_requests();
        let inputs = requests.iter().map(|request| request["input"].to_string());
        let first_inputs = Vec::from_iter(inputs.filter(|input| !input.contains("_call_output")));
        for work in &record {
            let prompts = first_inputs.iter().filter(|input| input.contains(&answer(work.number)));
            let runs = fs::read_to_string(world.home.join(format!("ran{}", work.number)))
                .unwrap_or_default();
            assert!(prompts.count() <= 1 && runs.len() <= 1, "work {} ran twice", work.number);
        }
        fates
    }

    fn check(&self, editor: &Editor, work: &Work, gentle: bool, jobs: &[Value]) -> String {
        let (number, kind, expected) = (work.number, work.kind, answer(work.number));
        if let Some(project) = &work.project {
            return project.check(&self.world, editor, work, gentle);
        }
        let listed: Vec<_> =
            jobs.iter().filter(|job| job["prompt"].to_string().contains(&expected)).collect();
        assert!(listed.len() <= 1, "work {number} became two jobs");
        // A `codex` call gives no job id, but the list does.
        let id = listed
            .first()
            .filter(|_| kind == Kind::Approved)
            .map_or(&work.id, |job| &job["job_id"]);
        assert!(!work.began || !id.is_null(), "accepted work {number} was lost");
        if id.is_null() {
            return "no reply".to_owned();
        }
        if kind == Kind::Turn {
            let result = editor.wait(&work.id);
            let (status, read) =
                (&result["turn"]["status"], json!({"thread_id": work.id, "max_results": 1000}));
            let events = editor.app("events.read", read)["events"].take();
            assert!(
                items(&events).iter().zip(1..).all(|(event, cursor)| event["cursor"] == cursor),
                "a gap in {events}"
            );
            assert!(
                status == "completed" || !gentle && status == "failed",
                "turn {number}: {result}"
            );
            if status == "completed" {
                let ends = items(&events)
                    .iter()
                    .filter(|event| event["payload"]["method"] == "turn/completed");
                assert_eq!((&result["final_message"], ends.count()), (&json!(expected), 1));
            }
            return format!("turn {}", status.as_str().unwrap());
        }
        if matches!(kind, Kind::Session | Kind::LongSession | Kind::Cancelled) {
            let result = editor.await_exec_cleanup(&work.id);
            assert_eq!(
                self.world.running(&format!("sleep 7{number:06}")),
                [],
                "cleanup was falsely confirmed"
            );
            let events = exec::events(editor, &work.id);
            assert!(events.starts_with(&work.events), "events changed: {events:?}");
            assert!(
                events.iter().zip(1..).all(|(event, cursor)| event["cursor"] == cursor),
                "a gap in {events:?}"
            );
            let right = if kind == Kind::Cancelled { "cancelled" } else { "completed" };
            assert!(
                result["state"] == right || !gentle && result["state"] == "failed",
                "{kind:?} {number}: {result}"
            );
            if result["state"] == "completed" {
                assert_eq!(result["final_message"], expected);
                assert_whole(&events, 1);
            }
            return format!("session {}", result["state"].as_str().unwrap());
        }
        if work.consuming && listed.is_empty() && work.result.is_none() {
            return "consumed unseen".to_owned();
        }
        assert!(work.consuming || listed.len() == 1, "accepted job {number} was lost");
        let result = work.result.clone().unwrap_or_else(|| editor.outcome(id));
        if result["ok"] == true {
            assert_eq!(result["summary"], expected);
            let ran = self.world.home.join(format!("ran{number}")).exists();
            assert_eq!(ran, kind == Kind::Approved, "the approved command of {number}");
            return if ran { "approval given" } else { "job answered" }.to_owned();
        }
        let orphaned =
            !work.began && is_unstarted(&result) && self.world.model.asked(&expected) == 0;
        assert!(
            is_expected(&result["error"]) && (!gentle || orphaned),
            "{kind:?} {number}: {result}"
        );
        "job failed".to_owned()
    }
}

fn answer(number: usize) -> String {
    format!("answer-{number}.")
}

impl Campaign {
    /// Starts a piece of work, and follows it for as long as its kind asks and its shim lives.
    fn begin(&self, editor: &Editor, round: usize, number: usize, kind: Kind) -> Work {
        let mut work = Work {
            number,
            kind,
            id: Value::Null,
            began: false,
            result: None,
            consuming: false,
            events: Vec::new(),
            project: None,
        };
        let call = |tool: &str, arguments| {
            let result = admitted(editor.begin(tool, arguments).try_response()?)?;
            assert!(
                result["ok"] != false || is_expected(&result["error"]),
                "{tool} for {kind:?} {number}: {result}"
            );
            Some(result)
        };
        let (say, hold, sleep) = (
            format!("<<say {}>>", answer(number)),
            format!("<<hold round{round}>>"),
            format!("sleep 7{number:06}"),
        );
        let mut follow = || {
            match kind {
                Kind::Review | Kind::Delegate | Kind::Apply | Kind::Worktree | Kind::Check => {
                    work.project
                        .insert(Project::new(&self.world, number))
                        .begin(kind, &say, call)?;
                }
                Kind::Question => {
                    let result = call("codex_consult", json!({"question": say}))?;
                    (work.id, work.began, work.result) =
                        (result["meta"]["job_id"].clone(), !is_unstarted(&result), Some(result));
                }
                Kind::Turn => {
                    let thread =
                        call("codex.app.thread.start", json!({}))?["result"]["thread"]["id"].take();
                    let prompt = format!("<<run {sleep} & true>> {hold} {say}");
                    let started = call(
                        "codex.app.turn.start",
                        json!({"thread_id": thread.as_str()?, "prompt": prompt}),
                    )?;
                    (work.id, work.began) =
                        if started["ok"] == true { (thread, true) } else { (Value::Null, false) };
                }
                Kind::Approved => {
                    let prompt = format!("<<escalate echo | tee -a ~/ran{number}>> {say}");
                    let call = editor.begin("codex", json!({"prompt": prompt}));
                    let reply = thread::scope(|scope| {
                        let reply = scope.spawn(|| call.try_response());
                        until("the call has ended", || {
                            self.approve_all();
                            reply.is_finished()
                        });
                        reply.join().unwrap()
                    });
                    let result = admitted(reply?)?;
                    assert!(
                        result["content"] == answer(number) || is_expected(&result["error"]),
                        "`codex` {number}: {result}"
                    );
                    work.began = result["threadId"].is_string();
                }
                Kind::Consumed | Kind::LongJob => {
                    let question = if kind == Kind::LongJob {
                        format!("<<run {sleep} & true>> {hold} {say}")
                    } else {
                        say.clone()
                    };
                    let status = call("codex_consult_async", json!({"question": question}))?;
                    work.id = status["job_id"].as_str()?.into();
                    // A job can fail within this call, and before Codex has it.
                    work.began = status["status"] != "queued" && status["status"] != "failed";
                    if kind == Kind::Consumed {
                        call("codex_job_status", json!({"job_id": work.id, "wait_seconds": 50}))?;
                        work.consuming = true;
                        work.result = call("codex_job_consume_result", json!({"job_id": work.id}));
                    }
                }
                Kind::Session | Kind::LongSession | Kind::Cancelled => {
                    let children = format!(
                        "exec >/dev/null 2>&1; env -i setsid {sleep} & (trap '' TERM; exec setsid {sleep}) & sleep 0.1"
                    );
                    let hold = if kind == Kind::Session { "" } else { &hold };
                    let prompt =
                        format!("<<run echo | tee -a ~/ran{number}; {children}>> {hold} {say}");
                    let started = call(
                        "codex_exec_start",
                        json!({"prompt": prompt, "options": {"sandbox": "danger-full-access"}}),
                    )?;
                    work.id = started["result"]["session_id"].as_str()?.into();
                    let page = call(
                        "codex_exec_events",
                        json!({"session_id": work.id, "wait_seconds": 5}),
                    )?;
                    work.events = items(&page["result"]["events"]).to_vec();
                }
            }
            Some(())
        };
        follow();
        work
    }

    fn approve_all(&self) {
        let listed = self.world.ctl(&["approvals", "--json"]);
        assert!(listed.status.success(), "{listed:?}");
        let listed: Value = serde_json::from_slice(&listed.stdout).unwrap();
        for approval in items(&listed["approvals"]) {
            self.world.ctl(&["approve", approval["id"].as_str().unwrap()]);
        }
    }
}

/// The result in a response, unless the call was refused for a pending cleanup. On a loaded machine,
/// killed processes can take that long to go.
fn admitted(mut response: Value) -> Option<Value> {
    let result = response["result"]["structuredContent"].take();
    (result["error"]["code"] != "cleanup_pending").then_some(result)
}

/// A job that has not reached Codex fails if its caller is killed too, or if it meets kill after kill.
fn is_unstarted(result: &Value) -> bool {
    ["did not come back", "went down each time"].iter().any(|why| result.to_string().contains(why))
}

/// The errors that a killed Codex or keeper causes.
fn is_expected(error: &Value) -> bool {
    let message = error["message"].as_str().unwrap_or_default();
    let is_loss =
        ["killed", "exited", "Codex has gone", "closed its output", "no rollout found", "released"]
            .iter()
            .any(|cause| message.contains(cause));
    // Its git was killed an instant before the daemon, or after a new one had started it.
    let is_gits = error["code"] != "job_failed" && message.contains("SIGKILL");
    error["code"] == "job_failed" || is_gits || error["code"] == "codex_failed" && is_loss
}

/// The events of a completed session that ran so many commands: each once, and in order.
#[track_caller]
pub fn assert_whole(events: &[Value], commands: usize) {
    let said = events.iter().filter(|event| event["payload"]["item"]["type"] != "error");
    let kinds: Vec<_> = said.map(|event| event["kind"].as_str().unwrap()).collect();
    let first = ["session.started", "thread.started", "turn.started"];
    let last = ["item.completed", "turn.completed", "session.exited", "session.cleaned_up"];
    assert_eq!(
        kinds,
        [&first[..], &["item.started", "item.completed"].repeat(commands), &last].concat()
    );
}
