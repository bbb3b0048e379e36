//! `top`, and what else needs a terminal, in tmux.

use codexd_harness::{World, eventually, stdout, tools, until};
use serde_json::json;

use crate::{Steps, world};

pub struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    pub fn run(world: &'a World, size: (u16, u16), line: &str) -> Self {
        Self::open(world, size, &format!("{}/{line}", world.programs.display()))
    }

    pub fn open(world: &'a World, (columns, rows): (u16, u16), line: &str) -> Self {
        let terminal = Self(world);
        let line = format!("{line}; echo ended $?; cat");
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
            &line,
        ]);
        terminal
    }

    /// Types a line, and sends it once it is on the screen.
    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.shows(line.trim_start_matches('!'));
        // Codex's terminal takes an Enter that follows the text at once for part of a paste.
        self.press("End");
        std::thread::sleep(std::time::Duration::from_millis(300));
        self.press("Enter");
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = self.0.command(tools::find("tmux"));
        stdout(
            &tmux
                .args(["-u", "-S"])
                .arg(self.0.home.join("tmux"))
                .args(arguments)
                .output()
                .unwrap(),
        )
    }

    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    /// A dialog ignores keys at first, so that none that was meant for something else answers it.
    #[track_caller]
    pub fn press_until(&self, key: &str, what: &str, holds: impl Fn(&str) -> bool) {
        until(what, || {
            self.press(key);
            (0..10).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(100));
                holds(&self.tmux(&["capture-pane", "-p"]))
            })
        });
    }

    /// The screen, once it has `text` on it.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        eventually(&format!("the screen shows {text:?}"), || {
            Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(text))
        })
    }

    /// Of the row that waits for an answer, which is the first.
    fn select_first(&self) {
        (0..9).for_each(|_| self.press("Up"));
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.tmux(&["capture-pane", "-p"]));
        }
        self.tmux(&["kill-server"]);
        until("the terminal has closed", || {
            ["tmux", "codexctl", "cat", "--permission-mode", "--remote"]
                .iter()
                .all(|name| self.0.running(name).is_empty())
        });
    }
}

#[test]
fn top_follows_approves_denies_and_cancels_at_any_size_and_across_a_crash() {
    for size in [(80, 24), (200, 60)] {
        let world = world();
        let (editor, top) = (world.editor(), Terminal::run(&world, size, "codexctl top"));
        top.shows("0 running");
        let job = editor.start("<<run printf 'out\\160ut\\033]0;x\\007'>> <<hold never>>");
        top.shows("consult  running");
        top.press("f");
        top.shows("\noutput\n");
        top.shows(" 110 ");
        world.daemon().kill();

        for (key, file) in [("d", "denied"), ("a", "approved")] {
            let asking =
                editor.begin("codex", json!({"prompt": format!("<<escalate touch ~/{file}>>")}));
            top.shows("1 waiting");
            top.select_first();
            top.shows(&format!("command: /bin/bash -c 'touch ~/{file}'"));
            top.press(key);
            top.shows("? y/n");
            top.press("y");
            asking.ok();
            top.shows("0 waiting");
        }
        assert_eq!(world.sh("ls ~"), "approved\ntmux\n");

        let id = job.as_str().unwrap();
        until("only the consult is at work", || {
            world.status()["jobs"].as_array().unwrap().len() == 1
        });
        top.shows(&format!("ACTIVITY\n {}", &id[..8]));
        top.select_first();
        top.press("c");
        top.shows(&format!("Cancel {id}? y/n"));
        top.press("y");
        top.shows("cancelled");
        assert_eq!(editor.status(&job)["status"], "cancelled");
        top.press("q");
        top.shows("ended 0");
    }
}

#[test]
fn top_turns_to_a_new_request_and_does_not_approve_what_it_cannot_show() {
    let world = world();
    let editor = world.editor();
    editor.ask("an older job");
    let top = Terminal::run(&world, (80, 24), "codexctl top");
    top.shows("an older");
    let thread = editor.thread(json!({}));
    editor.turn(&thread, &format!("<<escalate echo {}; touch ~/hidden>>", "x".repeat(3000)));
    top.shows("Codex asks");
    top.press("a");
    top.shows("Not all of it fits");
    // Keys are taken in order, so only a request that `y` has left open can still be denied.
    ["y", "d"].into_iter().for_each(|key| top.press(key));
    top.shows("? y/n");
    top.press("y");
    top.shows("0 waiting");
    editor.wait(&thread);
    assert_eq!(editor.app("approvals.list", json!({}))["approvals"][0]["state"], "denied");
    assert!(!world.home.join("hidden").exists());
}

#[test]
fn a_question_shows_its_progress_on_a_terminal_and_clears_it() {
    let world = world();
    let terminal =
        Terminal::run(&world, (80, 24), "codexctl ask '<<hold end>> <<say the answer>>'");
    terminal.shows("waiting for the model");
    world.model.open("end");
    assert_eq!(terminal.shows("ended 0").trim(), "the answer\nended 0");
}

#[test]
fn characters_that_reorder_text_are_spelled_out_on_a_terminal_and_stay_in_a_pipe() {
    let world = world();
    world.editor().call(
        "codex_delegate",
        json!({"task": "<<run echo 'a\u{202e}b' > b.txt>> <<say c\u{2066}d>>"}),
    );
    for (command, spelled, exact) in
        [("diff", "+a\\u{202e}b", "+a\u{202e}b"), ("result", "c\\u{2066}d", "c\u{2066}d")]
    {
        Terminal::run(&world, (120, 30), &format!("codexctl {command}")).shows(spelled);
        assert!(stdout(&world.ctl(&[command])).contains(exact));
    }
}
