//! A connection to the daemon that starts it when needed and survives its restarts.

use std::io::ErrorKind::{ConnectionReset, WouldBlock};
use std::os::unix::ffi::OsStringExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{env, io};

use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status, Streaming};

use crate::api::codexd_client::CodexdClient;
use crate::api::{self, Hello, Input, Notice, Output, Reply, Start, input, notice, output};
use crate::conditions::Conditions;
use crate::program::{self, complaint};
use crate::{Home, MAX_MESSAGE_BYTES, PROTOCOL, socket};

/// How long a daemon may keep vanishing before the client gives up on it.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("codexd is not running")]
    NotRunning,
    #[error("codexd could not start: {0}")]
    Start(String),
    #[error("the connection to codexd broke: {0}")]
    Broken(String),
    #[error("{0}")]
    UnknownTool(String),
    #[error("{0}")]
    Refused(String),
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let message = status.message().to_owned();
        match status.code() {
            Code::NotFound => Self::UnknownTool(message),
            Code::FailedPrecondition | Code::PermissionDenied | Code::OutOfRange => {
                Self::Refused(message)
            }
            _ => Self::Broken(message),
        }
    }
}

/// What to do when no daemon listens.
#[derive(Clone, Copy, PartialEq)]
pub enum IfAbsent {
    Start,
    Fail,
}

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    home: Home,
    hello: Hello,
    if_absent: IfAbsent,
    /// A client tries only once to replace a daemon.
    has_replaced_a_daemon: AtomicBool,
    link: Mutex<Option<Arc<CodexdClient<Channel>>>>,
}

impl Client {
    /// Completes `hello` with this process's identity and environment. Connects on first use.
    pub fn new(home: Home, hello: Hello, if_absent: IfAbsent) -> Self {
        let conditions = (Conditions::VARIABLE.into(), Conditions::current().to_string().into());
        let environment = env::vars_os()
            .chain([conditions])
            .map(|(name, value)| api::Variable { name: name.into_vec(), value: value.into_vec() })
            .collect();
        let daemon_program = program::daemon().unwrap_or_default().into_os_string().into_vec();
        let connection = new_id();
        let hello = Hello { protocol: PROTOCOL, connection, environment, daemon_program, ..hello };
        Self(Arc::new(Shared {
            home,
            hello,
            if_absent,
            has_replaced_a_daemon: AtomicBool::new(false),
            link: Mutex::default(),
        }))
    }

    /// The MCP definitions of this connection's tools, or else of the resources, as a JSON array.
    pub async fn list(&self, resources: bool) -> Result<Vec<u8>, Error> {
        self.persist(|mut link| async move {
            Ok(link
                .list_tools(api::ListRequest {
                    connection: self.0.hello.connection.clone(),
                    resources,
                })
                .await?
                .into_inner()
                .json)
        })
        .await
    }

    /// Prepares a call, or with a `request` id another attempt at one. Nothing is sent until it is
    /// read from.
    pub fn call(&self, start: Start) -> Call {
        Call {
            client: self.clone(),
            start: Start {
                request: if start.request.is_empty() { new_id() } else { start.request },
                connection: self.0.hello.connection.clone(),
                ..start
            },
            began: Instant::now(),
            open: None,
        }
    }

