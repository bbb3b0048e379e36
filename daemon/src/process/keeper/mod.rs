//! The keeper: a small process between the daemon and one Codex.
//!
//! It holds Codex's pipes and exit status, so that the daemon can die and come back, and it is the
//! parent of every orphan below it, so that it can tell when none is left.

mod child;
mod family;
mod lines;
mod revive;
mod spool;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use super::tracking;
use bytes::Bytes;
use codexd_proto::Home;
use codexd_proto::ids::ProcessId;
use codexd_proto::keeper::{Launch, Order, Report, Write, order, report};
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, FramedWrite};

use self::child::{Controls, Stop};
use self::spool::Spool;
use super::{Mark, link, peer};

/// How many keys of writes are remembered. A daemon repeats only those that were in flight.
const KEYS: usize = 4096;

/// Closes all descriptors but the standard three. Call this before anything is opened.
#[allow(unsafe_code)]
pub fn close_inherited() {
    // SAFETY: nothing in this process owns one of them yet.
    unsafe { close_fds::close_open_fds(3, &[]) }
}

/// Standard input is the launch, and standard output the socket to listen on.
pub async fn run(home: Home, id: ProcessId) -> io::Result<()> {
    rustix::process::setsid()?;
    tracking::adopt_orphans()?;
    let mark: Option<Mark> = std::env::var(Mark::VARIABLE).ok().and_then(|mark| mark.parse().ok());
    let mark = mark.ok_or_else(|| io::Error::other("a keeper is started by the daemon"))?;
    tracking::wear(Some(mark));
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let launch = Launch::decode_length_delimited(Bytes::from(input))?;
    let path = link::socket_path(&home, &id);
    let listener = UnixListener::from_std(io::stdout().as_fd().try_clone_to_owned()?.into())?;
    let mut terminate = signal(SignalKind::terminate())?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;

    let patience = Duration::from_millis(launch.abandon_after_ms);
    let (controls, mut reports) = child::supervise(launch, mark);
    let stopper = controls.stopper.clone();
    let revive = || Some(Box::pin(revive::until_hopeless(&home, &path, patience, stopper.clone())));
    let mut keeper = Keeper {
        controls,
        spool: watch::Sender::new(Spool::default()),
        keys: VecDeque::new(),
        daemon: JoinSet::new(),
        dismissed: false,
    };
    let (orders, mut inbox) = mpsc::unbounded_channel();
    let mut revival = revive();
    let mut clean = false;
    while !(clean && keeper.dismissed) {
        let has_room = keeper.dismissed || keeper.spool.borrow().has_room();
        tokio::select! {
            stream = accept(&home, &listener) => {
                // The lock allows one daemon, so the newest connection is the living one.
                keeper.daemon = JoinSet::new();
                keeper.daemon.spawn(converse(stream, keeper.spool.subscribe(), orders.clone()));
                revival = None;
            }
            Some(_) = keeper.daemon.join_next() => revival = revive(),
            Some(order) = inbox.recv() => keeper.obey(order),
            Some(report) = reports.recv(), if has_room => {
                clean = matches!(report, report::Report::Clean(_));
                keeper.spool.send_modify(|spool| spool.push(report));
            }
            () = crate::time::if_some(revival.as_mut()), if !keeper.dismissed => keeper.dismiss(),
            _ = terminate.recv() => stopper.stop(Stop::Ordered),
        }
    }
    fs::remove_file(&path)
}

struct Keeper {
    controls: Controls,
    spool: watch::Sender<Spool>,
    keys: VecDeque<String>,
    /// The conversation with the daemon, if one is attached.
    daemon: JoinSet<io::Result<()>>,
    dismissed: bool,
}

impl Keeper {
    fn obey(&mut self, order: order::Order) {
        match order {
            order::Order::Attach(_) => {}
            order::Order::Go(_) => self.controls.go(),
            order::Order::Write(write) => self.write(write),
            order::Order::Stored(number) => self.spool.send_modify(|spool| spool.forget(number)),
            order::Order::Keep(memo) => self.spool.send_modify(|spool| spool.keep(memo)),
            order::Order::Stop(_) => self.controls.stopper.stop(Stop::Ordered),
            order::Order::Dismiss(_) => self.dismiss(),
        }
    }

    fn write(&mut self, Write { data, key }: Write) {
        if !key.is_empty() {
            if self.keys.contains(&key) {
                return;
            }
            self.keys.truncate(KEYS - 1);
            self.keys.push_front(key);
        }
        self.controls.write(data);
    }

