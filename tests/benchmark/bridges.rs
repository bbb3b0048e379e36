//! The same work through codexd, through the other MCP servers for Codex, and through bare Codex.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use codexd_harness::processes::Process;
use codexd_harness::{Editor, MODEL, Pending, World, tools};
use serde_json::{Value, json};

use crate::paced;
use crate::peer::Peer;

const EDITORS: usize = 8;
const JOBS: usize = 16;
/// What a caller leaves between its calls.
const PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Start,
    ListSize,
    Question,
    FollowUp,
    SlowServer,
    Review,
    Delegate,
    AtOnce,
    IdleMemory,
    BusyMemory,
    Failed,
}

enum Target {
    /// A share of the best figure among the other bridges.
    OfBest(f64),
    OfBare(f64),
    AtMost(f64),
}

const ROWS: [(Measure, &str, Target); 11] = [
    (Measure::Start, "Start to tool list, ms", Target::OfBest(0.05)),
    (Measure::ListSize, "Tool list, kB", Target::AtMost(16.0)),
    (Measure::Question, "Question, ms", Target::OfBest(0.5)),
    (Measure::FollowUp, "Follow-up, ms", Target::OfBare(1.05)),
    (Measure::SlowServer, "Question with a slow MCP server, ms", Target::OfBest(0.65)),
    (Measure::Review, "Review of 20 of 5,000 files, ms", Target::OfBest(0.08)),
    (Measure::Delegate, "Delegate in 5,000 files, ms", Target::OfBest(0.125)),
    (Measure::AtOnce, "16 questions at once, ms", Target::OfBare(1.05)),
    (Measure::IdleMemory, "8 idle editors, MB", Target::OfBest(0.1)),
    (Measure::BusyMemory, "16 running jobs, MB", Target::OfBest(0.6)),
    (Measure::Failed, "Failed of 80 concurrent calls", Target::AtMost(0.0)),
];

type Figures = Vec<(Measure, f64)>;

#[derive(Clone, Copy, PartialEq)]
enum Bridge {
    Codexd,
    OpenAi,
    CodexMcpServer,
    CodexInClaude,
    Amicus,
}

const OTHERS: [(Bridge, &str); 4] = [
    (Bridge::OpenAi, "`codex mcp-server` 0.153.4"),
    (Bridge::CodexMcpServer, "codex-mcp-server 1.4.10"),
    (Bridge::CodexInClaude, "codex-in-claude 0.24.0"),
    (Bridge::Amicus, "amicus 0.11.1"),
];

/// Measures codexd, and the bridges whose title has one of `names`. Without names, all.
pub fn print(programs: &Path, names: &[String]) {
    let is_chosen = |title: &str| names.is_empty() || names.iter().any(|it| title.contains(it));
    let ours = Bridge::Codexd.measure(programs);
    let bare = bare(&World::new(programs));
    let (titles, others): (Vec<_>, Vec<_>) = OTHERS
        .iter()
        .filter(|(_, title)| is_chosen(title))
        .map(|(bridge, title)| (format!(" {title} |"), bridge.measure(programs)))
        .unzip();

    println!("| | codexd | bare `codex app-server` |{} Target | Reached |", titles.concat());
    println!("|---|{}---|---|", "--:|".repeat(2 + others.len()));
    for (measure, title, target) in ROWS {
        let of = |figures: &Figures| figures.iter().find(|it| it.0 == measure).map(|it| it.1);
        let cell = |figures| of(figures).map(|figure| format!("{figure:.0}")).unwrap_or_default();
        let cells = Vec::from_iter([&ours, &bare].into_iter().chain(&others).map(cell));
        let best = others.iter().filter_map(of).fold(f64::NAN, f64::min);
        let figure = of(&ours).unwrap();
        let (most, unit, reached) = match target {
            Target::OfBest(most) => (most, " × best", figure / best),
            Target::OfBare(most) => (most, " × bare", figure / of(&bare).unwrap()),
            Target::AtMost(most) => (most, "", figure),
        };
        let stress = if reached > most { "**" } else { "" };
        let reached = (reached * 1000.0).round() / 1000.0;
        println!("| {title} | {} | {most}{unit} | {stress}{reached}{stress} |", cells.join(" | "));
    }
}

fn bare(world: &World) -> Figures {
    let mut codex = Peer::bare(world);
    let thread = [codex.thread()];
    vec![
        (Measure::Question, paced(9, PAUSE, || codex.questions(1))),
        (Measure::FollowUp, paced(9, PAUSE, || codex.turns(&thread, "hi"))),
        (Measure::AtOnce, paced(3, PAUSE, || codex.questions(JOBS))),
    ]
}

impl Bridge {
    /// Each part has a home and a repository of its own.
    fn measure(self, programs: &Path) -> Figures {
        let version = if self == Self::OpenAi { tools::OLD_CODEX } else { tools::CODEX };
        let in_new_world = |part: fn(&Trial) -> Figures| {
            let world = World::with(programs, &tools::codex(version), "home");
            let figures =
                part(&Trial { bridge: self, program: self.program(programs), world: &world });
            world.kill_all();
            figures
        };
        [calls, slow_server, load].map(in_new_world).concat()
    }

    fn program(self, programs: &Path) -> PathBuf {
        match self {
            Self::Codexd => programs.join("codexd-mcp"),
            Self::OpenAi => tools::codex(tools::OLD_CODEX).join("codex"),
            Self::CodexMcpServer => {
                tools::npm("codex-mcp-server@1.4.10").join(".bin/codex-mcp-server")
            }
            Self::CodexInClaude => {
                tools::pip(tools::CODEX_IN_CLAUDE).with_file_name("codex-in-claude-mcp")
            }
            Self::Amicus => tools::pip("amicus==0.11.1").with_file_name("amicus-mcp"),
        }
    }
}

