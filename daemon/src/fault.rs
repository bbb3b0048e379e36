//! Named points at which a test can hold the daemon, to kill something at exactly that moment.

use codexd_proto::{Home, socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// In a debug build, tells whoever listens at `points.sock` and waits for them to hang up.
pub async fn point(name: &str) {
    if cfg!(debug_assertions)
        && let Ok(home) = Home::locate()
        && let Ok(mut listener) = socket::connect(&home.state.join("points.sock")).await
    {
        let _ = listener.write_all(format!("{name}\n").as_bytes()).await;
        let _ = listener.read_u8().await;
    }
}
