//! `config.toml`. The file is optional, and read when the daemon starts.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::error::{Context, Result};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_hours(24);

/// The longest that any work may run.
pub const MAX_DEADLINE: Duration = DAY;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub executable: PathBuf,
    pub providers: Vec<Provider>,
    pub start_threads_ahead: bool,
    pub experimental_api: bool,
    pub host_services: bool,
    /// A program and its first arguments.
    pub notify: Vec<String>,
    pub allow_other_pid_namespaces: bool,
    /// The ignored files, directories and patterns that a delegate's copy gets too.
    pub dependencies: ByRepository<Vec<String>>,
    /// The hosts that a delegate may reach.
    pub network: ByRepository<Vec<Host>>,
    /// The check of a delegate that is given none.
    pub checks: ByRepository<String>,

    pub on_rate_limit: OnRateLimit,

    pub max_running_jobs: NonZeroUsize,
    pub max_queued_jobs: NonZeroUsize,
    pub max_exec_sessions: NonZeroUsize,
    pub max_idle_runtimes: NonZeroUsize,
    pub max_prompt_chars: NonZeroUsize,
    pub max_line_bytes: NonZeroUsize,
    pub result_page_bytes: NonZeroUsize,
    pub history_page_bytes: NonZeroUsize,
    pub native_reply_bytes: NonZeroUsize,
    pub max_events: NonZeroUsize,
    pub max_event_bytes: NonZeroUsize,
    pub max_total_event_bytes: NonZeroUsize,
    pub max_snapshot_bytes: NonZeroU64,
    pub max_audit_rows: NonZeroUsize,
    pub review_part_bytes: NonZeroUsize,
    pub max_review_parts: NonZeroUsize,

    #[serde(deserialize_with = "duration")]
    pub job_deadline: Duration,
    #[serde(deserialize_with = "duration")]
    pub keep_jobs: Duration,
    #[serde(deserialize_with = "duration")]
    pub keep_unread_jobs: Duration,
    #[serde(deserialize_with = "duration")]
    pub answer_time: Duration,
    #[serde(deserialize_with = "duration")]
    pub idle_thread: Duration,
    #[serde(deserialize_with = "duration")]
    pub idle_runtime: Duration,
    #[serde(deserialize_with = "duration")]
    pub idle_exit: Duration,
    #[serde(deserialize_with = "duration")]
    pub stop_grace: Duration,
    #[serde(deserialize_with = "duration")]
    pub abandon_after: Duration,
    #[serde(deserialize_with = "duration")]
    pub max_rate_limit_wait: Duration,
}

/// A table whose keys are the tops of repositories, or `*` for all.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct ByRepository<T>(BTreeMap<PathBuf, T>);

pub struct Keyed<'a, T> {
    pub value: &'a T,
    pub is_for_all: bool,
}

/// A host's name or address. `*.` before a name stands for all below it.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(pub String);

impl<T> ByRepository<T> {
    /// The values for a working tree, the most particular last: for all, for the repository that it
    /// is linked to, and for itself.
    pub fn of(&self, tops: &[&Path]) -> impl Iterator<Item = Keyed<'_, T>> {
        let for_all = self.0.get(Path::new("*")).map(|value| Keyed { value, is_for_all: true });
        let own = tops.iter().rev().flat_map(|top| {
            let is_it =
                move |key: &PathBuf| from_home(key).canonicalize().is_ok_and(|it| it == *top);
            self.0.iter().filter(move |(key, _)| is_it(key))
        });
        for_all.into_iter().chain(own.map(|(_, value)| Keyed { value, is_for_all: false }))
    }
}

impl TryFrom<String> for Host {
    type Error = &'static str;

    fn try_from(host: String) -> Result<Self, Self::Error> {
        let name = host.strip_prefix("*.").unwrap_or(&host);
        let is_name = !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        if is_name || host.parse::<std::net::IpAddr>().is_ok() {
            Ok(Self(host.to_ascii_lowercase()))
        } else {
            Err(
                "expected a host such as \"pypi.org\" or \"*.npmjs.org\", with no scheme, port or path",
            )
        }
    }
}