struct Trial<'a> {
    bridge: Bridge,
    program: PathBuf,
    world: &'a World,
}

impl Trial<'_> {
    /// Opens an editor's window, and returns it with its tools.
    fn open(&self, window: usize) -> (Editor, Vec<Value>) {
        let mut server = self.world.command(&self.program);
        server.args((self.bridge == Bridge::OpenAi).then_some("mcp-server")).stderr(Stdio::null());
        for name in ["CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_MESSAGING_SOCKET"] {
            server.env(name, window.to_string());
        }
        let editor = Editor::open(server);
        let tools = editor.tools();
        (editor, tools)
    }

    fn ask(&self, editor: &Editor, prompt: &str) -> Pending {
        let repo = &self.world.repo;
        match self.bridge {
            Bridge::OpenAi => editor.begin("codex", json!({"prompt": prompt, "cwd": repo})),
            Bridge::CodexMcpServer => editor.begin(
                "codex",
                json!({"prompt": prompt, "workingDirectory": repo, "model": MODEL}),
            ),
            _ => self.job(editor, "consult", json!({"question": prompt})),
        }
    }

    fn job(&self, editor: &Editor, kind: &str, mut arguments: Value) -> Pending {
        arguments["workspace_root"] = json!(self.world.repo);
        if self.bridge == Bridge::Amicus {
            arguments["backend"] = json!("codex");
            return editor.begin(&format!("amicus_{kind}"), arguments);
        }
        editor.begin(&format!("codex_{kind}"), arguments)
    }

    /// Of all the user's processes, Codex included.
    fn megabytes(&self) -> f64 {
        self.world.processes().iter().map(Process::proportional_memory).sum::<u64>() as f64 / 1024.0
    }
}

fn expect(call: Pending, words: &str) {
    let response = call.response().to_string();
    assert!(response.contains(words), "{response}");
}

fn calls(trial: &Trial) -> Figures {
    let mut windows = Vec::new();
    let start = paced(5, PAUSE, || windows.push(trial.open(0)));
    let (editor, tools) = windows.pop().unwrap();
    windows.clear();
    let mut figures = vec![
        (Measure::Start, start),
        (Measure::ListSize, json!(tools).to_string().len() as f64 / 1000.0),
        (
            Measure::Question,
            paced(9, PAUSE, || expect(trial.ask(&editor, "<<repeat 2 yes>>"), "yesyes")),
        ),
    ];
    let has = |ending| tools.iter().any(|tool| tool["name"].as_str().unwrap().ends_with(ending));
    if has("codex-reply") {
        let first = editor.begin("codex", json!({"prompt": "hi"})).response();
        let thread = &first["result"]["structuredContent"]["threadId"];
        let reply = json!({"threadId": thread, "prompt": "<<repeat 2 more>>"});
        let follow_up = || expect(editor.begin("codex-reply", reply.clone()), "moremore");
        figures.push((Measure::FollowUp, paced(9, PAUSE, follow_up)));
    }
    if has("_delegate") {
        let world = trial.world;
        for file in 0..5000 {
            world.write(
                world.repo.join(format!("d{}/{file}", file / 100)),
                &"line\n".repeat(file % 100),
            );
        }
        world
            .sh("git add . && git commit -qm many && for f in $(seq 20); do echo x >> d0/$f; done");
        let review = || expect(trial.job(&editor, "review_changes", json!({})), "\"pass\"");
        let task = json!({"task": "<<run echo marker > made>>"});
        let delegate = || expect(trial.job(&editor, "delegate", task.clone()), "+marker");
        figures.push((Measure::Review, paced(5, PAUSE, review)));
        figures.push((Measure::Delegate, paced(5, PAUSE, delegate)));
    }
    figures
}

/// The user's Codex settings have an MCP server that takes half a second to start.
fn slow_server(trial: &Trial) -> Figures {
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/server.mjs");
    let setting = format!("[mcp_servers.slow]\ncommand = 'node'\nargs = [{server:?}, '500']");
    trial.world.codex_settings(&setting);
    let (editor, _) = trial.open(0);
    let ask = || expect(trial.ask(&editor, "<<repeat 2 yes>>"), "yesyes");
    vec![(Measure::SlowServer, paced(5, Duration::from_secs(1), ask))]
}

fn load(trial: &Trial) -> Figures {
    let editors = Vec::from_iter((0..EDITORS).map(|window| trial.open(window).0));
    sleep(Duration::from_secs(1));
    let idle = trial.megabytes();

    let ask_all =
        |prompt| Vec::from_iter(editors.iter().cycle().take(JOBS).map(|it| trial.ask(it, prompt)));
    let count_failed = |calls: Vec<Pending>| {
        calls
            .into_iter()
            .map(Pending::response)
            .filter(|it| it["result"]["isError"] == true)
            .count()
    };
    let mut failed = 0;
    let at_once = paced(3, PAUSE, || failed += count_failed(ask_all("hi")));

    // A call that has failed never reaches the model.
    let (held, began) = (ask_all("<<hold measured>>"), Instant::now());
    while trial.world.model.asked("hold measured") < JOBS && began.elapsed().as_secs() < 20 {
        sleep(Duration::from_millis(50));
    }
    let busy = trial.megabytes();
    trial.world.model.open("measured");
    failed += count_failed(held);
    vec![
        (Measure::IdleMemory, idle),
        (Measure::AtOnce, at_once),
        (Measure::BusyMemory, busy),
        (Measure::Failed, failed as f64),
    ]
}
