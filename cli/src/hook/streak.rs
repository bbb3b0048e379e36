//! How often in a row a gate has blocked one conversation. Each run of a hook is a new process.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use codexd_proto::{Home, ids};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::install::save;

const KEPT_FOR: Duration = Duration::from_hours(7 * 24);

#[derive(Default, Serialize, Deserialize)]
pub struct Streak {
    pub blocks: u32,
    /// How many open findings the person has last heard of.
    pub open_findings: usize,
    /// The digest of the plan that was last criticised.
    pub plan: Option<String>,
    #[serde(skip)]
    file: PathBuf,
}

impl Streak {
    pub fn load(home: &Home, gate: &str, conversation: &str) -> Self {
        let file = home.gates().join(&ids::digest([gate, conversation])[..32]);
        let stored = fs::read(&file).ok().and_then(|it| serde_json::from_slice(&it).ok());
        Self { file, ..stored.unwrap_or_default() }
    }

    /// Also deletes the streaks of conversations that are long over.
    pub fn save(&self) -> io::Result<()> {
        let others = fs::read_dir(self.file.with_file_name("")).into_iter().flatten().flatten();
        for other in others {
            let age = other.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > KEPT_FOR) {
                let _ = fs::remove_file(other.path());
            }
        }
        save(&self.file, &json!(self).to_string())
    }
}
