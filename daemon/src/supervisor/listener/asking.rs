//! Codex's own requests. Each gets exactly one answer.

use codexd_proto::ids::{self, ApprovalId, ThreadId, WorkId};
use codexd_proto::keeper::order::Order;
use codexd_proto::keeper::{Memo, Write};
use codexd_proto::replies::ApprovalState;
use serde_json::{Value, json};

use super::Listener;
use crate::codex::rpc;
use crate::turns::approval::{self, Answer, Approval};
use crate::turns::{End, Kind};
use crate::{redact, time};

impl Listener {
    /// Takes in a request from Codex. Only a loaded thread has someone to answer it, so any other
    /// request is refused at once.
    pub(super) fn asked(&mut self, request: Value, method: String, mut params: Value) {
        let thread = params["threadId"].as_str().unwrap_or_default().to_owned();
        let track = self
            .tracks
            .values_mut()
            .find(|track| track.turn.kind.is_thread() && track.turn.concerns(&thread));
        let Some((kind, track)) = approval::kind_of(&method).zip(track) else {
            let key = format!("answer {request}");
            let data = rpc::refusal(&request).into();
            return self.urgent.push(Order::Write(Write { data, key }));
        };
        // The request names its file changes only by their item.
        if let Some(changes) = params["itemId"].as_str().and_then(|item| track.changes.remove(item))
        {
            params["changes"] = changes;
        }
        let mut details = params.clone();
        redact::json(&mut details);
        let approval = Approval {
            id: ApprovalId(
                ids::digest([self.record.id.as_ref(), &request.to_string()])[..12].to_owned(),
            ),
            kind,
            method,
            state: ApprovalState::Pending,
            thread_id: ThreadId(thread),
            turn_id: params["turnId"].as_str().map(str::to_owned),
            details,
            created_at: time::now(),
            expires_at: time::now() + self.answer_time,
            subject: self.record.claimant.subject.clone(),
            process: self.record.id.clone(),
            request,
            answered_by: None,
        };
        track.record(
            "request.pending",
            json!({"id": approval.id, "kind": kind, "details": approval.details}),
        );
        track.approvals.push(approval.clone());
        track.turn.set_pending([track.turn.pending(), std::slice::from_ref(&approval)].concat());
        self.urgent.push(Order::Keep(Memo {
            key: approval.id.0.clone(),
            data: params.to_string().into(),
        }));
        self.unredacted.insert(approval.id, params);
        self.mirror();
    }

    pub fn remember(&mut self, Memo { key, data }: Memo) {
        self.unredacted
            .extend(serde_json::from_slice(&data).map(|request| (ApprovalId(key), request)));
    }

    /// False if the request is not pending.
    pub fn answer(&mut self, id: &ApprovalId, answer: Answer) -> bool {
        self.settle(|approval| approval.id == *id, &answer) > 0
    }

    /// Forgets the requests that Codex no longer waits for, answered or not.
    pub(super) fn withdraw(&mut self, is_over: impl Fn(&Value, Option<&Approval>) -> bool) {
        for track in self.tracks.values_mut() {
            if let Kind::Thread { answers, .. } = &mut track.turn.kind {
                answers.retain(|(id, _)| !is_over(id, None));
            }
        }
        let nothing = Answer { response: Value::Null, state: ApprovalState::Interrupted, by: None };
        self.settle(|approval| is_over(&approval.request, Some(approval)), &nothing);
    }

    /// Ends the record of a thread that has been unloaded.
    pub fn close(&mut self, work: &WorkId) {
        let Some(turn) = self.tracks.get_mut(work).map(|track| &mut track.turn) else { return };
        if let Kind::Thread { goal_active, answers, .. } = &mut turn.kind {
            *goal_active = false;
            answers.clear();
        }
        turn.end.get_or_insert(End::Interrupted);
        turn.sub_agents.running.clear();
        let pending = turn.pending().to_vec();
        self.withdraw(|_, approval| approval.is_some_and(|approval| pending.contains(approval)));
    }

    /// Settles the pending requests that match `is_meant`, and returns how many there were.
    fn settle(&mut self, is_meant: impl Fn(&Approval) -> bool, answer: &Answer) -> usize {
        let mut count = 0;
        for track in self.tracks.values_mut().filter(|track| track.turn.kind.is_thread()) {
            let (meant, rest): (Vec<_>, _) =
                track.turn.pending().iter().cloned().partition(&is_meant);
            track.turn.set_pending(rest);
            for approval in meant {
                if !answer.response.is_null()
                    && let Kind::Thread { answers, .. } = &mut track.turn.kind
                {
                    answers.push((
                        approval.request.clone(),
                        rpc::answer(&approval.request, &answer.response),
                    ));
                }
                track.record("request.settled", json!({"id": approval.id, "state": answer.state}));
                self.unredacted.remove(&approval.id);
                self.urgent
                    .push(Order::Keep(Memo { key: approval.id.0.clone(), ..Memo::default() }));
                track.approvals.push(Approval {
                    state: answer.state,
                    answered_by: answer.by.clone(),
                    ..approval
                });
                count += 1;
            }
        }
        self.mirror();
        count
    }

    /// Shows each job the requests of its thread.
    fn mirror(&mut self) {
        let (threads, jobs): (Vec<_>, Vec<_>) = self
            .tracks
            .values_mut()
            .map(|track| &mut track.turn)
            .partition(|turn| turn.kind.is_thread());
        for job in jobs {
            let thread =
                threads.iter().find(|thread| thread.thread == job.thread && job.end.is_none());
            job.set_pending(thread.map(|thread| thread.pending().to_vec()).unwrap_or_default());
        }
    }
}
