//! The socket that systemd listens on for the daemon.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixListener;

use rustix::io::{FdFlags, fcntl_setfd};

/// The socket stays open under its descriptor number, so the next daemon finds it after a
/// hand-over.
#[derive(Clone, Copy)]
pub struct Activation(BorrowedFd<'static>);

impl Activation {
    /// No child inherits the socket from here on.
    #[allow(unsafe_code)]
    pub fn find() -> io::Result<Option<Self>> {
        // SAFETY: `listen_fds` has just used the descriptor, so it is open, and nothing closes it.
        Ok(sd_notify::listen_fds()?
            .next()
            .map(|number| Self(unsafe { BorrowedFd::borrow_raw(number) })))
    }

    pub fn listener(self) -> io::Result<tokio::net::UnixListener> {
        let listener = UnixListener::from(self.0.try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        listener.try_into()
    }

    pub fn survive_exec(self, survives: bool) {
        let _ = fcntl_setfd(self.0, if survives { FdFlags::empty() } else { FdFlags::CLOEXEC });
    }
}
