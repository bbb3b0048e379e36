//! Running `git`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use codexd_proto::ids::Oid;
use codexd_proto::replies::Code;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::environment::Environment;
use crate::error::{Error, Raise, Result};
use crate::process::conditions;
use crate::process::helper::Helper;
use crate::text;

const MAX_OUTPUT_BYTES: u64 = 256 << 20;
/// Git waits for ever on a pipe that has the name of one of its files.
const PATIENCE: Duration = Duration::from_mins(10);

/// All that git gets of a caller's environment. `GIT_DIR` and its like would redirect it.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_ATTR_NOSYSTEM",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM",
    "GIT_CEILING_DIRECTORIES",
    // With it, git under sudo trusts the repositories of the user who has called sudo.
    "SUDO_UID",
    "LD_LIBRARY_PATH",
    "DEVELOPER_DIR",
];
const VARIABLES: [(&str, &str); 5] = [
    ("LC_ALL", "C"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_LITERAL_PATHSPECS", "1"),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_ALLOW_PROTOCOL", "none"),
];
const SETTINGS: [(&str, &str); 8] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("core.ignoreStat", "false"),
    ("diff.suppressBlankEmpty", "false"),
    ("core.splitIndex", "false"),
    ("core.quotePath", "false"),
    ("core.safecrlf", "false"),
    ("safe.bareRepository", "explicit"),
];

/// How git is run: which one, where, and with what overrides.
#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    /// A command line that is put before git's own.
    wrapper: Vec<OsString>,
    directory: PathBuf,
    variables: Vec<(OsString, OsString)>,
    /// Those from the caller's environment, such as a container's `safe.directory`. Ours win.
    callers_settings: Vec<(OsString, OsString)>,
    settings: Vec<(OsString, OsString)>,
    umask: Option<u32>,
}

pub struct Command {
    name: &'static str,
    process: tokio::process::Command,
    input: Vec<u8>,
}

/// What git printed: its output if it succeeded, and otherwise its complaint.
pub type Attempt = Result<Vec<u8>, String>;

