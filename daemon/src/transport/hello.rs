//! From a client's introduction to a caller.

use std::cmp::Ordering;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::api::{self, Hello, RootSource};
use codexd_proto::ids::{ConnectionId, Subject};
use codexd_proto::replies::{Profile, WorkspaceSource};
use codexd_proto::{LONGEST_TIME, PROTOCOL};
use tokio::net::unix::UCred;
use tokio::time::Instant;
use tonic::Status;

use crate::access::callers::Caller;
use crate::access::subjects::Grant;
use crate::daemon::Daemon;
use crate::environment::Environment;
use crate::error::OUT_OF_FILES;
use crate::policy::callers;
use crate::process::conditions;
use crate::process::peer::{self, Refusal};

pub fn admit(daemon: &Daemon, hello: Hello, peer: Option<UCred>) -> Result<Caller, Status> {
    let services = &daemon.services;
    // The owner is let in even then, to see the shortage and to stop the daemon.
    if !hello.owner && conditions::is_short_of_files() {
        return Err(Status::failed_precondition(OUT_OF_FILES));
    }
    let refusal = peer::screen(&services.home, peer).err();
    let refusal = refusal.filter(|refusal| !callers::is_tolerated(*refusal, &services.settings));
    if refusal == Some(Refusal::OtherUser) {
        return Err(Status::permission_denied("this codexd belongs to another user"));
    }
    let mismatch = |older: &str, advice: &str| {
        let theirs = hello.protocol;
        let versions = format!("the client speaks protocol {theirs} and the daemon {PROTOCOL}");
        Err(Status::failed_precondition(format!("{versions}: the {older} is older. {advice}")))
    };
    match hello.protocol.cmp(&PROTOCOL) {
        Ordering::Less => return mismatch("client", "Restart the editor, or upgrade the client."),
        Ordering::Greater => {
            let pid = std::process::id();
            let advice = format!("Run `kill -HUP {pid}` to hand over to the new one.");
            return mismatch("daemon", &advice);
        }
        Ordering::Equal => {}
    }
    let root_source = match hello.root_source() {
        RootSource::Directory => WorkspaceSource::Cwd,
        RootSource::Flag => WorkspaceSource::Flag,
        RootSource::Editor => WorkspaceSource::Roots,
    };
    let token =
        hello.environment.iter().find(|variable| variable.name == b"CODEXD_TOKEN" && !hello.owner);
    let grant = token.map(|token| Grant::for_token(&services.store, &token.value)).transpose();
    let grant = grant.map_err(|error| Status::failed_precondition(error.to_string()))?;
    let refusal = refusal.or(matches!(grant, Some(None)).then_some(Refusal::WrongToken));
    let grant = grant.flatten();
    let asked = match hello.profile() {
        api::Profile::Default => None,
        api::Profile::ReadOnly => Some(Profile::ReadOnly),
        api::Profile::Standard => Some(Profile::Standard),
        api::Profile::Full => Some(Profile::Full),
    };
    let profile = callers::profile_of(hello.owner, grant.as_ref().map(|it| it.profile), asked);
    let variables: Vec<_> = hello.environment.into_iter().map(|v| (v.name, v.value)).collect();
    let git_index = variables.iter().find(|(name, _)| name == b"GIT_INDEX_FILE");
    let git_index = git_index.map(|(_, path)| OsString::from_vec(path.clone()).into());
    let environment = Environment::from(variables);
    if hello.can_replace && refusal.is_none() && daemon.should_yield_to(&environment) {
        tracing::info!("a client with fewer limits is to start a daemon in place of this one");
        return Err(Status::aborted(std::process::id().to_string()));
    }
    Ok(Caller {
        heard_until: Default::default(),
        told_of: Default::default(),
        dismissed: Default::default(),
        interruptions: Default::default(),
        open_result: Default::default(),
        id: ConnectionId(hello.connection),
        pid: peer.and_then(|peer| peer.pid()),
        refusal,
        subject: grant.as_ref().map_or_else(Subject::local, |grant| grant.name.clone()),
        grant,
        profile,
        owner: hello.owner,
        environment: Arc::new(environment),
        git_index,
        daemon_program: OsString::from_vec(hello.daemon_program).into(),
        roots: hello.roots.into_iter().map(Into::into).collect(),
        root_source,
        tool_sets: hello.tool_sets,
        dotted_names: hello.dotted_names,
        cancel_after: hello
            .cancel_after_ms
            .map(|wait| Duration::from_millis(wait).min(LONGEST_TIME)),
        connected_at: Instant::now(),
    })
}
