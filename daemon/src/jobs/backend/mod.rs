//! Where a job's turns run, and how each kind of place starts, stops and cleans up.

mod exec;
mod prepare;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::replies::CleanupMethod;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::exec::PreparedExec;
pub use self::exec::type_failure;
pub use self::prepare::Prepared;
use super::record::Job;
use super::round::Round;
use crate::codex::rpc;
use crate::environment::Environment;
use crate::error::Result;
use crate::policy::seal;
use crate::pool::runtime::Hold;
use crate::process::Process;
use crate::services::Services;
use crate::supervisor::strays;
use crate::threads::{ThreadInUse, Threads};
use crate::time::Backoff;
use crate::turns::{self, Halt, Kind, Turn};

/// How long a finished turn's commands get to end, before a delegate's files are read anyway.
const QUIET_WAIT: Duration = Duration::from_secs(3);

/// A job's latest turn, which is on record, and the place where it runs.
pub struct Launched {
    pub turn: watch::Receiver<Turn>,
    pub backend: Backend,
}

pub enum Backend {
    /// A sealed thread on a shared runtime.
    Sealed {
        runtime: Hold,
        /// The thread has the turn's permissions already. Saying them again costs Codex 8 ms.
        is_confined: bool,
    },
    /// A live thread, with the user's own settings.
    Thread(ThreadInUse),
    /// A `codex exec` for each turn.
    Exec,
    /// The job's runtime has ended, or its live thread was released, while no daemon followed it.
    Detached,
}

impl Launched {
    /// The turn that an earlier daemon put on record, if it got that far.
    pub fn find(services: &Services, threads: &Threads, job: &Job) -> Result<Option<Self>> {
        let Some(turn) = services.supervisor.turn(&job.id)? else { return Ok(None) };
        let backend = match &*turn.borrow() {
            Turn { kind: Kind::ExecJob { .. }, .. } => Some(Backend::Exec),
            Turn { kind: Kind::ThreadJob { .. }, thread: Some(id), .. } => {
                threads.find(&job.origin.subject, id).map(Backend::Thread)
            }
            Turn { process, .. } => {
                let runtime = services.pool.hold_of(process);
                runtime.map(|runtime| Backend::Sealed { runtime, is_confined: false })
            }
        };
        Ok(Some(Self { turn, backend: backend.unwrap_or(Backend::Detached) }))
    }
}

impl Backend {
    /// Gives Codex the prompt. The keeper drops a repeat.
    pub fn start(&self, services: &Services, job: &Job, turn: &Turn, round: &Round, prompt: &str) {
        let input = rpc::input_with(prompt, round.images(job));
        let mut params = json!({"threadId": turn.thread, "input": input});
        match (self, &job.setup) {
            // Its process was launched with the prompt.
            (Self::Exec, _) => return,
            (Self::Thread(thread), Some(setup)) => {
                return thread.start_turn(&job.id, &turn.start_key(), setup, params);
            }
            (_, Some(setup)) => setup.impose(&mut params),
            (_, None) => {
                if job.delegation.is_some() {
                    params["cwd"] = json!(job.cwd());
                }
                params["model"] = json!(job.options.model);
                params["effort"] = json!(job.options.reasoning_effort);
                params["outputSchema"] = round.answer_schema(job.kind).into();
                if !matches!(self, Self::Sealed { is_confined: true, .. }) {
                    let must_ask = matches!(turn.kind, Kind::SealedJob { must_ask: true, .. });
                    seal::confine_turn(&mut params, job.writable_roots(), must_ask);
                }
            }
        }
        if let Some(process) = services.supervisor.process(&turn.process) {
            process.request_once(&job.id, &turn.start_key(), "turn/start", params);
        }
    }

    /// Has a runtime interrupt the turn, or ends the process of a `codex exec`.
    pub fn stop(&self, services: &Services, job: &Job, why: Halt) {
        services.supervisor.halt(&job.id, why);
    }

    /// Puts the turn of a further round on record, on the same thread. `None` if that can't be
    /// done.
    pub async fn continue_with(
        &self,
        services: &Services,
        job: &Job,
        mut ended: watch::Receiver<Turn>,
        round: &Round,
        environment: impl Future<Output = Option<Arc<Environment>>>,
    ) -> Option<watch::Receiver<Turn>> {
        let mut earlier = ended.borrow().clone();
        round.held_at.into_iter().for_each(|since| earlier.clock.leave_out(since));
        match self {
            Self::Sealed { runtime, .. } => {
                runtime.process.follow(&job.id, earlier.in_round(round.number())).await.ok()
            }
            Self::Exec => {
                let environment = environment.await?;
                let exec = PreparedExec::new(services, job, &environment, Vec::new()).await.ok()?;
                let exec = exec.continuing(earlier)?;
                turns::cleaned(&mut ended).await.confirms().then_some(())?;
                exec.launch(services, job, round, &round.prompt()?).await.ok()
            }
            Self::Thread(thread) => {
                thread.process.follow(&job.id, earlier.in_round(round.number())).await.ok()
            }
            Self::Detached => None,
        }
    }

    /// Ends the commands that a finished turn has left running, so that its files stop changing.
    pub async fn quiet(&self, mut turn: watch::Receiver<Turn>) {
        let quiet = async {
            let Self::Sealed { runtime, .. } = self else {
                turns::cleaned(&mut turn).await;
                return;
            };
            let ended = turn.borrow().clone();
            let keeper = runtime.process.record.borrow().keeper.clone();
            let mut backoff = Backoff::new(2, 100);
            while ended.may_have_left_processes()
                && let Ok(found) = strays::find(&keeper, &ended)
                && !found.commands.is_empty()
            {
                found.commands.iter().for_each(Process::kill);
                backoff.pause().await;
            }
        };
        let _ = timeout(QUIET_WAIT, quiet).await;
    }

    /// Returns when no process of the job is left, with how that was shown. `cancelled` stops the
    /// sub-agents that a turn on a live thread has left at work.
    pub async fn clean_up(
        self,
        services: &Services,
        job: &Job,
        mut turn: watch::Receiver<Turn>,
        cancelled: &CancellationToken,
    ) -> CleanupMethod {
        let ended = turn.borrow().clone();
        let method = match self {
            Self::Sealed { runtime, .. } => {
                let pool = &services.pool;
                let model = job.options.model.as_deref();
                // Unloading can take half a second. Of jobs that end together, the last one acts.
                pool.start_ahead(&ended.process, &job.workspace.path, model);
                let method = pool.clean_up(runtime, turn).await;
                pool.start_ahead(&ended.process, &job.workspace.path, model);
                method
            }
            Self::Thread(thread) if ended.was_cut_short() => thread.end().release().await,
            // A command that a finished turn leaves running may be wanted by the next turn.
            Self::Thread(thread) => {
                let thread = thread.end();
                let stop_sub_agents = async {
                    cancelled.cancelled().await;
                    thread.process.halt(&job.id, Halt::Cancel);
                    pending().await
                };
                tokio::select! {
                    method = thread.without_commands(ended.may_have_left_processes()) => method,
                    never = stop_sub_agents => never,
                }
            }
            // The release of its thread has ended with confirmed cleanup.
            Self::Detached if job.setup.is_some() && ended.termination.is_none() => {
                CleanupMethod::Attribution
            }
            Self::Exec | Self::Detached => turns::cleaned(&mut turn).await,
        };
        if let Some(process) = services.supervisor.process(&ended.process) {
            process.unfollow(&job.id).await;
        }
        method
    }
}
