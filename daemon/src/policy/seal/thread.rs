//! Sealing a thread of an App Server.

use std::path::PathBuf;

use codexd_proto::replies::Code;
use serde_json::{Value, json};

use super::{PROFILE, Rules, Seal};
use crate::codex::managed::{self, READ_ONLY};
use crate::error::{Error, Raise, Result};
use crate::json;

impl Seal {
    /// Seals the parameters that open a thread. It opens read-only even for a delegate, because a
    /// writable start would mark its project as trusted.
    pub fn impose(&self, params: &mut Value) -> Result<()> {
        let profile = match self.rules {
            _ if self.has_profile() => Some(PROFILE),
            Rules::Absent | Rules::Contained => self.policy.lists_profiles().then_some(READ_ONLY),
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

    /// Checks Codex's reply to a start or a resume. Returns whether the thread has just what
    /// `confine_turn` would give a consult.
    pub fn check_opened(&self, opened: &Value, is_resumed: bool) -> Result<bool> {
        // A thread that was still loaded has kept its sandbox, and also the rules that it had then.
        let is_contained = opened["activePermissionProfile"]["id"] == PROFILE || is_resumed;
        if opened["sandbox"]["type"] != "readOnly" || self.has_profile() && !is_contained {
            return Err(self.not_given(opened));
        }
        Ok(opened["sandbox"] == turn_policy(None)
            && opened["approvalPolicy"] == "never"
            && opened["activePermissionProfile"].is_null()
            && self.rules == Rules::Absent)
    }

    /// Whether the seal still holds if the user has added a rule since it was made.
    pub fn contains_rules(&self) -> bool {
        self.rules == Rules::Contained
    }

    /// The error for a thread that Codex has `opened` with another sandbox than the one asked for.
    pub(super) fn not_given(&self, opened: &Value) -> Error {
        let given = &opened["sandbox"];
        if self.policy.exists() {
            return managed::refusal("sandbox", format_args!("is {given}"));
        }
        Code::CliContractChanged
            .error("Codex did not give the job a read-only sandbox, so it was not started.")
    }
}

/// Gives the parameters of a turn its permissions. `roots` are a delegate's copy and its
/// temporary directory, and `must_ask` is the seal's.
pub fn confine_turn(params: &mut Value, roots: Option<[PathBuf; 2]>, must_ask: bool) {
    params["sandboxPolicy"] = turn_policy(roots);
    params["approvalPolicy"] = if must_ask { "on-request" } else { "never" }.into();
    params["approvalsReviewer"] = must_ask.then_some("user").into();
}

/// The sandbox policy to send with a turn. It keeps the profile's denials and drops the profile's
/// name. Codex would otherwise store that name with the thread, and then fail to find the profile
/// when the person resumes the thread in a terminal. It also keeps the profile's proxy, and should
/// there be none, the network is closed.
fn turn_policy(roots: Option<[PathBuf; 2]>) -> Value {
    match roots {
        None => json!({"type": "readOnly", "networkAccess": false}),
        Some(roots) => json!({
            "type": "workspaceWrite", "writableRoots": roots, "networkAccess": false,
            "excludeTmpdirEnvVar": true, "excludeSlashTmp": true,
        }),
    }
}
