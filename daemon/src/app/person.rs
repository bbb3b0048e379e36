//! Asking the person at the editor, by MCP elicitation.

use codexd_proto::ids;
use codexd_proto::replies::ApprovalKind;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::approvals;
use crate::calls::Call;
use crate::json::members;
use crate::turns::Turn;
use crate::turns::approval::Approval;

/// Whether the person agrees to the response that a model wants to give.
pub async fn confirms(call: &Call, request: &Approval, response: &Value) -> bool {
    let message = format!(
        "{}\n\nThe answer would be {response}.",
        describe(request.kind, &approvals::unredacted(call, request).await)
    );
    let question = ids::digest([request.id.as_ref(), &response.to_string()]);
    let mut news = call.services.supervisor.news();
    let is_pending = || {
        call.services.supervisor.turns().iter().any(|(_, turn)| turn.pending().contains(request))
    };
    let asking = call.ask(&question[..20], message, no_fields());
    tokio::select! {
        answer = asking => answer.is_some_and(|answer| answer["action"] == "accept"),
        _ = news.wait_for(|()| !is_pending()) => false,
    }
}

/// Puts each of a turn's requests to the person, until the future is dropped.
pub async fn attend<T>(call: &Call, mut turn: watch::Receiver<Turn>) -> T {
    let mut asked = Vec::new();
    loop {
        let new = |turn: &Turn| {
            turn.pending().iter().find(|request| !asked.contains(&request.id)).cloned()
        };
        let request =
            turn.wait_for(|turn| new(turn).is_some()).await.ok().and_then(|turn| new(&turn));
        let Some(request) = request else { return std::future::pending().await };
        asked.push(request.id.clone());
        let details = approvals::unredacted(call, &request).await;
        // MCP forbids a form that asks for a secret.
        if members(&details["questions"]).any(|question| question["isSecret"] == true) {
            continue;
        }
        let message = describe(request.kind, &details);
        let asking = call.ask(request.id.as_ref(), message, form(request.kind, &details));
        let answer = tokio::select! {
            answer = asking => answer.unwrap_or_default(),
            _ = turn.wait_for(|turn| !turn.pending().contains(&request)) => continue,
        };
        let response = match answer["action"].as_str() {
            Some("accept") => request.consent(&details, &answer["content"]),
            Some("decline") => request.refusal(),
            // The request stays pending, and `codexctl` can answer it.
            _ => continue,
        };
        let effect = approvals::effect_of(&request, answer["action"] == "accept");
        let need = approvals::writes_of(call, &request, effect);
        // If a lease forbids the writes, the request stays pending for `codexctl approve --lease`.
        if let Ok(_writing) = call.admit_writes(need, None).await {
            let _ = approvals::respond(call, &request, response).await;
        }
    }
}

fn describe(kind: ApprovalKind, details: &Value) -> String {
    let text = |name: &str| said(&details[name]);
    let reason = details["reason"]
        .as_str()
        .map(|reason| format!("\n\nCodex's reason: {reason}"))
        .unwrap_or_default();
    let extra = ["additionalPermissions", "networkApprovalContext", "grantRoot"]
        .iter()
        .filter(|name| !details[name].is_null());
    let extra: String = extra.map(|name| format!("\n{name}: {}", details[name])).collect();
    codexd_proto::unhidden(&match kind {
        ApprovalKind::Command => format!(
            "Allow Codex to run this in {}?\n\n{}{extra}{reason}",
            text("cwd"),
            text("command")
        ),
        ApprovalKind::FileChange => {
            let change = |change: &Value| {
                format!(
                    "\n\n{} {}\n{}",
                    said(&change["kind"]["type"]),
                    said(&change["path"]),
                    said(&change["diff"])
                )
            };
            format!(
                "Allow Codex to change files?{}{extra}{reason}",
                members(&details["changes"]).map(change).collect::<String>()
            )
        }
        ApprovalKind::Permissions => {
            format!("Give Codex these permissions?\n\n{}{reason}", details["permissions"])
        }
        ApprovalKind::UserInput => {
            let option =
                |it: &Value| format!("\n- {}: {}", said(&it["label"]), said(&it["description"]));
            let question = |it: &Value| {
                let options: String = members(&it["options"]).map(option).collect();
                format!("\n{}{options}", said(&it["question"]))
            };
            format!(
                "Codex asks:{}",
                members(&details["questions"]).map(question).collect::<String>()
            )
        }
        ApprovalKind::Elicitation => {
            let arguments = details["_meta"].get("tool_params");
            let arguments = arguments.map(|it| format!("\n\nArguments: {it}")).unwrap_or_default();
            let server = text("serverName");
            let message = text("message");
            let url = text("url");
            format!("Codex's MCP server {server} asks: {message} {url}{arguments}")
        }
    })
}

fn form(kind: ApprovalKind, details: &Value) -> Value {
    let field = |question: &Value| {
        let mut field = json!({"type": "string", "description": question["question"]});
        if question["isOther"] != true && members(&question["options"]).next().is_some() {
            field["enum"] = members(&question["options"]).map(|it| it["label"].clone()).collect();
        }
        Some((question["id"].as_str()?.to_owned(), field))
    };
    match kind {
        ApprovalKind::UserInput => {
            let properties: Value = members(&details["questions"]).filter_map(field).collect();
            json!({"type": "object", "properties": properties})
        }
        ApprovalKind::Elicitation if details["requestedSchema"].is_object() => {
            details["requestedSchema"].clone()
        }
        _ => no_fields(),
    }
}

fn said(text: &Value) -> &str {
    text.as_str().unwrap_or_default()
}

fn no_fields() -> Value {
    json!({"type": "object", "properties": {}})
}
