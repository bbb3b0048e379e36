use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::{env, io};

/// Where one user's codexd keeps its files.
///
/// Everything follows from `HOME` or `CODEXD_HOME`. MCP clients strip `XDG_*` and `TMPDIR`, so
/// with those an editor and a terminal would each find a different daemon.
#[derive(Clone, Debug)]
pub struct Home {
    /// The settings file, which need not exist.
    pub settings: PathBuf,
    /// The private directory with everything else.
    pub state: PathBuf,
    /// Managed worktrees. They hold the user's work, and so lie apart from the state.
    pub worktrees: PathBuf,
    chosen: Option<PathBuf>,
}

impl Home {
    pub fn locate() -> io::Result<Self> {
        if let Some(home) = env::var_os("CODEXD_HOME").filter(|home| !home.is_empty()) {
            let home = path::absolute(home)?;
            let settings = home.join("config.toml");
            let state = home.join("state");
            return Ok(Self {
                settings,
                state,
                worktrees: home.join("worktrees"),
                chosen: Some(home),
            });
        }
        let home = env::home_dir().filter(|home| home.is_absolute());
        let home = home.ok_or_else(|| io::Error::other("no home directory: set HOME"))?;
        Ok(Self {
            settings: home.join(".config/codexd/config.toml"),
            state: home.join(".local/state/codexd"),
            worktrees: home.join(".local/share/codexd/worktrees"),
            chosen: None,
        })
    }

    /// `CODEXD_HOME` as an absolute path, if it was set.
    pub fn chosen(&self) -> Option<&Path> {
        self.chosen.as_deref()
    }

    pub fn store(&self) -> PathBuf {
        self.state.join("store.redb")
    }

    /// Work that could not be delivered as a patch. Nothing deletes it.
    pub fn kept(&self) -> PathBuf {
        self.state.join("kept")
    }

    /// While no daemon runs, a JSON list of the directories that have outstanding work. It is missing
    /// after a crash.
    pub fn outstanding(&self) -> PathBuf {
        self.state.join("outstanding.json")
    }

    /// How often each conversation's gates have blocked.
    pub fn gates(&self) -> PathBuf {
        self.state.join("gates")
    }

    /// The sockets at which Codex's terminals are attached.
    pub fn terminals(&self) -> PathBuf {
        self.state.join("terminals")
    }

    /// A copy of a running daemon's program, made when an upgrade has taken its file away.
    pub fn spare_program(&self) -> PathBuf {
        self.state.join("codexd")
    }

    pub fn socket(&self) -> PathBuf {
        self.state.join("codexd.sock")
    }

    /// Locked by the daemon for as long as it lives.
    pub fn lock(&self) -> PathBuf {
        self.state.join("codexd.lock")
    }

    /// Asks the lock, since a connection would have systemd start a daemon.
    pub fn has_daemon(&self) -> bool {
        match File::open(self.lock()) {
            Ok(lock) => lock.try_lock_shared().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// The pid that the last daemon wrote into the lock. Only `codexd` verifies whose it is.
    pub fn daemon_pid(&self) -> Option<u32> {
        let signature: serde_json::Value =
            serde_json::from_slice(&fs::read(self.lock()).ok()?).ok()?;
        signature["pid"].as_u64()?.try_into().ok()
    }

    /// Names the service manager, while one is to start the daemon.
    pub fn service_note(&self) -> PathBuf {
        self.state.join("service")
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("codexd.log")
    }

    /// A directory that stays empty, for a Codex that has no workspace to start in.
    pub fn empty(&self) -> PathBuf {
        self.state.join("empty")
    }

    /// Temporary files. The next daemon deletes what is left.
    pub fn scratch(&self) -> PathBuf {
        self.state.join("tmp")
    }

    /// A private git directory for each repository, with the worktrees of its delegates.
    pub fn shadows(&self) -> PathBuf {
        self.state.join("repositories")
    }

    /// The directory with one socket for each keeper.
    pub fn keepers(&self) -> PathBuf {
        self.state.join("keepers")
    }
}
