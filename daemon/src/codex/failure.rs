//! Why a turn failed, by Codex's own typed account.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quota::Quota;
use crate::error::{Code, Error};
use crate::{redact, time};

/// Faults of the service, or of the way to it.
const PASSING: [&str; 7] = [
    "serverOverloaded",
    "internalServerError",
    "flexUnavailable",
    "httpConnectionFailed",
    "responseStreamConnectionFailed",
    "responseStreamDisconnected",
    "responseTooManyFailedAttempts",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    pub message: String,
    /// A name, or an object with one member that may hold an HTTP status. Null from `codex exec`.
    pub codex_error_info: Value,
}

impl Failure {
    pub fn of(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub fn read(error: &Value) -> Self {
        let failure = Self::deserialize(error).unwrap_or_default();
        Self { message: redact::text(&failure.message).into_owned(), ..failure }
    }

    /// Whether it is about one request made during the turn, and not about the turn.
    pub fn leaves_turn_running(&self) -> bool {
        matches!(self.kind(), "activeTurnNotSteerable" | "threadRollbackFailed")
    }

    pub fn to_error(&self, quota: Option<&Quota>) -> Error {
        let (kind, said) = (self.kind(), self.message.trim_end_matches('.'));
        let status = self.codex_error_info[kind]["httpStatusCode"].as_u64();
        let error = match (kind, status) {
            ("unauthorized", _) | (_, Some(401)) => login_required(&format!("Codex says: {said}")),
            ("usageLimitExceeded" | "rateLimitExceeded", _) | (_, Some(429)) => {
                let reset = quota.and_then(Quota::blocked_until);
                let when = reset.map_or("later".to_owned(), |reset| format!("after {reset}"));
                Code::CodexRateLimited
                    .error(format_args!("Codex is rate limited: {said}. Call again {when}."))
                    .retry_after(reset.map(|reset| time::between(time::now(), reset)))
                    .detail("resets_at", reset)
            }
            _ if kind.ends_with("SpendLimitExceeded") => Code::CodexRateLimited
                .error(format_args!("Codex has reached a spending limit: {said}. Raise the limit."))
                .temporary(false),
            _ => Code::CodexFailed
                .error(format_args!("Codex failed: {said}"))
                .temporary(PASSING.contains(&kind) && status.is_none_or(|status| status >= 500)),
        };
        error.detail("codex_error_info", &self.codex_error_info)
    }

    fn kind(&self) -> &str {
        let info = &self.codex_error_info;
        info.as_str().or_else(|| Some(info.as_object()?.keys().next()?)).unwrap_or_default()
    }
}

pub fn login_required(cause: &str) -> Error {
    Code::CodexAuthRequired.error(format_args!("{cause}. Run `codex login`, and call again."))
}
