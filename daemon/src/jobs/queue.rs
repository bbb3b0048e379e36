//! Places to run in, handed to connections in turn so that one editor can't starve the others.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use codexd_proto::ids::ConnectionId;

#[derive(Clone)]
pub struct Queue(Arc<Mutex<Lines>>);

struct Lines {
    /// Below zero when a new daemon finds more jobs running than its settings allow.
    free: isize,
    /// The connection whose turn it is comes first.
    waiting: VecDeque<(ConnectionId, VecDeque<oneshot::Sender<Place>>)>,
}

/// Passes to the next job when it is dropped.
pub struct Place(Option<Queue>);

impl Queue {
    pub fn new(places: usize) -> Self {
        let free = places.try_into().unwrap_or(isize::MAX);
        Self(Arc::new(Mutex::new(Lines { free, waiting: VecDeque::new() })))
    }

    /// A place for a job that is running already, whether or not one is free.
    pub fn occupy(&self) -> Place {
        self.0.lock().free -= 1;
        Place(Some(self.clone()))
    }

    /// Joins the line now. Dropping the receiver leaves it.
    pub fn join(&self, connection: &ConnectionId) -> oneshot::Receiver<Place> {
        let (sender, receiver) = oneshot::channel();
        let mut lines = self.0.lock();
        match lines.waiting.iter_mut().find(|(id, _)| id == connection) {
            Some((_, line)) => line.push_back(sender),
            None => lines.waiting.push_back((connection.clone(), [sender].into())),
        }
        self.hand_out(&mut lines);
        receiver
    }

    fn hand_out(&self, lines: &mut Lines) {
        while lines.free > 0
            && let Some((connection, mut line)) = lines.waiting.pop_front()
        {
            while let Some(job) = line.pop_front() {
                match job.send(Place(Some(self.clone()))) {
                    Ok(()) => {
                        lines.free -= 1;
                        break;
                    }
                    Err(mut unwanted) => unwanted.0 = None,
                }
            }
            if !line.is_empty() {
                lines.waiting.push_back((connection, line));
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(queue) = self.0.take() {
            let mut lines = queue.0.lock();
            lines.free += 1;
            queue.hand_out(&mut lines);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_take_turns_and_leavers_are_passed_over() {
        let queue = Queue::new(1);
        let mut place = queue.occupy();
        let join = |name: &'static str| (name, queue.join(&ConnectionId(name[..1].to_owned())));
        let mut jobs = Vec::from(["a1", "a2", "a3", "b1", "b2", "b3", "c1"].map(join));
        jobs.retain(|(name, _)| *name != "b1");
        for expected in ["a1", "b2", "c1", "a2", "b3", "a3"] {
            drop(place);
            let mut served: Vec<_> = jobs
                .iter_mut()
                .filter_map(|(name, job)| Some((*name, job.try_recv().ok()?)))
                .collect();
            assert_eq!(served.iter().map(|(name, _)| *name).collect::<Vec<_>>(), [expected]);
            place = served.remove(0).1;
        }
    }
}