    fn dismiss(&mut self) {
        self.dismissed = true;
        self.controls.stopper.stop(Stop::Ordered);
    }
}

async fn accept(home: &Home, listener: &UnixListener) -> UnixStream {
    loop {
        if let Ok((stream, _)) = listener.accept().await
            && peer::screen(home, stream.peer_cred().ok()).is_ok()
        {
            return stream;
        }
    }
}

/// Passes one daemon's orders on, and sends it the reports that it lacks.
async fn converse(
    stream: UnixStream,
    mut spool: watch::Receiver<Spool>,
    orders: mpsc::UnboundedSender<order::Order>,
) -> io::Result<()> {
    let (reader, writer) = stream.into_split();
    let mut reader = FramedRead::new(reader, link::codec());
    let mut writer = FramedWrite::new(writer, link::codec());
    let mut next = async || -> io::Result<_> {
        let frame = reader.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok(Order::decode(frame.freeze())?.order)
    };
    let Some(order::Order::Attach(attach)) = next().await? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let listen = async {
        loop {
            if let Some(order) = next().await? {
                let _ = orders.send(order);
            }
        }
    };
    let speak = async {
        // If the daemon has gone, `listen` ends the conversation, after its last orders.
        let mut send =
            async |report: Report| _ = writer.send(Bytes::from(report.encode_to_vec())).await;
        let memos = spool.borrow().memos();
        for greeting in [report::Report::Protocol(link::PROTOCOL)].into_iter().chain(memos) {
            send(Report { number: 0, report: Some(greeting) }).await;
        }
        let mut sent = attach.after;
        loop {
            let report = spool.wait_for(|spool| spool.after(sent).is_some()).await;
            let report = report.map_err(io::Error::other)?.after(sent).cloned().unwrap_or_default();
            sent = report.number;
            send(report).await;
        }
    };
    tokio::select! {
        ended = listen => ended,
        ended = speak => ended,
    }
}

#[cfg(test)]
mod tests {
    use codexd_proto::keeper::{Attach, Empty};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn any_order() -> impl Strategy<Value = order::Order> {
        let write = |(data, key): (Vec<u8>, _)| Write { data: data.into(), key };
        prop_oneof![
            any::<u64>().prop_map(order::Order::Stored),
            any::<(Vec<u8>, String)>().prop_map(write).prop_map(order::Order::Write),
            Just(order::Order::Stop(Empty {})),
        ]
    }

    fn frame(body: &[u8]) -> Vec<u8> {
        [&(body.len() as u32).to_be_bytes(), body].concat()
    }

    /// The orders that a keeper takes from these bytes.
    async fn heard(bytes: &[u8], chunk: usize) -> Vec<order::Order> {
        let (mut daemon, keeper) = UnixStream::pair().unwrap();
        let spool = watch::Sender::new(Spool::default());
        let (orders, mut inbox) = mpsc::unbounded_channel();
        let send = async move {
            for piece in bytes.chunks(chunk) {
                let _ = daemon.write_all(piece).await;
                tokio::task::yield_now().await;
            }
            let _ = daemon.shutdown().await;
            daemon
        };
        let _ = tokio::join!(send, converse(keeper, spool.subscribe(), orders));
        std::iter::from_fn(|| inbox.try_recv().ok()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// A daemon can die at any byte, and a later one can send what this keeper doesn't know.
        #[test]
        fn only_whole_orders_count_and_nothing_after_them_does_harm(
            orders in vec(any_order(), 0..6), cut in any::<prop::sample::Index>(),
            junk in vec(any::<u8>(), 0..40), chunk in 1..300usize, after: u64,
        ) {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            let encode = |order| frame(&Order { order: Some(order) }.encode_to_vec());
            let attach = encode(order::Order::Attach(Attach { protocol: link::PROTOCOL, after }));
            let frames: Vec<_> = orders.iter().cloned().map(encode).collect();
            let whole = [attach.clone(), frames.concat()].concat();

            let cut = cut.index(whole.len() + 1);
            let fits = |count: &usize| attach.len() + frames[..*count].concat().len() <= cut;
            let complete = (0..=orders.len()).rfind(fits).unwrap_or(0);
            prop_assert_eq!(runtime.block_on(heard(&whole[..cut], chunk)), &orders[..complete]);

            let garbled = runtime.block_on(heard(&[whole, frame(&junk)].concat(), chunk));
            prop_assert!(garbled.starts_with(&orders) && garbled.len() <= orders.len() + 1);
        }
    }
}
