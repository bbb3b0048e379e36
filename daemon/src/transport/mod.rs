//! gRPC on the daemon's socket.

mod call;
mod hello;

use std::sync::Arc;

use codexd_proto::MAX_MESSAGE_BYTES;
use codexd_proto::api::codexd_server::{Codexd, CodexdServer};
use codexd_proto::api::{
    Hello, Input, ListRequest, Notice, Output, Start, ToolList, input, notice,
};
use codexd_proto::ids::ConnectionId;
use serde_json::json;
use tokio::net::UnixListener;
use tokio::net::unix::UCred;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Response, Status, Streaming};

use crate::access::callers::Caller;
use crate::daemon::Daemon;
use crate::operations;
use crate::time::Backoff;

pub async fn serve(
    daemon: Arc<Daemon>,
    listener: UnixListener,
) -> Result<(), tonic::transport::Error> {
    let incoming = futures_util::stream::unfold(listener, async |listener| {
        // Out of descriptors, `accept` fails at once until a connection closes.
        let mut backoff = Backoff::new(5, 500);
        loop {
            match listener.accept().await {
                Ok((stream, _)) => return Some((std::io::Result::Ok(stream), listener)),
                Err(error) => tracing::warn!("accepting a connection: {error}"),
            }
            backoff.pause().await;
        }
    });
    let service = CodexdServer::new(Service(daemon)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    // Each waiting call is a stream, and one editor may have a thousand jobs to wait for.
    Server::builder().max_concurrent_streams(4096).serve_with_incoming(service, incoming).await
}

struct Service(Arc<Daemon>);

#[tonic::async_trait]
impl Codexd for Service {
    type ConnectStream = ReceiverStream<Result<Notice, Status>>;
    type CallStream = ReceiverStream<Result<Output, Status>>;

    async fn connect(
        &self,
        request: Request<Hello>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let daemon = self.0.clone();
        let peer = peer(&request);
        let caller = Arc::new(hello::admit(&daemon, request.into_inner(), peer)?);
        daemon.services.callers.arrive(caller.clone());
        let (notices, stream) = mpsc::channel(2);
        tokio::spawn(async move {
            let notify =
                |kind: notice::Kind| _ = notices.try_send(Ok(Notice { kind: kind.into() }));
            notify(notice::Kind::Welcome);
            tokio::select! {
                () = daemon.services.stopping.cancelled() => notify(notice::Kind::Goodbye),
                () = notices.closed() => {}
            }
            notices.closed().await;
            daemon.services.callers.leave(&caller);
        });
        Ok(Response::new(stream.into()))
    }

    async fn list_tools(
        &self,
        request: Request<ListRequest>,
    ) -> Result<Response<ToolList>, Status> {
        let caller = self.caller(&request.get_ref().connection, peer(&request))?;
        let tools = if request.get_ref().resources {
            json!(operations::resources())
        } else {
            let (call, _) = call::prepare(&self.0, caller, &Start::default());
            json!(operations::list(&call).await)
        };
        Ok(Response::new(ToolList { json: tools.to_string().into_bytes() }))
    }

    async fn call(
        &self,
        request: Request<Streaming<Input>>,
    ) -> Result<Response<Self::CallStream>, Status> {
        let peer = peer(&request);
        let mut inputs = request.into_inner();
        let Some(Input { input: Some(input::Input::Start(start)) }) = inputs.message().await?
        else {
            return Err(Status::failed_precondition("a call begins with Start"));
        };
        let caller = self.caller(&start.connection, peer)?;
        Ok(Response::new(call::begin(&self.0, caller, start, inputs).await?.into()))
    }
}

impl Service {
    fn caller(&self, connection: &str, peer: Option<UCred>) -> Result<Arc<Caller>, Status> {
        let caller = self.0.services.callers.find(&ConnectionId(connection.to_owned()));
        let caller = caller.filter(|caller| caller.pid == peer.and_then(|peer| peer.pid()));
        caller.ok_or_else(|| Status::unauthenticated("connect first"))
    }
}

fn peer<T>(request: &Request<T>) -> Option<UCred> {
    request.extensions().get::<UdsConnectInfo>()?.peer_cred
}
