//! Times every operation through MCP and through `codexctl`, and the daemon at ten times its usual
//! load, beside bare Codex, and past its limits. It prints three tables in Markdown.
//!
//!     cargo build --release && cargo run --release --example benchmark -- target/release [operations|scale|limits]
//!
//! With `alarms DIRECTORY…` it counts what a review masks in those source trees.

mod alarms;
mod limits;
mod peer;
mod scale;
mod tour;

use std::path::PathBuf;
use std::time::Instant;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let programs = PathBuf::from(arguments.next().expect("the directory with the programs"));
    let (programs, only) = (programs.canonicalize().unwrap(), arguments.next());
    match only.as_deref() {
        Some("operations") => tour::print(&programs),
        Some("alarms") => alarms::print(&programs, arguments),
        Some("limits") => limits::print(&programs),
        Some(part) => scale::print(&programs, Some(part).filter(|part| *part != "scale")),
        None => {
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

/// After one run to warm up.
fn typical<T>(runs: usize, mut work: impl FnMut() -> T) -> f64 {
    median((0..=runs).map(|_| timed(&mut work).0).skip(1).collect())
}

fn show(milliseconds: f64) -> String {
    format!(
        "{milliseconds:.*}",
        if milliseconds < 1.0 { 2 } else { usize::from(milliseconds < 10.0) }
    )
}
