//! What a reply of the App Server goes through before a caller gets it.

use codexd_proto::ids::ThreadId;
use codexd_proto::replies::Code;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::calls::Call;
use crate::error::{Raise, Result};
use crate::json::members;
use crate::policy::methods::{Method, Trait};
use crate::turns::claims::Claimant;

/// Drops from every list and map what is, or is about, another subject's thread.
pub fn hide_foreign(call: &Call, claimant: &Claimant, value: &mut Value) {
    let is_foreign = |id: &Value| {
        let id = ThreadId::deserialize(id).ok().filter(ThreadId::is_canonical);
        id.is_some_and(|id| !claimant.may_use(&call.services.store, &id).unwrap_or(false))
    };
    match value {
        Value::Array(items) => {
            items.retain(|item| {
                ![item, &item["id"], &item["threadId"], &item["thread"]["id"], &item["target"]]
                    .into_iter()
                    .any(is_foreign)
            });
            items.iter_mut().for_each(|item| hide_foreign(call, claimant, item));
        }
        Value::Object(members) => {
            members.retain(|name, _| !is_foreign(&json!(name)));
            members.values_mut().for_each(|member| hide_foreign(call, claimant, member));
        }
        _ => {}
    }
}

/// Fails for a reply over its size limit. A reply is never cut.
pub fn check_size(call: &Call, method: &Method, params: &Value, reply: &Value) -> Result<()> {
    let settings = &call.services.settings;
    let bytes = reply.to_string().len();
    let is_history = method.has(Trait::ReadsHistory);
    let limit =
        if is_history { settings.history_page_bytes } else { settings.native_reply_bytes }.get();
    if bytes <= limit {
        return Ok(());
    }
    let over = format!("Codex's reply has {bytes} bytes, and the limit is {limit}.");
    if !is_history {
        return Err(
            Code::ResponseTooLarge.error(format_args!("{over} The call itself has taken effect."))
        );
    }
    let count = members(&reply["data"]).count();
    let mut smaller = json!({"thread_id": params["threadId"]});
    let tool = match method.name.as_str() {
        "thread/read" => "codex_app_thread_turns_list",
        "thread/turns/list" if count > 1 || params["itemsView"] != "notLoaded" => {
            "codex_app_thread_turns_list"
        }
        "thread/items/list" if count > 1 => "codex_app_thread_items_list",
        _ => "codex_app_thread_recent",
    };
    if tool != "codex_app_thread_recent" {
        for (ours, theirs) in [
            ("cursor", "cursor"),
            ("sort_direction", "sortDirection"),
            ("turn_id", "turnId"),
            ("items_view", "itemsView"),
        ] {
            if let Some(value) = params.get(theirs) {
                smaller[ours] = value.clone();
            }
        }
        smaller["limit"] = (count / 2).max(1).into();
        if count <= 1 {
            smaller["items_view"] = "notLoaded".into();
        }
    }
    // This cursor lets a reader skip a single item that fits no page.
    let beyond = (count == 1).then(|| &reply["nextCursor"]);
    Err(Code::HistoryPageTooLarge
        .error(format_args!("{over} Ask for less."))
        .detail("cursor_after_page", beyond)
        .repair(tool, smaller))
}
