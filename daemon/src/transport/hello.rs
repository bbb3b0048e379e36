//! From a client's introduction to a caller.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::PROTOCOL;
use codexd_proto::api::{self, Hello, RootSource};
use tokio::net::unix::UCred;
use tokio::time::Instant;
use tonic::Status;

use crate::access::Profile;
use crate::access::subjects::Grant;
use crate::ids::{ConnectionId, Subject};
use crate::process::peer::{self, Refusal};
use crate::work::Core;
use crate::work::callers::Caller;
use crate::work::workspace::Source;

pub fn admit(core: &Core, hello: Hello, peer: Option<UCred>) -> Result<Caller, Status> {
    let tolerated = |refusal: &Refusal| {
        *refusal == Refusal::Sandboxed && core.settings.allow_other_pid_namespaces
    };
    let refusal = peer::screen(&core.home, peer).err().filter(|refusal| !tolerated(refusal));
    if refusal == Some(Refusal::OtherUser) {
        return Err(Status::permission_denied("this codexd belongs to another user"));
    }
    let mismatch = |older, advice| {
        let theirs = hello.protocol;
        let versions = format!("the client speaks protocol {theirs} and the daemon {PROTOCOL}");
        Err(Status::failed_precondition(format!("{versions}: the {older} is older. {advice}")))
    };
    match hello.protocol.cmp(&PROTOCOL) {
        Ordering::Less => return mismatch("client", "Restart the editor, or upgrade the client."),
        Ordering::Greater => {
            return mismatch("daemon", "Send it a HUP to hand over to the new one.");
        }
        Ordering::Equal => {}
    }
    let root_source = match hello.root_source() {
        RootSource::Directory => Source::Cwd,
        RootSource::Flag => Source::Flag,
        RootSource::Editor => Source::Roots,
    };
    let token =
        hello.environment.iter().find(|variable| variable.name == b"CODEXD_TOKEN" && !hello.owner);
    let grant = token.map(|token| Grant::for_token(&core.store, &token.value)).transpose();
    let grant = grant.map_err(|error| Status::failed_precondition(error.to_string()))?;
    let refusal = refusal.or(matches!(grant, Some(None)).then_some(Refusal::WrongToken));
    let grant = grant.flatten();
    let asked = match hello.profile() {
        api::Profile::Default => None,
        api::Profile::ReadOnly => Some(Profile::ReadOnly),
        api::Profile::Standard => Some(Profile::Standard),
        api::Profile::Full => Some(Profile::Full),
    };
    let profile = match &grant {
        _ if hello.owner => Profile::Full,
        Some(grant) => asked.unwrap_or(Profile::Full).min(grant.profile),
        None => asked.unwrap_or(Profile::Standard),
    };
    let variables: Vec<_> = hello.environment.into_iter().map(|v| (v.name, v.value)).collect();
    Ok(Caller {
        id: ConnectionId(hello.connection),
        pid: peer.and_then(|peer| peer.pid()),
        refusal,
        subject: grant.as_ref().map_or_else(Subject::local, |grant| grant.name.clone()),
        grant,
        profile,
        owner: hello.owner,
        environment: Arc::new(variables.into()),
        roots: hello.roots.into_iter().map(Into::into).collect(),
        root_source,
        tool_sets: hello.tool_sets,
        dotted_names: hello.dotted_names,
        cancel_after: hello.cancel_after_ms.map(Duration::from_millis),
        connected_at: Instant::now(),
    })
}
