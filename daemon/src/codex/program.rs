//! Which Codex a caller gets, and how to launch it.

use std::env::consts;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use codexd_proto::ids::{self, ThreadId};
use codexd_proto::keeper::Launch;
use codexd_proto::replies::Code;
use serde_json::{Value, json};

use crate::environment::Environment;
use crate::error::{Raise, Result};
use crate::settings::{Settings, from_home};

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub codex_home: PathBuf,
    pub environment: Environment,
}

impl Program {
    /// Searches the very `PATH` that Codex will get. A relative path starts at `workspace`.
    pub fn locate(
        settings: &Settings,
        environment: &Environment,
        workspace: &Path,
    ) -> Result<Self> {
        let find = |name: &OsStr| which::which_in(name, environment.get("PATH"), workspace).ok();
        let name = from_home(&settings.executable);
        let path = find(name.as_ref()).map(|path| workspace.join(path)).ok_or_else(|| {
            Code::CodexNotFound.error(format_args!(
                "Codex was not found: `{}` is not a program in the caller's PATH. Install it with \
                 `npm install -g @openai/codex`, or give its full path as `executable` in \
                 codexd's config.toml and run `codexctl restart`.",
                name.display()
            ))
        })?;
        if let Some(interpreter) = interpreter(&path).filter(|name| find(name.as_ref()).is_none()) {
            return Err(Code::CodexNotFound.error(format_args!(
                "{} needs `{interpreter}`, which is not in the caller's PATH. Add the directory of \
                 `{interpreter}` to PATH in the terminal, or in the editor's settings for this \
                 MCP server.",
                path.display()
            )));
        }
        let mut environment = environment.clone();
        let codex_home = match environment.get("CODEX_HOME").map(|home| workspace.join(home)) {
            Some(home) => {
                environment.set("CODEX_HOME", home.as_os_str());
                home
            }
            None => {
                let home = environment.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
                home.unwrap_or_default().join(".codex")
            }
        };
        let codex_home = codex_home.canonicalize().unwrap_or(codex_home);
        Ok(Self { path, codex_home, environment })
    }

    pub fn with_home(&self, codex_home: PathBuf) -> Self {
        let mut environment = self.environment.clone();
        environment.set("CODEX_HOME", codex_home.as_os_str());
        Self { path: self.path.clone(), codex_home, environment }
    }

    /// The settings of one of the user's Codex profiles. `None` if they can't be read.
    pub fn profile_settings(&self, name: &str) -> Option<toml::Table> {
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return None;
        }
        fs::read_to_string(self.codex_home.join(format!("{name}.config.toml"))).ok()?.parse().ok()
    }

    /// Whether any Codex holds the thread's writer lock.
    pub fn has_writer(&self, thread: &ThreadId) -> bool {
        let lock = File::open(self.codex_home.join(format!("thread-writer-locks/{thread}.lock")));
        lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Changes when the program is replaced.
    pub fn stamp(&self) -> String {
        let file = fs::metadata(&self.path).map(|m| (m.ino(), m.size(), m.ctime(), m.ctime_nsec()));
        ids::digest([format!("{:?} {:?}", self.path, file.ok())])
    }

    /// Changes when the program is replaced or the login changes, which a running Codex misses.
    pub fn generation(&self) -> String {
        let login = fs::read(self.codex_home.join("auth.json")).unwrap_or_default();
        ids::digest([self.stamp().into_bytes(), login])
    }

    /// The start of a command line that runs in `cwd` with no network, and can write only in
    /// `writable`.
    pub fn sandbox(&self, cwd: &Path, writable: &Path) -> Option<Vec<OsString>> {
        let files =
            toml::Value::try_from(json!({":root": "read", writable.to_str()?: "write"})).ok()?;
        let profile = format!("permissions.codexd={{filesystem={files}}}");
        let words = ["sandbox", "-c", &profile, "-P", "codexd", "-C"].map(OsString::from);
        let program = [self.path.clone().into()].into_iter();
        Some(program.chain(words).chain([cwd.into(), "--".into()]).collect())
    }

    pub fn launch(
        &self,
        arguments: &[impl AsRef<OsStr>],
        directory: &Path,
        input: String,
    ) -> Launch {
        let bytes = |text: &OsStr| Bytes::copy_from_slice(text.as_bytes());
        Launch {
            program: bytes(behind_launcher(&self.path).as_ref().unwrap_or(&self.path).as_os_str()),
            arguments: arguments.iter().map(|argument| bytes(argument.as_ref())).collect(),
            environment: self.environment.entries(),
            directory: bytes(directory.as_os_str()),
            input: input.into(),
            ..Launch::default()
        }
    }
}

/// The program that npm's launcher would start. Node would stay beside it, with 40 MB, only to pass
/// on signals. Returns `None` for any other installation, or for a layout that we don't know.
fn behind_launcher(path: &Path) -> Option<PathBuf> {
    let launcher =
        path.canonicalize().ok().filter(|real| real.ends_with("@openai/codex/bin/codex.js"))?;
    let package = launcher.ancestors().nth(2)?;
    let system = consts::OS.replace("macos", "darwin");
    let processor = consts::ARCH.replace("x86_64", "x64").replace("aarch64", "arm64");
    let vendor = format!("codex-{system}-{processor}/vendor");
    let mut places =
        [package.join("node_modules/@openai").join(&vendor), package.with_file_name(vendor)]
            .into_iter();
    let target = places.find_map(|place| fs::read_dir(place).ok()?.next()?.ok())?.path();
    let manifest: Value =
        serde_json::from_slice(&fs::read(target.join("codex-package.json")).ok()?).ok()?;
    Some(target.join(manifest["entrypoint"].as_str()?))
        .filter(|program| manifest["layoutVersion"] == 1 && program.is_file())
}

/// The program that a script, such as npm's launcher, has `env` look for.
fn interpreter(script: &Path) -> Option<String> {
    let mut head = [0; 128];
    let length = File::open(script).and_then(|mut file| file.read(&mut head)).ok()?;
    let head = String::from_utf8_lossy(&head[..length]);
    let name = head.lines().next()?.strip_prefix("#!/usr/bin/env ")?.trim();
    (!name.starts_with('-')).then(|| name.to_owned())
}
