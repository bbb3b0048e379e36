//! Carrying out one request of an attached terminal.

use std::env::consts;

use codexd_proto::ids::ApprovalId;
use codexd_proto::replies::{ApprovalKind, ApprovalState};
use serde_json::{Value, json};

use super::Attached;
use super::turns::{self, FollowUp};
use crate::app::approvals;
use crate::app::request::Request;
use crate::calls::Call;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::jobs::record::Job;
use crate::jobs::{live, status};
use crate::policy::Need;
use crate::policy::methods::Method;
use crate::policy::setup::SandboxPolicy;
use crate::policy::terminal::{self, Route};
use crate::turns::approval::Approval;

/// A request that has been checked, and not carried out yet.
pub enum Prepared {
    Reply(Value),
    Handshake,
    Resume {
        with_turns: bool,
    },
    Pass(Method, Value),
    /// It goes the way of any caller's request to a live thread.
    Live(Box<Request>),
    FollowUp(Box<FollowUp>),
    Steer(Box<Job>, Value),
    Cancel(Box<Job>),
    Answer(Box<Approval>, Value),
}

impl Prepared {
    pub async fn request(
        call: &Call,
        daemon: &Daemon,
        attached: &Attached,
        method: &str,
        params: Value,
    ) -> Result<(Self, Need)> {
        let Attached { thread, client } = attached;
        let method = Method::named(method);
        let route = terminal::route(thread, &method, &params)?;
        let narrowed = terminal::narrowed(route, &params);
        let prepared = match (route, live::working_on(&call.services, thread)) {
            (Route::Handshake, _) => Self::Handshake,
            (Route::Resume, _) => Self::Resume { with_turns: params["excludeTurns"] != true },
            (Route::Leave, _) => Self::Reply(json!({"status": "unsubscribed"})),
            (Route::ListLoaded, _) => Self::Reply(json!({"data": [thread], "nextCursor": null})),
            (Route::ListOthers, _) => Self::Reply(json!({"data": [], "nextCursor": null})),
            (Route::Preference, _) => Self::Reply(json!({})),
            (Route::Pass, _) => Self::Pass(method, params),
            (Route::Unsealed, _) if attached.is_sealed(call)? => return Err(terminal::sealed()),
            (Route::Steer, Some(job)) => Self::Steer(job.into(), narrowed),
            (Route::Interrupt, Some(job)) => Self::Cancel(job.into()),
            // A sealed job's turn has just ended, and its thread must not be loaded in another way.
            (Route::Steer | Route::Interrupt, None) if client.loaded(thread).is_none() => {
                return Err(turns::none_active(route));
            }
            (Route::Start, _)
                if let Some(job) = live::current_on(&call.services, call.viewer(), thread)? =>
            {
                let (follow_up, need) = FollowUp::new(call, daemon, job, &narrowed).await?;
                return Ok((Self::FollowUp(follow_up.into()), need));
            }
            (Route::Start | Route::Steer | Route::Interrupt | Route::Unsealed, _) => {
                let workspace = Some(&*client.workspace);
                let (request, need) =
                    Request::new(call, &daemon.app, &method.name, narrowed, workspace).await?;
                return Ok((Self::Live(request.into()), need));
            }
        };
        Ok((prepared, Need::none()))
    }

    /// The person's answer to a request of Codex's on the thread.
    pub fn answer(call: &Call, id: &ApprovalId, response: Value) -> Result<(Self, Need)> {
        let request = approvals::load(call, id)?;
        // Codex would interrupt the turn, which for a job is a failure.
        if request.meaning(&response) == ApprovalState::Cancelled
            && request.kind != ApprovalKind::Elicitation
            && let Some(job) = live::working_on(&call.services, &request.thread_id)
        {
            return Ok((Self::Cancel(job.into()), Need::none()));
        }
        let effect =
            approvals::effect_of(&request, request.meaning(&response) == ApprovalState::Approved);
        let need = effect.need(id, true).with(approvals::writes_of(call, &request, effect));
        Ok((Self::Answer(request.into(), response), need))
    }

