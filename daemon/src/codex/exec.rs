//! The command line of `codex exec`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Raise, Result};
use crate::json::word;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Sandbox {
    ReadOnly,
    WorkspaceWrite,
    DangerFullAccess,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ApprovalPolicy {
    Untrusted,
    OnRequest,
    Never,
}

/// What is left out follows the user's Codex settings. Relative paths start at `cwd`.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    /// The working directory. Default: the workspace.
    pub cwd: Option<PathBuf>,
    pub sandbox: Option<Sandbox>,
    /// Exec never asks: what needs an approval is refused. It does not take `untrusted`.
    pub approval_policy: Option<ApprovalPolicy>,
    /// A Codex settings profile.
    pub profile: Option<String>,
    /// Codex settings, each as key=value.
    pub config: Vec<String>,
    pub images: Vec<PathBuf>,
    /// More writable directories.
    pub add_dirs: Vec<PathBuf>,
    /// Codex features to switch on.
    pub enable: Vec<String>,
    /// Codex features to switch off.
    pub disable: Vec<String>,
    /// Live web search.
    pub search: bool,
    /// Use a local open-source model.
    pub oss: bool,
    pub dangerously_bypass_approvals_and_sandbox: bool,
    /// Keep no history; the thread can't be resumed.
    pub ephemeral: bool,
    pub ignore_user_config: bool,
    #[serde(skip)]
    pub ignore_rules: bool,
    pub skip_git_repo_check: bool,
    /// More context, added after the prompt.
    pub stdin: Option<String>,
    /// A file with the JSON Schema of the final message.
    pub output_schema: Option<PathBuf>,
    /// A file to write the final message to.
    pub output_last_message: Option<PathBuf>,
}

impl Options {
    /// Refuses what would only make Codex exit.
    pub fn check(&self) -> Result<()> {
        let is_untrusted = |entry: &String| {
            let (key, value) = entry.split_once('=').unwrap_or_default();
            key.trim() == "approval_policy" && value.trim().trim_matches(['"', '\'']) == "untrusted"
        };
        if self.approval_policy == Some(ApprovalPolicy::Untrusted)
            || self.config.iter().any(is_untrusted)
        {
            let message = "`codex exec` does not take the approval policy `untrusted`. Use `never` \
                or `on-request`, or a live thread.";
            return Err(Code::InvalidArguments
                .error(message)
                .detail("field", "options.approval_policy"));
        }
        Ok(())
    }

    /// Each value is joined to its flag, so none can be taken for a flag. All come before the word
    /// `resume`, which knows only some of them. The prompt is read from standard input.
    pub fn arguments(
        &self,
        cwd: &Path,
        model: Option<&str>,
        resume: Option<&ThreadId>,
    ) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = vec!["exec".into(), "--json".into()];
        let mut option = |flag: &str, value: OsString| {
            arguments.push([format!("--{flag}=").into(), value].into_iter().collect());
        };
        let policy =
            self.approval_policy.map(|policy| format!("approval_policy=\"{}\"", word(policy)));
        let search = self.search.then(|| "web_search=\"live\"".to_owned());
        let texts = [
            ("model", model.map(str::to_owned).into_iter().collect()),
            ("sandbox", self.sandbox.map(word).into_iter().collect()),
            ("profile", self.profile.iter().cloned().collect()),
            ("config", self.config.iter().cloned().chain(policy).chain(search).collect()),
            ("enable", self.enable.clone()),
            ("disable", self.disable.clone()),
        ];
        for (flag, values) in texts {
            values.into_iter().for_each(|value: String| option(flag, value.into()));
        }
        // Without this, a resumed thread goes back to the directory that it had.
        option("cd", cwd.into());
        let paths = [
            ("image", self.images.as_slice()),
            ("add-dir", &self.add_dirs),
            ("output-schema", self.output_schema.as_slice()),
        ];
        for (flag, paths) in paths {
            paths.iter().for_each(|path| option(flag, cwd.join(path).into()));
        }
        let switches = [
            ("--oss", self.oss),
            (
                "--dangerously-bypass-approvals-and-sandbox",
                self.dangerously_bypass_approvals_and_sandbox,
            ),
            ("--ephemeral", self.ephemeral),
            ("--ignore-user-config", self.ignore_user_config),
            ("--ignore-rules", self.ignore_rules),
            ("--skip-git-repo-check", self.skip_git_repo_check),
        ];
        arguments.extend(switches.iter().filter(|(_, on)| *on).map(|(flag, _)| flag.into()));
        arguments
            .extend(resume.iter().flat_map(|thread| ["resume".into(), thread.as_ref().into()]));
        arguments.push("-".into());
        arguments
    }

    /// The prompt with its further context, joined as Codex joins them.
    pub fn input(&self, prompt: Option<&str>) -> String {
        match (prompt, &self.stdin) {
            (Some(prompt), Some(more)) => format!("{prompt}\n\n<stdin>\n{more}\n</stdin>"),
            (Some(prompt), None) => prompt.to_owned(),
            (None, Some(more)) => more.clone(),
            (None, None) => "Continue.".to_owned(),
        }
    }
}