impl Git {
    pub fn new(environment: &Environment, directory: &Path) -> Result<Self> {
        let program = which::which_in("git", environment.get("PATH"), "/").map_err(|_| {
            Code::GitUnavailable
                .error("git is not in the caller's PATH. Install git 2.36 or later.")
        })?;
        let inherited = INHERITED.iter().filter_map(|name| Some((*name, environment.get(name)?)));
        let variables = inherited.chain(VARIABLES.map(|(name, value)| (name, value.as_ref())));
        Ok(Self {
            program,
            wrapper: Vec::new(),
            umask: None,
            directory: directory.to_owned(),
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            callers_settings: settings_in(environment),
            settings: SETTINGS.map(|(key, value)| (key.into(), value.into())).into(),
        })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn at(&self, directory: &Path) -> Self {
        Self { directory: directory.to_owned(), ..self.clone() }
    }

    pub fn without_users_settings(self) -> Self {
        let git = Self { callers_settings: Vec::new(), ..self };
        git.variable("GIT_CONFIG_GLOBAL", "/dev/null").variable("GIT_CONFIG_NOSYSTEM", "1")
    }

    pub fn within(self, wrapper: Vec<OsString>) -> Self {
        Self { wrapper, ..self }
    }

    /// For commands that make files which are the caller's.
    pub fn with_umask(self, umask: u32) -> Self {
        Self { umask: Some(umask), ..self }
    }

    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn without(mut self, variable: &str) -> Self {
        self.variables.retain(|(name, _)| name != variable);
        self
    }

    pub fn setting(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.settings.push((key.as_ref().into(), value.as_ref().into()));
        self
    }

    /// `words` are fixed in our code, and are split at spaces. Any other argument goes through
    /// `arg`.
    pub fn command(&self, words: &'static str) -> Command {
        let mut line = self.wrapper.iter().map(AsRef::as_ref).chain([self.program.as_os_str()]);
        let mut process = tokio::process::Command::new(line.next().unwrap_or_default());
        process.args(line).args(words.split_whitespace()).current_dir(&self.directory);
        process.env_clear().envs(self.variables.iter().cloned());
        // Unlike `-c`, these variables take any key, and reach the commands that git itself starts.
        let settings = Vec::from_iter(self.callers_settings.iter().chain(&self.settings));
        process.env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (index, (key, value)) in settings.into_iter().enumerate() {
            process.env(format!("GIT_CONFIG_KEY_{index}"), key);
            process.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        if let Some(umask) = self.umask {
            conditions::impose_umask(process.as_std_mut(), umask);
        }
        process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Command { name: words.split(' ').next().unwrap_or(words), process, input: Vec::new() }
    }
}

/// The settings in `GIT_CONFIG_KEY_0` and its like, and then those of a `git -c` that has started
/// the caller.
fn settings_in(environment: &Environment) -> Vec<(OsString, OsString)> {
    let count = environment.get("GIT_CONFIG_COUNT").and_then(|it| it.to_str()?.parse().ok());
    let numbered = (0..count.unwrap_or(0)).map_while(|index: usize| {
        let key = environment.get(&format!("GIT_CONFIG_KEY_{index}"))?;
        let value = environment.get(&format!("GIT_CONFIG_VALUE_{index}")).unwrap_or_default();
        Some((key.into(), value.into()))
    });
    let flags = environment.get("GIT_CONFIG_PARAMETERS").and_then(|it| shlex::split(it.to_str()?));
    let flags = flags.into_iter().flatten().map(|flag| {
        let (key, value) = flag.split_once('=').unwrap_or((&flag, "true"));
        (key.into(), value.into())
    });
    numbered.chain(flags).collect()
}

impl Command {
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.process.args(arguments);
        self
    }

    pub fn input(self, input: Vec<u8>) -> Self {
        Self { input, ..self }
    }

    /// Git keeps the file open, and with it a lock on it, for as long as it runs.
    pub fn holding(mut self, file: &File) -> Result<Self> {
        self.process.stdin(file.try_clone().map_err(|error| failed(self.name, error))?);
        Ok(self)
    }

    /// Gives git the records as its input, each ended by a NUL as `-z` expects.
    pub fn records(self, records: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let record = |record: &OsStr| [record.as_bytes(), b"\0"].concat();
        self.input(records.into_iter().flat_map(|each| record(each.as_ref())).collect())
    }

    /// Fails only if git could not be run to its end.
    pub async fn attempt(self) -> Result<Attempt> {
        Ok(self.finish().await?.map(|(output, _)| output))
    }

    /// The output, and what git has warned of.
    pub async fn run_with_warnings(self) -> Result<(Vec<u8>, Vec<u8>)> {
        let name = self.name;
        self.finish().await?.map_err(|complaint| failed(name, complaint))
    }

    async fn finish(self) -> Result<Result<(Vec<u8>, Vec<u8>), String>> {
        let Self { name, mut process, input } = self;
        let mut child = Helper::spawn(&mut process).map_err(|error| failed(name, error))?;
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let feed = async move {
            if let Some(mut stdin) = stdin {
                // Git stops reading when it fails, and then says why.
                let _ = stdin.write_all(&input).await;
            }
            Ok(())
        };
        let exit = async { child.wait().await.map_err(|error| failed(name, error)) };
        let all = async { tokio::try_join!(feed, read(name, stdout), read(name, stderr), exit) };
        let ((), output, complaint, status) = tokio::time::timeout(PATIENCE, all)
            .await
            .map_err(|_| failed(name, "it did not end in ten minutes"))??;
        if status.code().is_none() {
            return Err(failed(name, status));
        }
        Ok(match text::preview(&String::from_utf8_lossy(&complaint), 1000) {
            _ if status.success() => Ok((output, complaint)),
            silence if silence.is_empty() => Err(status.to_string()),
            complaint => Err(complaint),
        })
    }

    pub async fn run(self) -> Result<Vec<u8>> {
        Ok(self.run_with_warnings().await?.0)
    }

    /// Runs the command, and reads its `-z` output as paths.
    pub async fn paths(self) -> Result<Vec<PathBuf>> {
        Ok(records(&self.run().await?).map(path).collect())
    }

    pub async fn oid(self) -> Result<Oid> {
        let name = self.name;
        Oid::parse(&self.run().await?).ok_or_else(|| failed(name, "it printed no object id"))
    }

    /// Returns `None` if git finds no such object.
    pub async fn find(self) -> Result<Option<Oid>> {
        Ok(self.attempt().await?.ok().and_then(|output| Oid::parse(&output)))
    }
}

async fn read(name: &str, pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let mut pipe = pipe.take(MAX_OUTPUT_BYTES + 1);
        pipe.read_to_end(&mut bytes).await.map_err(|error| failed(name, error))?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(Code::InputTooLarge.error(format_args!(
            "git {name} printed more than {} MiB. Ignore what is generated, or name fewer paths.",
            MAX_OUTPUT_BYTES >> 20
        )));
    }
    Ok(bytes)
}

fn failed(name: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!("git {name} failed: {cause}");
    let is_full = ["No space left on device", "Out of diskspace", "Disk quota exceeded"];
    if is_full.iter().any(|words| message.contains(words)) {
        Code::DiskFull.error(format_args!("The disk is full: {message}"))
    } else {
        Code::WorktreeError.error(message)
    }
}

pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// What comes before and after the first `separator`.
pub fn split_once(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let at = bytes.iter().position(|byte| *byte == separator);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + 1..]))
}
