//! Reading and answering Codex's approvals and questions.

use std::cmp::Reverse;
use std::sync::Arc;

use codexd_proto::ids::ApprovalId;
use codexd_proto::replies::{ApprovalState, ApprovalView, Code};
use serde_json::Value;

use crate::calls::Call;
use crate::error::{Raise, Result};
use crate::policy::Need;
use crate::policy::answers::AnswerEffect;
use crate::real_path::RealPath;
use crate::store::{Keys, Read};
use crate::threads::LoadedThread;
use crate::turns::approval::{APPROVALS, Answer, Approval};

/// Another subject's request is reported as missing.
pub fn load(call: &Call, id: &ApprovalId) -> Result<Approval> {
    let stored = call.services.store.get(APPROVALS, id)?;
    let visible = stored.filter(|request| call.viewer().sees(&request.subject));
    visible.ok_or_else(|| Code::ApprovalUnknown.error("There is no such approval or question."))
}

/// The `wanted` requests that the caller may see, newest first.
pub fn newest(call: &Call, wanted: impl Fn(&Approval) -> bool) -> Result<Vec<Approval>> {
    let is_listed = |request: &Approval| call.viewer().sees(&request.subject) && wanted(request);
    let mut all = call.services.store.first(APPROVALS, Keys::all(), usize::MAX, is_listed)?;
    all.sort_by_key(|request| Reverse(request.created_at));
    Ok(all)
}

/// The person sees a pending request as it is, and a model sees it redacted.
pub async fn view(call: &Call, request: &Approval) -> ApprovalView {
    let mut view = request.view();
    if call.caller.owner && request.state == ApprovalState::Pending {
        view.details = unredacted(call, request).await;
    }
    view
}

/// The request as Codex sent it, or the stored, redacted copy if the keeper no longer has that.
pub async fn unredacted(call: &Call, request: &Approval) -> Value {
    let kept =
        async { call.services.supervisor.process(&request.process)?.unredacted(&request.id).await };
    kept.await.unwrap_or_else(|| request.details.clone())
}

pub async fn response_schema(call: &Call, request: &Approval) -> Result<Value> {
    call.catalog().await?.schema(request.response_schema())
}

pub fn effect_of(request: &Approval, is_yes: bool) -> AnswerEffect {
    if !is_yes || request.state != ApprovalState::Pending {
        AnswerEffect::Nothing
    } else if request.grants_something() {
        AnswerEffect::Grants
    } else {
        AnswerEffect::Informs
    }
}

/// The writes that an answer with that effect lets the request's thread make.
pub fn writes_of(call: &Call, request: &Approval, effect: AnswerEffect) -> Need {
    Need::none().writing(widened(call, request, effect).map(|(_, cwd)| cwd))
}

/// Gives a request its one answer.
pub async fn respond(call: &Call, request: &Approval, response: Value) -> Result<ApprovalView> {
    let state = request.meaning(&response);
    let effect = effect_of(request, state == ApprovalState::Approved);
    if let Some((thread, cwd)) = widened(call, request, effect) {
        thread.writes_too([cwd]);
    }
    if let Some(process) = call.services.supervisor.process(&request.process) {
        let answer = Answer { state, response, by: Some(call.request.clone()) };
        process.answer(&request.id, answer).await;
    }
    let settled = load(call, &request.id)?;
    if settled.answered_by.as_ref() == Some(&call.request) {
        return Ok(settled.view());
    }
    Err(Code::ApprovalNotPending
        .error("That request is no longer pending.")
        .detail("state", settled.state))
}

fn widened(
    call: &Call,
    request: &Approval,
    effect: AnswerEffect,
) -> Option<(Arc<LoadedThread>, RealPath)> {
    let mut loaded = call.services.driver.registry.all::<LoadedThread>().into_iter();
    let thread = loaded.find(|thread| thread.turn.borrow().concerns(&request.thread_id.0))?;
    let cwd = effect.widens(&thread.record.borrow().setup)?;
    Some((thread, cwd))
}
