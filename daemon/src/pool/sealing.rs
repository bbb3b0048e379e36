//! Having a runtime open a sealed thread, or check a sealed `codex exec`.

use std::path::Path;

use codexd_proto::Home;
use codexd_proto::ids::ThreadId;
use serde_json::{Value, json};

use super::runtime::Runtime;
use crate::codex::exec::Options;
use crate::codex::settings::UserSettings;
use crate::codex::{Program, rpc};
use crate::error::Result;
use crate::policy::seal::{Seal, Writable};
use crate::real_path::RealPath;

#[derive(Clone)]
pub struct SealedThread {
    pub id: ThreadId,
    pub model: Option<String>,
    /// Codex has said that the thread already has the permissions that `confine_turn` would give a
    /// consult.
    pub is_plain: bool,
}

/// Which sealed thread to open, and with what.
#[derive(Clone, Copy)]
pub struct Opening<'a> {
    pub cwd: &'a Path,
    pub model: Option<&'a str>,
    /// `None` for a new thread.
    pub resume: Option<&'a ThreadId>,
    pub writable: Option<&'a Writable>,
    pub developer_instructions: Option<&'a str>,
}

impl<'a> Opening<'a> {
    /// A new read-only thread.
    pub fn new(cwd: &'a Path, model: Option<&'a str>) -> Self {
        Self { cwd, model, resume: None, writable: None, developer_instructions: None }
    }
}

impl Runtime {
    /// Starts or resumes a sealed thread. Also returns the fingerprint of the settings that Codex
    /// has read for it.
    pub async fn open_sealed(
        &self,
        home: &Home,
        mut user: UserSettings,
        opening: Opening<'_>,
    ) -> Result<(SealedThread, String)> {
        let Opening { cwd, model, resume, writable, developer_instructions } = opening;
        let mut params = json!({"cwd": cwd, "model": model});
        if let Some(more) = developer_instructions {
            params["developerInstructions"] = user.instructions_with(more).into();
        }
        if let Some(thread) = resume {
            params["threadId"] = json!(thread);
            params["excludeTurns"] = true.into();
        }
        loop {
            let fingerprint = user.fingerprint();
            let seal = Seal::over(&user, home)?.writing(writable)?;
            let thread = self.open_with(&seal, params.clone(), resume.is_some()).await?;
            user.look_for_rules();
            if seal.contains_rules() || !user.has_rules {
                return Ok((thread, fingerprint));
            }
            // The user's first rule appeared while the thread was opening.
            self.unload(&thread.id).await;
        }
    }

    /// Changes the program and the options of a `codex exec` so that it is sealed. Returns the
    /// warnings for the caller.
    pub async fn seal_exec(
        &self,
        mut seal: Seal,
        user: &UserSettings,
        program: &mut Program,
        options: &mut Options,
    ) -> Result<Vec<String>> {
        program.environment = program.environment.without_noise();
        let own = program.environment.get("TMPDIR").map(Path::new);
        let temporary = [Path::new("/tmp")].into_iter().chain(own);
        let temporary: Vec<_> = temporary.filter_map(|it| RealPath::resolve(it, "").ok()).collect();
        let warnings = seal.confine_exec(user, options, &temporary)?;
        if let Some(params) = seal.rehearsal(user, options) {
            let opened = self.request("thread/start", params).await?;
            self.unload(&rpc::opened_thread(&opened)?).await;
            seal.check_rehearsal(&opened)?;
        }
        Ok(warnings)
    }

    async fn open_with(
        &self,
        seal: &Seal,
        mut params: Value,
        is_resumed: bool,
    ) -> Result<SealedThread> {
        seal.impose(&mut params)?;
        let method = if is_resumed { "thread/resume" } else { "thread/start" };
        let opened = self.request(method, params).await?;
        let id = rpc::opened_thread(&opened)?;
        match seal.check_opened(&opened, is_resumed) {
            Ok(is_plain) => {
                let model = opened["model"].as_str().map(str::to_owned);
                Ok(SealedThread { id, model, is_plain })
            }
            Err(error) => {
                self.unload(&id).await;
                Err(error)
            }
        }
    }
}
