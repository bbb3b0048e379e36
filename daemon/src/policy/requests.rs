//! What a caller's request to the App Server needs.

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Profile::{self, Full, ReadOnly, Standard};
use serde_json::Value;

use super::methods::{Effect, Method, Trait};
use super::need::Need;
use crate::real_path::RealPath;

/// All that is known of a request once its paths are resolved and its thread is found.
pub struct RequestFacts<'a> {
    pub method: &'a Method,
    pub params: &'a Value,
    pub workspace: &'a RealPath,
    /// Each path among the parameters, with the name of its parameter.
    pub paths: &'a [(String, RealPath)],
    /// Codex's home and codexd's state directory.
    pub private: &'a [RealPath],
    /// The thread that the request names.
    pub thread: Option<ThreadId>,
    /// How that thread is set up, or the one that the request opens. If the method takes a setup,
    /// this is the setup after the request.
    pub setup: Option<SetupFacts>,
}

pub struct SetupFacts {
    pub floor: Profile,
    pub cwd: RealPath,
    pub writes: Vec<RealPath>,
}

/// The least that any request with this method needs. A setup has a need of its own.
pub fn least_need(method: &Method) -> Need {
    let profile = match method.effect {
        Effect::ReadOnly => ReadOnly,
        Effect::WorkspaceWrite if method.has(Trait::Stops) || method.takes_setup() => ReadOnly,
        Effect::WorkspaceWrite => Standard,
        Effect::ExternalWrite | Effect::Destructive | Effect::FullShell => Full,
    };
    Need::new(profile, &method.name)
}

/// Whether the request only ends or pauses a Goal.
pub fn stops_goal(method: &Method, params: &Value) -> bool {
    method.name == "thread/goal/set"
        && params["status"].as_str().is_some_and(|status| status != "active")
}

impl RequestFacts<'_> {
    pub fn need(self) -> Need {
        let method = self.method;
        let mut need = least_need(method);
        if self.reads_private_files() {
            need = need.and(Full, "Reading the files of Codex or codexd");
        }
        let Some(setup) = &self.setup else { return need.writing(self.written_paths()) };
        if method.name == "thread/goal/clear" {
            need = need.and(setup.floor.min(Standard), "Clearing this thread's Goal");
        }
        // An unknown method may set its thread to work too.
        let can_run_commands = method.effect == Effect::FullShell;
        let works = method.has(Trait::Works) && !stops_goal(method, self.params);
        if works || can_run_commands {
            need = need.writing(setup.writes.clone()).working_on(self.thread.clone());
        }
        if can_run_commands || works && method.effect == Effect::ExternalWrite {
            need.writing([setup.cwd.clone()])
        } else {
            need.writing(self.written_paths())
        }
    }

    fn reads_private_files(&self) -> bool {
        let is_private = |path: &RealPath| self.private.iter().any(|it| path.starts_with(it));
        self.paths.iter().any(|(name, path)| name == "path" && is_private(path))
    }

    /// Each path that a method which can change files is given. One that runs commands and names no
    /// directory counts as writing in the workspace.
    fn written_paths(&self) -> Vec<RealPath> {
        let effect = self.method.effect;
        if matches!(effect, Effect::ReadOnly | Effect::WorkspaceWrite) {
            return Vec::new();
        }
        let names_no_directory = self.paths.iter().all(|(name, _)| name != "cwd");
        let is_in_project = effect == Effect::FullShell && names_no_directory
            || self.method.has(Trait::WritesProject);
        let written = self.paths.iter().filter(|(name, _)| name != "sourcePath");
        let project = is_in_project.then_some(self.workspace);
        written.map(|(_, path)| path).chain(project).cloned().collect()
    }
}
