//! What Codex is told of its task and of its copy.

use std::path::{Path, PathBuf};

use codexd_proto::replies::Omitted;
use schemars::JsonSchema;
use serde::Serialize;

use super::Terms;
use crate::git::dependencies::Dependencies;
use crate::git::merge::Grafted;
use crate::jobs::answer::{self, frame};
use crate::text;

const TASK: &str = "\
Another coding agent or its user has given you the task below. You work in a private copy of their \
working tree, with their uncommitted changes in it. Where the task names a path in their own tree, \
use the same path in the copy. What you leave changed there reaches them as a patch, without any \
file that git ignores. Do not commit, stage or stash: git's own files are read-only, and `git \
status` shows your changes. You can write only in this copy and in $TMPDIR. Submodules are missing \
and Git LFS does not work. Follow the project's AGENTS.md files, and read them if you were not \
given them. Nobody can answer questions while you work, so state your assumptions and go on. Run \
the tests that bear on your change if you can. In `summary`, say what you did, and what you did \
not do or could not check. Leave any list empty that you have nothing for.";

const CHECK: &str = "\
When you have finished, the command in the next block is run on your patch, with the dependencies \
as they are now and no other ignored file. It must exit with 0.";

const REBASED: &str = "\
The user's tree has changed since you began. You now work in a new copy, your present working \
directory, which has their files with your changes merged in.";

/// What a copy has beside the user's files, and what it lacks.
#[derive(Serialize, JsonSchema)]
pub struct Contents {
    pub dependencies: Vec<PathBuf>,
    omitted: Vec<Omitted>,
    /// What commands can reach beside their own loopback.
    hosts: Vec<String>,
    /// On the entries of `.worktreeinclude` and `[dependencies]` that can't be used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Contents {
    pub fn new(dependencies: Dependencies, omitted: Vec<Omitted>, hosts: Vec<String>) -> Self {
        Self { dependencies: dependencies.paths, omitted, hosts, warnings: dependencies.warnings }
    }

    pub fn prompt(&self, task: &str, context: Option<&str>, terms: Option<&Terms>) -> String {
        let mut prompt = format!("{TASK} {}\n\n", answer::form(""));
        prompt += &match &self.hosts[..] {
            [] => "There is no network. ".to_owned(),
            hosts => format!("The network reaches only {}. ", hosts.join(", ")),
        };
        if self.dependencies.is_empty() {
            prompt += "Files that git ignores are missing, installed dependencies among them.\n\n";
        } else {
            prompt += "Of the files that git ignores, only those in the next block were copied. ";
            prompt += &frame("dependencies", &listed(&self.dependencies));
        }
        if !self.omitted.is_empty() {
            prompt += &frame("missing-paths", &listed(self.omitted.iter().map(|it| &it.path)));
        }
        if let Some(terms) = terms {
            prompt += &format!("{CHECK} {}", frame("check", &terms.command));
        }
        prompt.extend(context.map(|context| frame("context", context)));
        prompt + "The task:\n" + task
    }
}

/// The prompt of a follow-up that goes on from the user's present tree.
pub fn after_rebase(grafted: &Grafted, message: &str) -> String {
    let mut prompt = format!("{REBASED}\n\n");
    let lists = [
        (&grafted.marked, "The files in the next block have conflict markers. Resolve them all."),
        (
            &grafted.conflicts,
            "Your changes to the files in the next block could not be merged, and they are as the user has them. Make those changes again where they are still needed.",
        ),
    ];
    for (paths, what) in lists.into_iter().filter(|(paths, _)| !paths.is_empty()) {
        let all: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        prompt += &format!("{what} {}", frame("conflicts", &all.join("\n")));
    }
    prompt + message
}

/// The prompt of the round after a failed check.
pub fn after_failure(output: &str) -> String {
    format!(
        "The check has failed on your patch. The end of its output follows. {}Your changed files are as you left them. Ignored files and $TMPDIR have been reset. Mend the cause, and do not weaken the check or the tests. Then answer in the same form, with a `summary` of all your work on the task.",
        frame("check-output", output)
    )
}

fn listed(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> String {
    text::some_of(&Vec::from_iter(paths.into_iter().map(|it| it.as_ref().display().to_string())))
}
