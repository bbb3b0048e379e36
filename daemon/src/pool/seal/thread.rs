//! Sealing a thread of an App Server.

use codexd_proto::Home;
use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde_json::{Value, json};

use super::{PROFILE, Rules, Seal, Writable};
use crate::codex::managed::{self, READ_ONLY};
use crate::codex::rpc;
use crate::codex::settings::UserSettings;
use crate::error::{Error, Raise, Result};
use crate::json;
use crate::pool::runtime::Runtime;

#[derive(Clone)]
pub struct SealedThread {
    pub id: ThreadId,
    pub model: Option<String>,
    /// Codex has said that it has just what `confine_turn` would give a consult.
    pub is_plain: bool,
}

impl Seal {
    /// Seals the parameters that open a thread.
    pub fn impose(&self, params: &mut Value) -> Result<()> {
        let profile = match self.rules {
            Rules::Absent => self.policy.lists_profiles().then_some(READ_ONLY),
            Rules::Contained => Some(PROFILE),
            Rules::Skipped => {
                let why = "has no profile that keeps your `allow` rules inside the sandbox";
                return Err(managed::refusal("allowed_permission_profiles", why));
            }
        };
        for (key, value) in &self.config {
            json::set(json::member_mut(params, "config"), key, value);
        }
        json::set(params, "approvalPolicy", self.approvals);
        json::set(params, "approvalsReviewer", self.must_ask().then_some("user"));
        json::set(params, "sandbox", profile.is_none().then_some("read-only"));
        json::set(params, "permissions", profile);
        // Under such a policy a turn can write only in these.
        if let Some(places) = self.writable.as_ref().filter(|_| self.policy.lists_profiles()) {
            json::set(params, "runtimeWorkspaceRoots", [&places.tree, &places.scratch]);
        }
        Ok(())
    }

    /// Starts or resumes a thread. A writable start would mark its project as trusted.
    async fn open(&self, runtime: &Runtime, mut params: Value) -> Result<SealedThread> {
        let resuming = !params["threadId"].is_null();
        self.impose(&mut params)?;
        let opened = runtime
            .request(if resuming { "thread/resume" } else { "thread/start" }, params)
            .await?;
        let id = rpc::opened_thread(&opened)?;
        // A thread that was still loaded has kept its sandbox, and also the rules that it had then.
        let is_contained = opened["activePermissionProfile"]["id"] == PROFILE || resuming;
        if opened["sandbox"]["type"] != "readOnly"
            || self.rules == Rules::Contained && !is_contained
        {
            runtime.unload(&id).await;
            return Err(self.not_given(&opened));
        }
        let is_plain = opened["sandbox"] == turn_policy(None)
            && opened["approvalPolicy"] == "never"
            && opened["activePermissionProfile"].is_null()
            && self.rules == Rules::Absent;
        Ok(SealedThread { id, model: opened["model"].as_str().map(str::to_owned), is_plain })
    }

    /// For when Codex has `opened` a thread with another sandbox than the one asked for.
    pub(super) fn not_given(&self, opened: &Value) -> Error {
        let given = &opened["sandbox"];
        if self.policy.exists() {
            return managed::refusal("sandbox", format_args!("is {given}"));
        }
        Code::CliContractChanged
            .error("Codex did not give the job a read-only sandbox, so it was not started.")
    }
}

/// Opens a sealed thread, and returns it with the fingerprint of the settings that it has read.
pub async fn open(
    runtime: &Runtime,
    home: &Home,
    mut user: UserSettings,
    model: Option<&str>,
    resume: Option<&ThreadId>,
    writable: Option<&Writable>,
) -> Result<(SealedThread, String)> {
    let mut params = json!({"cwd": user.cwd, "model": model});
    if let Some(thread) = resume {
        (params["threadId"], params["excludeTurns"]) = (json!(thread), true.into());
    }
    loop {
        let (fingerprint, seal) = (user.fingerprint(), Seal::over(&user, home)?.writing(writable)?);
        let thread = seal.open(runtime, params.clone()).await?;
        user.look_for_rules();
        if seal.rules == Rules::Contained || !user.has_rules {
            return Ok((thread, fingerprint));
        }
        // The user's first rule appeared while the thread was opening.
        runtime.unload(&thread.id).await;
    }
}

/// Gives the parameters of a turn its permissions. `must_ask` is the seal's.
pub fn confine_turn(params: &mut Value, writable: Option<&Writable>, must_ask: bool) {
    params["sandboxPolicy"] = turn_policy(writable);
    (params["approvalPolicy"], params["approvalsReviewer"]) = match must_ask {
        true => ("on-request".into(), "user".into()),
        false => ("never".into(), Value::Null),
    };
}

/// Sent with a turn, it keeps the profile's denials and drops its name, which Codex would
/// otherwise store with the thread and then miss when the person resumes it in a terminal.
fn turn_policy(writable: Option<&Writable>) -> Value {
    match writable {
        None => json!({"type": "readOnly", "networkAccess": false}),
        Some(Writable { tree, scratch, .. }) => json!({
            "type": "workspaceWrite", "writableRoots": [tree, scratch], "networkAccess": false,
            "excludeTmpdirEnvVar": true, "excludeSlashTmp": true,
        }),
    }
}
