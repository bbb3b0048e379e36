//! The daemon's side of a keeper: starting one, and talking to it.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::{fs, io};

use bytes::Bytes;
use codexd_proto::keeper::{Attach, Launch, Order, Report, order, report};
use codexd_proto::{Home, socket};
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedReadHalf;
use tokio::process::ChildStdin;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::{Identity, Mark, program, sweep};
use crate::blocking;
use codexd_proto::ids::ProcessId;

/// Raised only by a change that the other side can't ignore. A daemon must go on speaking the
/// protocols of earlier releases, since their keepers outlive an upgrade.
pub const PROTOCOL: u32 = 1;

pub fn socket_path(home: &Home, id: &ProcessId) -> PathBuf {
    home.keepers().join(id.as_ref())
}

pub(super) fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_codec()
}

/// Starts a keeper, which holds `launch` in memory and does nothing with it until told to go.
pub async fn spawn(
    home: &Home,
    id: &ProcessId,
    mark: Mark,
    launch: &Launch,
) -> io::Result<Identity> {
    let mut command = blocking::run(|| program::same(home))?;
    // The socket is there before the keeper is, so that a later daemon can't overlook it.
    let path = socket_path(home, id);
    let listener = OwnedFd::from(socket::listen(&path)?.into_std()?);
    command.args(["keeper", id.as_ref()]).env(Mark::VARIABLE, mark.to_string());
    command.stdin(Stdio::piped()).stdout(listener).stderr(Stdio::null());
    let started = async {
        let (keeper, input) = sweep::spawn_keeper(command)?;
        let written = async {
            ChildStdin::from_std(input)?.write_all(&launch.encode_length_delimited_to_vec()).await
        };
        if let Err(error) = written.await {
            if let Some(process) = keeper.find()? {
                process.kill();
            }
            sweep::bury(&keeper).await;
            return Err(error);
        }
        Ok(keeper)
    };
    started.await.inspect_err(|_| _ = fs::remove_file(path))
}

pub struct Link {
    reports: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    orders: mpsc::UnboundedSender<Bytes>,
}

impl Link {
    /// Connects, and asks for every report after the given one.
    pub async fn attach(home: &Home, id: &ProcessId, after: u64) -> io::Result<Self> {
        let (reader, writer) = socket::connect(&socket_path(home, id)).await?.into_split();
        let (orders, mut queue) = mpsc::unbounded_channel();
        // Orders are written in a task of their own, so that a large order never holds up the
        // reports.
        tokio::spawn(async move {
            let mut writer = FramedWrite::new(writer, codec());
            while let Some(order) = queue.recv().await
                && writer.send(order).await.is_ok()
            {}
        });
        let link = Self { reports: FramedRead::new(reader, codec()), orders };
        link.order(order::Order::Attach(Attach { protocol: PROTOCOL, after }));
        Ok(link)
    }

    pub fn order(&self, order: order::Order) {
        let _ = self.orders.send(Order { order: Some(order) }.encode_to_vec().into());
    }

    /// The next report and its number. Fails when the keeper is gone or can't be understood.
    pub async fn report(&mut self) -> io::Result<(u64, report::Report)> {
        loop {
            let frame = self.reports.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
            let Report { number, report } = Report::decode(frame.freeze())?;
            match report {
                Some(report::Report::Protocol(theirs)) if theirs > PROTOCOL => {
                    return Err(io::Error::new(
                        io::ErrorKind::Unsupported,
                        format!(
                            "the keeper speaks protocol {theirs}; this daemon is older ({PROTOCOL})"
                        ),
                    ));
                }
                Some(report::Report::Protocol(_)) | None => {}
                Some(report) => return Ok((number, report)),
            }
        }
    }
}
