//! Holding a debug build of the daemon at a named point.

use std::io::{BufRead, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use crate::PATIENCE;

type Traps = Mutex<Vec<(String, mpsc::Sender<Held>)>>;

pub struct Points(Arc<Traps>);

/// The daemon's task goes on when this is dropped.
pub struct Held(#[expect(dead_code, reason = "only ever closed")] UnixStream);

pub struct Trap(mpsc::Receiver<Held>);

impl Points {
    pub fn listen(state: &Path) -> Self {
        fs::create_dir_all(state).unwrap();
        let _ = fs::remove_file(state.join("points.sock"));
        let listener = UnixListener::bind(state.join("points.sock")).unwrap();
        let traps = Arc::new(Traps::default());
        let shared = traps.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(Ok(point)) = BufReader::new(&stream).lines().next() else { continue };
                let mut traps = shared.lock().unwrap();
                if let Some(index) = traps.iter().position(|(name, _)| *name == point) {
                    let _ = traps.remove(index).1.send(Held(stream));
                }
            }
        });
        Self(traps)
    }

    /// Catches the next task that passes the point, in place of any earlier trap there.
    pub fn trap(&self, point: &str) -> Trap {
        let (sender, receiver) = mpsc::channel();
        let mut traps = self.0.lock().unwrap();
        traps.retain(|(name, _)| name != point);
        traps.push((point.to_owned(), sender));
        Trap(receiver)
    }
}

impl Trap {
    #[track_caller]
    pub fn sprung(self) -> Held {
        self.within(PATIENCE).expect("the daemon never came to the point")
    }

    pub fn within(self, time: Duration) -> Option<Held> {
        self.0.recv_timeout(time).ok()
    }
}
