//! Identifiers, and the digests that some of them are made from.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub String);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "pattern": "^[ -~]{1,200}$"})
            }
        }
    )*};
}

ids! {
    /// A piece of work, such as a job or an exec session. It also names its turn and its events.
    WorkId,
    /// A keeper and the Codex process behind it.
    ProcessId,
    /// Codex's own id of a thread.
    ThreadId,
    /// One shim or `codexctl`, across its reconnects.
    ConnectionId,
    /// One request of Codex's for an approval or an answer.
    ApprovalId,
    /// One call, across its resends.
    RequestId,
    /// A caller's own name for a job that must start only once.
    IdempotencyKey,
    /// Whose work something is.
    Subject,
    /// A run, a lease or a managed worktree.
    RecordId,
    /// A caller's own name for an agent.
    AgentId,
    /// A caller's own name for anything else.
    Label,
    /// A git object.
    Oid,
}

impl WorkId {
    /// The same seed gives the same id, which is what makes a repeated start find its work.
    pub fn derive(subject: &Subject, kind: &str, seed: &str) -> Self {
        Self(digest([subject.as_ref(), kind, seed])[..20].to_owned())
    }
}

impl ProcessId {
    pub fn random() -> Self {
        Self(random()[..12].to_owned())
    }
}

impl RecordId {
    /// A new id, which sorts after all earlier ones.
    pub fn generate() -> Self {
        Self(format!("{:013x}{}", jiff::Timestamp::now().as_microsecond(), &random()[..11]))
    }
}

impl ThreadId {
    /// The command that continues the thread in a terminal.
    pub fn resume_command(&self) -> String {
        format!("codex resume {self}")
    }

    /// Codex takes other spellings of a UUID too, under which a thread could be claimed again.
    pub fn is_canonical(&self) -> bool {
        uuid::Uuid::try_parse(&self.0).is_ok_and(|id| id.to_string() == self.0)
    }
}

impl Oid {
    pub fn parse(output: &[u8]) -> Option<Self> {
        let digits = output.trim_ascii_end();
        let is_one = matches!(digits.len(), 40 | 64) && digits.iter().all(u8::is_ascii_hexdigit);
        is_one.then(|| Self(String::from_utf8_lossy(digits).into_owned()))
    }
}

impl AsRef<OsStr> for Oid {
    fn as_ref(&self) -> &OsStr {
        self.0.as_ref()
    }
}

impl Subject {
    pub fn local() -> Self {
        Self("local".to_owned())
    }
}

/// 32 hexadecimal digits.
pub fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// SHA-256 of a list, in hexadecimal. Lengths are included, so that parts can't run together.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(hash.finalize())
}

pub fn sha256_of_file(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hash = Sha256::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        let length = chunk.len();
        hash.update(chunk);
        file.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