    /// Repeats `attempt` on a new connection for as long as it fails because the connection broke.
    async fn persist<T, F>(&self, attempt: impl Fn(CodexdClient<Channel>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut first_failure = None;
        let mut pause = Duration::from_millis(1);
        loop {
            let result = match self.link().await {
                Ok(link) => {
                    let result = attempt((*link).clone()).await;
                    if matches!(result, Err(Error::Broken(_))) {
                        self.forget(&link).await;
                    }
                    result
                }
                Err(error) => Err(error),
            };
            if !matches!(result, Err(Error::Broken(_)))
                || first_failure.get_or_insert_with(Instant::now).elapsed() > PATIENCE
            {
                return result;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    async fn link(&self) -> Result<Arc<CodexdClient<Channel>>, Error> {
        let mut current = self.0.link.lock().await;
        if let Some(link) = &*current {
            return Ok(link.clone());
        }
        let mut link = self.dial().await?;
        let can_replace =
            self.0.if_absent == IfAbsent::Start && !self.0.has_replaced_a_daemon.load(Relaxed);
        let notices = match link.connect(Hello { can_replace, ..self.0.hello.clone() }).await {
            Err(refusal) if refusal.code() == Code::Aborted => {
                self.0.has_replaced_a_daemon.store(true, Relaxed);
                start_daemon(refusal.message().parse().ok()).await?;
                return Err(Error::Broken("the daemon was replaced".to_owned()));
            }
            notices => notices?.into_inner(),
        };
        let link = current.insert(Arc::new(link)).clone();
        Self::stay_connected(Arc::downgrade(&self.0), link.clone(), notices);
        Ok(link)
    }

    async fn forget(&self, link: &Arc<CodexdClient<Channel>>) {
        self.0.link.lock().await.take_if(|current| Arc::ptr_eq(current, link));
    }

    /// Reconnects at once after a crash, because queued work needs its caller's environment.
    fn stay_connected(
        shared: Weak<Shared>,
        link: Arc<CodexdClient<Channel>>,
        mut notices: Streaming<Notice>,
    ) {
        tokio::spawn(async move {
            let mut expected = false;
            while let Ok(Some(notice)) = notices.message().await {
                expected = notice.kind() == notice::Kind::Goodbye;
            }
            let Some(client) = shared.upgrade().map(Self) else { return };
            client.forget(&link).await;
            if !expected {
                let _ = client.persist(|_| async { Ok(()) }).await;
            }
        });
    }

    async fn dial(&self) -> Result<CodexdClient<Channel>, Error> {
        if self.0.if_absent == IfAbsent::Fail && !self.0.home.has_daemon() {
            return Err(Error::NotRunning);
        }
        let path = self.0.home.socket();
        let stream = match socket::connect(&path).await {
            Err(error) if socket::is_absent(&error) => {
                if self.0.if_absent == IfAbsent::Fail {
                    return Err(Error::NotRunning);
                }
                start_daemon(None).await?;
                socket::connect(&path).await
            }
            // A full backlog passes, and so does a daemon that died with our connection in it.
            Err(error) if !matches!(error.kind(), WouldBlock | ConnectionReset) => {
                return Err(Error::Refused(format!("cannot reach {}: {error}", path.display())));
            }
            other => other,
        };
        // One stream for one channel: a channel that redialled by itself would skip the hello.
        let mut stream = Some(stream.map_err(|error| Error::Broken(error.to_string()))?);
        let connector = tower::service_fn(move |_| {
            let stream = stream.take().map(TokioIo::new);
            async { stream.ok_or(io::Error::from(io::ErrorKind::NotConnected)) }
        });
        let endpoint = Endpoint::from_static("http://codexd");
        let channel = endpoint.connect_with_connector(connector).await;
        let channel = channel.map_err(|error| Error::Broken(error.to_string()))?;
        Ok(CodexdClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }
}

/// One operation under way. Dropping it stops the waiting, not the work.
pub struct Call {
    client: Client,
    start: Start,
    began: Instant,
    open: Option<(mpsc::UnboundedSender<Input>, Streaming<Output>)>,
}

impl Call {
    /// The next progress message or the reply. Sends the call again if the daemon went away.
    pub async fn next(&mut self) -> Result<output::Output, Error> {
        let mut breaks = 0;
        loop {
            let (_, outputs) = match &mut self.open {
                Some(open) => open,
                None => self.open.insert(self.send().await?),
            };
            let error = match outputs.message().await {
                Ok(Some(Output { output: Some(output) })) => return Ok(output),
                Ok(Some(Output { output: None })) => continue,
                Ok(None) => Error::Broken("no reply".to_owned()),
                Err(status) => status.into(),
            };
            self.open = None;
            breaks += 1;
            // A call that itself brings the daemon down must not do so for ever.
            if !matches!(error, Error::Broken(_)) || breaks > 50 {
                return Err(error);
            }
        }
    }

    /// Waits for the reply, passing over progress.
    pub async fn reply(mut self) -> Result<Reply, Error> {
        loop {
            if let output::Output::Reply(reply) = self.next().await? {
                return Ok(reply);
            }
        }
    }

    pub fn request(&self) -> &str {
        &self.start.request
    }

    /// Passes on what the person said.
    pub fn answer(&mut self, answer: api::Form) {
        self.start.answers.push(answer.clone());
        if let Some((inputs, _)) = &self.open {
            let _ = inputs.send(Input { input: Some(input::Input::Answer(answer)) });
        }
    }

    /// Asks the daemon to cancel what this call started. A reply still follows.
    pub fn cancel(&mut self) {
        self.start.cancelled = true;
        if let Some((inputs, _)) = &self.open {
            let _ = inputs.send(Input { input: Some(input::Input::Cancel(api::Cancel {})) });
        }
    }

    fn send(
        &self,
    ) -> impl Future<Output = Result<(mpsc::UnboundedSender<Input>, Streaming<Output>), Error>>
    {
        let start = &self.start;
        let began = self.began;

        self.client.persist(move |mut link| async move {
            if start.encoded_len() > MAX_MESSAGE_BYTES {
                let limit = MAX_MESSAGE_BYTES >> 20;
                return Err(Error::Refused(format!("the call has more than {limit} MiB")));
            }
            let start = Start { elapsed_ms: began.elapsed().as_millis() as u64, ..start.clone() };
            let (inputs, queue) = mpsc::unbounded_channel();
            let _ = inputs.send(Input { input: Some(input::Input::Start(start)) });

            Ok((inputs, link.call(UnboundedReceiverStream::new(queue)).await?.into_inner()))
        })
    }
}

/// Runs the `codexd` that lies beside this program, and returns once a daemon listens.
/// The daemon with the pid to `replace` is killed first, which its work survives.
pub async fn start_daemon(replace: Option<u32>) -> Result<(), Error> {
    let program = program::daemon().map_err(|error| Error::Start(error.to_string()))?;
    // While an upgrade has taken the program away, a daemon may have left a copy.
    let spare = Home::locate().ok().map(|home| home.spare_program());
    let program = spare.filter(|spare| !program.exists() && spare.exists()).unwrap_or(program);
    let mut command = tokio::process::Command::new(&program);
    command.arg("start").args(replace.map(|pid| format!("--replace={pid}")));
    let output = command.stdin(Stdio::null()).process_group(0).output().await;
    let output = output.map_err(|error| Error::Start(format!("{}: {error}", program.display())))?;
    match &*complaint(&output.stderr) {
        _ if output.status.success() => Ok(()),
        "" => Err(Error::Broken(format!("it ended while starting ({})", output.status))),
        complaint => Err(Error::Start(complaint.to_owned())),
    }
}

fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
