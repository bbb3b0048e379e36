//! Why a turn failed, by Codex's own typed account.

use codexd_proto::replies::{Code, RateLimit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quota;
use crate::error::{Error, Raise};
use crate::{redact, text, time};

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

const NO_CREDIT: [&str; 3] = ["Quota exceeded", "To use Codex with your", "out of credits"];
const LOG_IN: &str = "Run `codex login`";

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

    /// Whether the failure is about one request made during the turn, and not about the turn.
    pub fn leaves_turn_running(&self) -> bool {
        matches!(self.kind(), "activeTurnNotSteerable" | "threadRollbackFailed")
    }

    pub fn to_error(&self, quota: Option<&RateLimit>) -> Error {
        if self.is_refused_login() {
            return self.refused_login(LOG_IN);
        }
        let kind = self.kind();
        let status = self.http_status();
        let said = self.message.trim_end_matches('.');
        let error = match kind {
            _ if self.is_lack_of_credit() => Code::CodexRateLimited
                .error(format_args!(
                    "The account has no credit for Codex: {said}. Waiting will not help."
                ))
                .temporary(false),
            _ if self.is_passing_limit() => {
                let reset = quota.and_then(quota::blocked_until);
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

    /// Whether the turn has met a usage limit or a rate limit that will reset.
    pub fn is_passing_limit(&self) -> bool {
        let is_limit = matches!(self.kind(), "usageLimitExceeded" | "rateLimitExceeded");
        (is_limit || self.http_status() == Some(429)) && !self.is_lack_of_credit()
    }

    /// Codex gives that the type of a limit that resets.
    fn is_lack_of_credit(&self) -> bool {
        self.kind() == "usageLimitExceeded" && NO_CREDIT.iter().any(|it| self.message.contains(it))
    }

    pub fn is_refused_login(&self) -> bool {
        self.kind() == "unauthorized" || self.http_status() == Some(401)
    }

    pub fn refused_login(&self, advice: &str) -> Error {
        let said = self.message.trim_end_matches('.');
        Code::CodexAuthRequired
            .error(format_args!("Codex says: {said}. {advice}, and call again."))
            .detail("codex_error_info", &self.codex_error_info)
    }

    /// Whether the service has turned the request down for its form. Codex has no type for a 400.
    pub fn is_bad_request(&self) -> bool {
        let is_untyped = matches!(self.kind(), "" | "other");
        let is_its_body = is_untyped && !self.message.starts_with("unexpected status");
        self.kind() == "badRequest"
            || self.message.starts_with("unexpected status 422")
            || is_its_body && (self.message.starts_with('{') || self.message.contains("schema"))
    }

    fn http_status(&self) -> Option<u64> {
        self.codex_error_info[self.kind()]["httpStatusCode"].as_u64()
    }

    fn kind(&self) -> &str {
        let info = &self.codex_error_info;
        info.as_str().or_else(|| Some(info.as_object()?.keys().next()?)).unwrap_or_default()
    }
}

pub fn login_required(cause: &str) -> Error {
    Code::CodexAuthRequired.error(format_args!("{cause}. {LOG_IN}, and call again."))
}

/// With a ChatGPT login Codex asks the network about the account, and tells of a failure in words.
pub fn of_account(error: Error) -> Error {
    let Some(said) = error.rejection().filter(|_| error.code == Code::CodexFailed) else {
        return error;
    };
    let said = said.trim_end_matches('.');
    let is_refused = ["sign in again", "nauthorized", "401"].iter().any(|it| said.contains(it));
    if is_refused {
        login_required(&format!("Codex says: {said}"))
    } else if said.contains("discovery") {
        Code::CodexFailed
            .error(format_args!(
                "Codex could not reach its account service: {said}. Try again soon."
            ))
            .temporary(true)
    } else {
        error
    }
}

pub fn broken_sandbox(cause: &str) -> Error {
    Code::CodexSandboxBroken.error(format_args!(
        "Codex's sandbox does not work here, so it can run no command: {}. On Linux, install \
         bubblewrap, and allow it unprivileged user namespaces.",
        text::preview(cause, 300)
    ))
}