// What a job does that meets a usage limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnRateLimit {
    #[default]
    Fail,
    Wait,
}

/// A family of operations that can be switched off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Exec,
    App,
}

impl Default for Settings {
    fn default() -> Self {
        let count = |n| NonZeroUsize::new(n).expect("no default is zero");
        Self {
            executable: "codex".into(),
            providers: vec![Provider::Exec, Provider::App],
            start_threads_ahead: true,
            experimental_api: false,
            host_services: true,
            notify: Vec::new(),
            allow_other_pid_namespaces: false,
            dependencies: ByRepository::default(),
            network: ByRepository::default(),
            checks: ByRepository::default(),
            on_rate_limit: OnRateLimit::Fail,
            max_running_jobs: count(16),
            max_queued_jobs: count(1000),
            max_exec_sessions: count(64),
            max_idle_runtimes: count(4),
            max_prompt_chars: count(1_000_000),
            max_line_bytes: count(64 << 20),
            result_page_bytes: count(32_000),
            history_page_bytes: count(256 << 10),
            native_reply_bytes: count(1 << 20),
            max_events: count(10_000),
            max_event_bytes: count(16 << 20),
            max_total_event_bytes: count(1 << 30),
            max_snapshot_bytes: NonZeroU64::new(20 << 30).expect("it is not zero"),
            max_audit_rows: count(50_000),
            review_part_bytes: count(200_000),
            max_review_parts: count(20),
            job_deadline: 30 * MINUTE,
            keep_jobs: 7 * DAY,
            keep_unread_jobs: 30 * DAY,
            answer_time: 15 * MINUTE,
            idle_thread: 2 * MINUTE,
            idle_runtime: 10 * MINUTE,
            idle_exit: 30 * MINUTE,
            stop_grace: Duration::from_secs(2),
            abandon_after: 10 * MINUTE,
            max_rate_limit_wait: 6 * 60 * MINUTE,
        }
    }
}

impl Settings {
    /// The keys that may be meant for this working tree, and can hold for none.
    pub fn misplaced_keys(&self, top: &Path) -> impl Iterator<Item = &PathBuf> {
        let keys =
            self.checks.0.keys().chain(self.dependencies.0.keys()).chain(self.network.0.keys());
        keys.filter(move |key| {
            let path = from_home(key);
            let is_inside = |real: PathBuf| real.starts_with(top) && !real.join(".git").exists();
            key.as_os_str() != "*"
                && (path.is_relative() || path.canonicalize().is_ok_and(is_inside))
        })
    }

    /// What the delegates of a working tree may reach.
    pub fn hosts(&self, tops: &[&Path]) -> Vec<String> {
        self.network.of(tops).flat_map(|listed| listed.value).map(|host| host.0.clone()).collect()
    }

    pub fn load(path: &Path) -> Result<Self> {
        match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            text => toml::from_str(&text.context(path.display())?).context(path.display()),
        }
    }
}

/// A path in the settings may begin with `~`.
pub fn from_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    let home = std::env::home_dir().unwrap_or_default();
    path.strip_prefix("~").map_or(path.to_owned(), |rest| home.join(rest))
}

/// A time such as `"90s"`, `"10m"` or `"7d"`.
fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    codexd_proto::parse_duration(&text).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Settings> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Settings::load(file.path())
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let settings = load("\u{feff}# mine\r\nidle_exit = \"2h\" # long\r\nkeep_jobs = '1d'\r\n");
        let expected = Settings { idle_exit: 120 * MINUTE, keep_jobs: DAY, ..Settings::default() };
        assert_eq!(settings.unwrap(), expected);
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for mistake in ["max_jobs = 3", "max_running_jobs = 0", "idle_exit = \"-1s\""] {
            let error = load(&format!("\n\n{mistake}\n")).unwrap_err();
            assert!(error.message.contains("line 3"), "{error}");
        }
    }
}
