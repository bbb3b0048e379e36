//! Forms for the person. Up to 2025-11-25 the server asks during the call; since 2026-07-28 it ends
//! the call with the question, and the client calls again with the answer.

use codexd_proto::api::Form;
use rmcp::model::{CallToolRequestParams, ElicitRequest, ElicitRequestParams, InputRequest};
use rmcp::service::RequestHandle;
use rmcp::{Peer, RoleServer};
use serde_json::{Value, json};

/// The form as an entry of `inputRequests`.
pub fn as_request(question: &Form) -> Option<(String, InputRequest)> {
    Some((question.id.clone(), InputRequest::Elicitation(ElicitRequest::new(params(question)?))))
}

/// The answers that a repeated call brings.
pub fn answers(request: &CallToolRequestParams) -> Vec<Form> {
    request.input_responses.iter().flatten().map(|(id, answer)| form(id.clone(), answer)).collect()
}

/// A form that can't be shown counts as dismissed.
pub async fn ask(peer: Peer<RoleServer>, question: Form) -> Form {
    let answer = async {
        let request = ElicitRequest::new(params(&question)?).into();
        let mut shown =
            Shown(peer.send_cancellable_request(request, Default::default()).await.ok());
        let answer = (&mut shown.0.as_mut()?.rx).await;
        shown.0 = None;
        answer.ok()?.ok()
    };
    let answer = answer.await;
    form(question.id, &answer.map_or(json!({"action": "cancel"}), |answer| json!(answer)))
}

/// A form on the screen. The client is told to close it if its call ends first.
struct Shown(Option<RequestHandle<RoleServer>>);

impl Drop for Shown {
    fn drop(&mut self) {
        if let Some(request) = self.0.take() {
            tokio::spawn(request.cancel(Some("It needs no answer any more.".to_owned())));
        }
    }
}

fn params(question: &Form) -> Option<ElicitRequestParams> {
    serde_json::from_slice(&question.json).ok()
}

fn form(id: String, answer: &Value) -> Form {
    Form { id, json: answer.to_string().into_bytes() }
}
