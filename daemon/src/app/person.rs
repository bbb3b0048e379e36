//! Asking the person at the editor, by MCP elicitation.

use codexd_proto::ids;
use codexd_proto::replies::Profile;
use serde_json::Value;
use tokio::sync::watch;

use super::approvals;
use super::forms::{Form, Screen};
use crate::calls::Call;
use crate::turns::Turn;
use crate::turns::approval::Approval;

/// How long a call goes on waiting after a form was dismissed or could not be shown. The person may
/// be answering in `codexctl`.
const GRACE_SECONDS: u64 = 10;

/// Whether the person agrees to the response that a model wants to give.
pub async fn confirms(call: &Call, request: &Approval, response: &Value) -> bool {
    let turn_of_it = || {
        let mut turns = call.services.supervisor.turns().into_iter().map(|(_, turn)| turn);
        turns.find(|turn| turn.pending().contains(request))
    };
    let mut news = call.services.supervisor.news();
    let details = approvals::unredacted(call, request).await;
    let form = Form::confirming(request.kind, &details, response, screen(call));
    let Some(Form { message, schema }) = form else { return false };
    let question = ids::digest([request.id.as_ref(), &response.to_string()]);
    tokio::select! {
        answer = call.ask(&question[..20], message, schema) => answer.is_some_and(|it| it["action"] == "accept"),
        _ = news.wait_for(|()| turn_of_it().is_none()) => false,
    }
}

/// Puts each of a turn's requests to the person. Returns when one has stayed unanswered, with no
/// form open for it.
pub async fn attend(call: &Call, mut turn: watch::Receiver<Turn>) {
    loop {
        let waiting = turn.wait_for(|turn| !turn.pending().is_empty()).await.map(|it| it.clone());
        let Ok(waiting) = waiting else { return std::future::pending().await };
        let request = &waiting.pending()[0];
        let is_settled = |turn: &Turn| !turn.pending().contains(request);
        if let Some(Form { message, schema }) = form_for(call, request).await {
            let answer = tokio::select! {
                answer = call.ask(request.id.as_ref(), message, schema) => answer.unwrap_or_default(),
                _ = turn.wait_for(is_settled) => continue,
            };
            take_answer(call, request, &answer).await;
        }
        let patience = match call.questions {
            Some(_) => GRACE_SECONDS,
            None => call.seconds_left(call.client.default_wait),
        };
        let settled = async { turn.wait_for(is_settled).await.is_ok() };
        if call.allow(patience, settled).await.is_none() {
            return;
        }
    }
}

/// `None` if this client can't be trusted with the request.
pub async fn form_for(call: &Call, request: &Approval) -> Option<Form> {
    call.questions
        .as_ref()
        .filter(|_| call.caller.profile != Profile::ReadOnly || !request.grants_something())?;
    Form::of(request.kind, &approvals::unredacted(call, request).await, screen(call))
}

/// Passes on what the person has said in a form. False if the request stays pending, as after a
/// dismissal.
pub async fn take_answer(call: &Call, request: &Approval, answer: &Value) -> bool {
    let response = match answer["action"].as_str() {
        Some("accept") => {
            request.consent(&approvals::unredacted(call, request).await, &answer["content"])
        }
        Some("decline") => request.refusal(),
        _ => return false,
    };
    let effect = approvals::effect_of(request, answer["action"] == "accept");
    let need = approvals::writes_of(call, request, effect);
    // If a lease forbids the writes, the request stays pending for `codexctl approve --lease`.
    let Ok(_writing) = call.admit_writes(need, None).await else { return false };
    approvals::respond(call, request, response).await.is_ok()
}

fn screen(call: &Call) -> Screen {
    Screen { columns: call.client.form_columns, root: call.roots().0.into_iter().next() }
}
