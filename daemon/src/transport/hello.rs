//! From a client's introduction to a caller.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::PROTOCOL;
use codexd_proto::api::{Hello, RootSource};
use tokio::net::unix::UCred;
use tokio::time::Instant;
use tonic::Status;

use crate::ids::{ConnectionId, Subject};
use crate::process::peer::{self, Refusal};
use crate::work::Core;
use crate::work::callers::Caller;
use crate::work::workspace::Source;

pub fn admit(core: &Core, hello: Hello, peer: Option<UCred>) -> Result<Caller, Status> {
    let refusal = peer::screen(&core.home, peer).err();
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
    let variables: Vec<_> = hello.environment.into_iter().map(|v| (v.name, v.value)).collect();
    Ok(Caller {
        id: ConnectionId(hello.connection),
        pid: peer.and_then(|peer| peer.pid()),
        refusal,
        subject: Subject::local(),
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
