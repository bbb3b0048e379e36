//! What codexd costs, its time beside other bridges, the time of every operation, and the daemon at
//! ten times its usual load and past its limits. It prints tables in Markdown.
//!
//!     cargo build --release && cargo run --release --example benchmark -- target/release [PART]
//!
//! A part is `costs`, `bridges [NAME…]`, `operations`, `limits`, `scale` or one measure of `scale`.
//! With `alarms DIRECTORY…` it counts what a review masks in those source trees.

mod alarms;
mod bridges;
mod costs;
mod limits;
mod peer;
mod scale;
mod tour;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use codexd_harness::{World, until};
use serde_json::json;

use crate::peer::Peer;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let programs = PathBuf::from(arguments.next().expect("the directory with the programs"));
    let (programs, only) = (programs.canonicalize().unwrap(), arguments.next());
    match only.as_deref() {
        Some("costs") => costs::print(&programs),
        Some("bridges") => bridges::print(&programs, &Vec::from_iter(arguments)),
        Some("operations") => tour::print(&programs),
        Some("alarms") => alarms::print(&programs, arguments),
        Some("limits") => limits::print(&programs),
        Some(part) => scale::print(&programs, Some(part).filter(|part| *part != "scale")),
        None => {
            costs::print(&programs);
            bridges::print(&programs, &[]);
            tour::print(&programs);
            scale::print(&programs, None);
            limits::print(&programs);
        }
    }
}

/// In milliseconds.
fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let (began, result) = (Instant::now(), work());
    (began.elapsed().as_secs_f64() * 1000.0, result)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The median time, after one run to warm up. Each run follows a pause.
fn paced<T>(runs: usize, pause: Duration, mut work: impl FnMut() -> T) -> f64 {
    let once = |_| {
        sleep(pause);
        timed(&mut work).0
    };
    median((0..=runs).map(once).skip(1).collect())
}

fn typical<T>(runs: usize, work: impl FnMut() -> T) -> f64 {
    paced(runs, Duration::ZERO, work)
}

fn show(milliseconds: f64) -> String {
    format!(
        "{milliseconds:.*}",
        if milliseconds < 1.0 { 2 } else { usize::from(milliseconds < 10.0) }
    )
}

/// The medians of two measures that take turns, so that the machine's moods reach both.
fn by_turns(
    rounds: usize,
    mut ours: impl FnMut() -> f64,
    mut theirs: impl FnMut() -> f64,
) -> (f64, f64) {
    // What one goes on with after its answer is not the other's.
    let settled = |time| {
        sleep(Duration::from_millis(300));
        time
    };
    let (ours, theirs) = (0..rounds).map(|_| (settled(ours()), settled(theirs()))).unzip();
    (median(ours), median(theirs))
}

/// Times so many questions at once, and waits for their cleanup.
fn questions(world: &World, shim: &mut Peer, count: usize) -> f64 {
    let (time, ()) = timed(|| {
        (0..count).for_each(|_| shim.begin("codex_consult", json!({"question": "hi"})));
        (0..count).for_each(|_| _ = shim.finish());
    });
    until("all is cleaned up", || world.status()["jobs"] == json!([]));
    time
}
