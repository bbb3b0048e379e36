//! What Codex's own terminal may ask while it is attached to one thread.

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde_json::Value;

use super::methods::{Method, Trait};
use crate::error::{Error, Raise, Result};
use crate::json::entries;

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// codexd answers for the runtime, which it shares with other work.
    Handshake,
    Resume,
    Leave,
    ListLoaded,
    ListOthers,
    /// A choice of model, effort or mode. The terminal repeats it with each turn.
    Preference,
    /// It goes to the thread's runtime as it is, and can change nothing but the thread's labels.
    Pass,
    Start,
    Steer,
    Interrupt,
    /// It sets the thread to work in another way than by a turn, which no seal allows.
    Unsealed,
}

/// What a turn may carry. The rest could change its permissions, or is the terminal's own.
const OF_A_TURN: &str = "threadId input clientUserMessageId expectedTurnId turnId model effort summary collaborationMode";
const PREFERENCES: &str = "threadId model effort summary collaborationMode personality serviceTier";
const OF_OTHER_WORK: &str = "threadId command target objective status tokenBudget";

pub fn route(thread: &ThreadId, method: &Method, params: &Value) -> Result<Route> {
    let name = method.name.as_str();
    let given = || entries(params).filter(|(_, value)| !value.is_null());
    let is_about_another = given().any(|(key, value)| {
        key.to_lowercase().contains("threadid") && value.as_str() != Some(&thread.0)
    });
    let is_about_it = params["threadId"] == thread.0;
    Ok(match name {
        "initialize" => Route::Handshake,
        "thread/loaded/list" => Route::ListLoaded,
        "thread/list" | "threadSection/list" => Route::ListOthers,
        "thread/unsubscribe" => Route::Leave,
        _ if is_about_another || name.starts_with("thread") && !is_about_it => {
            return Err(refusal(
                "This terminal is attached to one thread, and can reach no other.",
            ));
        }
        "thread/resume" => Route::Resume,
        "thread/settings/update" if given().all(|(key, _)| is_in(PREFERENCES, key)) => {
            Route::Preference
        }
        "thread/settings/update" => {
            return Err(refusal("An attached thread keeps its permissions."));
        }
        "thread/name/set" | "thread/readState/update" => Route::Pass,
        "turn/start" if is_about_it => Route::Start,
        "turn/steer" if is_about_it => Route::Steer,
        "turn/interrupt" if is_about_it => Route::Interrupt,
        "thread/shellCommand"
        | "thread/compact/start"
        | "thread/goal/set"
        | "thread/goal/clear"
        | "review/start"
            if is_about_it =>
        {
            Route::Unsealed
        }
        // These could read other threads' files, or start the user's MCP servers.
        _ if ["fs/", "mcpServer", "externalAgent"].iter().any(|it| name.starts_with(it)) => {
            return Err(unavailable(method));
        }
        _ if method.is_read_only() && !method.has(Trait::Watches) => Route::Pass,
        _ => return Err(unavailable(method)),
    })
}

/// The parameters of a request that sets the thread to work, less all that could widen it.
pub fn narrowed(route: Route, params: &Value) -> Value {
    let allowed = if route == Route::Unsealed { OF_OTHER_WORK } else { OF_A_TURN };
    let kept = entries(params).filter(|(key, value)| is_in(allowed, key) && !value.is_null());
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

pub fn sealed() -> Error {
    refusal("This thread is sealed, so it takes only messages.")
}

fn unavailable(method: &Method) -> Error {
    let name = crate::text::preview(&method.name, 64);
    if method.is_known {
        return refusal(&format!("An attached terminal can't use {name}."));
    }
    Code::CliContractChanged
        .error(format_args!("codexd does not pass on {name}. This Codex may be newer than codexd."))
}

fn refusal(why: &str) -> Error {
    Code::PermissionDenied
        .error(format_args!("{why} `codexctl release` hands the thread over to you."))
}

fn is_in(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::methods::Effect;
    use super::*;

    #[test]
    fn no_method_reaches_another_thread_and_none_that_passes_unchecked_can_act() {
        let thread = ThreadId("ours".to_owned());
        for name in Method::known_names().into_iter().chain(["some/newMethod"]) {
            let method = Method::named(name);
            for params in [
                json!({"threadId": "theirs"}),
                json!({"threadId": "ours", "parentThreadId": "theirs"}),
            ] {
                let is_answered_here =
                    |it| matches!(it, Route::ListLoaded | Route::ListOthers | Route::Leave);
                assert!(
                    route(&thread, &method, &params).ok().is_none_or(is_answered_here),
                    "{name}"
                );
            }
            if route(&thread, &method, &json!({"threadId": "ours"})).ok() == Some(Route::Pass) {
                let is_a_label = name.ends_with("name/set") || name.ends_with("readState/update");
                assert!(method.effect == Effect::ReadOnly || is_a_label, "{name}");
            }
        }
    }
}