    /// Returns the result for the terminal.
    pub async fn carry_out(
        self,
        call: &Call,
        daemon: &Daemon,
        attached: &Attached,
    ) -> Result<Value> {
        match self {
            Self::Reply(result) => Ok(result),
            Self::Handshake => attached.handshake(call).await,
            Self::Resume { with_turns } => attached.describe(call, with_turns).await,
            Self::Pass(method, params) => attached.ask(call, &method.name, params).await,
            Self::Live(request) => request.send(call).await,
            Self::FollowUp(follow_up) => follow_up.start(call, daemon, attached).await,
            Self::Steer(job, params) => turns::steer(call, &job, params).await,
            Self::Cancel(job) => status::cancel(call, &job.id).await.map(|_| json!({})),
            Self::Answer(request, response) => {
                approvals::respond(call, &request, response).await.map(|_| json!({}))
            }
        }
    }
}

impl Attached {
    /// Asks the runtime that has the thread loaded, since only that knows of a turn under way.
    pub(super) async fn ask(&self, call: &Call, method: &str, params: Value) -> Result<Value> {
        let mut holds = call
            .services
            .supervisor
            .turns_on(&self.thread)
            .filter_map(|(_, turn)| call.services.pool.hold_of(&turn.process));
        match holds.next() {
            Some(runtime) => runtime.process.request(method, params).await,
            None => self.client.request(call, None, method, params).await,
        }
    }

    async fn handshake(&self, call: &Call) -> Result<Value> {
        let runtime = call.services.pool.hold(&self.client.subject, &self.client.program).await?;
        let version = runtime.process.record.borrow().version.clone().unwrap_or_default();
        Ok(json!({
            "userAgent": format!("codexd/{version}"),
            "codexHome": self.client.program.codex_home,
            "platformFamily": consts::FAMILY,
            "platformOs": consts::OS,
        }))
    }

    /// What Codex would reply to a resume. A real one would load an idle thread without its seal.
    async fn describe(&self, call: &Call, with_turns: bool) -> Result<Value> {
        let params = json!({"threadId": self.thread, "includeTurns": with_turns});
        let mut thread = self.ask(call, "thread/read", params).await?["thread"].take();
        if thread["status"]["type"] == "notLoaded" {
            thread["status"] = json!({"type": "idle"});
        }
        let job = live::current_on(&call.services, call.viewer(), &self.thread)?;
        let plain = |mode| SandboxPolicy::of_mode(mode, &Value::Null);
        let (cwd, policy, approvals) =
            match (job.as_ref().filter(|job| job.setup.is_none()), self.setup(call)?) {
                (Some(job), _) if job.delegation.is_some() => {
                    (job.cwd(), plain("workspace-write"), json!("never"))
                }
                (None, Some(setup)) => {
                    (setup.cwd.to_path_buf(), setup.policy, setup.approval_policy)
                }
                _ => (self.client.workspace.to_path_buf(), plain("read-only"), json!("never")),
            };
        let (profile, policy) = match policy {
            SandboxPolicy::Named(name) => {
                (json!({"id": name}), plain(name.trim_start_matches(':')))
            }
            policy => (Value::Null, policy),
        };
        let model =
            call.services.supervisor.turns_on(&self.thread).find_map(|(_, turn)| turn.model);
        let mut reply = json!({
            "model": thread["model"].as_str().or(model.as_deref()).unwrap_or_default(),
            "modelProvider": thread["modelProvider"],
            "reasoningEffort": thread["reasoningEffort"],
            "cwd": cwd,
            "approvalPolicy": approvals,
            "approvalsReviewer": "user",
            "activePermissionProfile": profile,
            "thread": thread,
        });
        if let SandboxPolicy::Sandbox(sandbox) = policy {
            reply["sandbox"] = sandbox;
        }
        for (list, member) in [
            ("thread/turns/list", "turnsBackwardsCursor"),
            ("thread/items/list", "itemsBackwardsCursor"),
        ] {
            let latest = self
                .ask(
                    call,
                    list,
                    json!({"threadId": self.thread, "limit": 1, "sortDirection": "desc"}),
                )
                .await;
            reply[member] =
                latest.map(|mut page| page["backwardsCursor"].take()).unwrap_or_default();
        }
        Ok(reply)
    }
}
