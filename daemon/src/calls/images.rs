//! The images that a caller attaches to a prompt.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use codexd_proto::replies::Code;

use super::Call;
use crate::error::{Raise, Result};
use crate::real_path::RealPath;

/// How PNG, JPEG, GIF and WebP files begin.
const SIGNATURES: [&[u8]; 4] = [b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF"];

impl Call {
    /// The real paths. Codex would go on without an image that it can't read, and not say so.
    pub fn images(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let check = |path: &PathBuf| {
            let real = self.granted(RealPath::resolve(path, "An image")?)?.to_path_buf();
            let mut start = [0; 4];
            let is_read = real.is_file()
                && File::open(&real).and_then(|mut it| it.read_exact(&mut start)).is_ok();
            if is_read && SIGNATURES.iter().any(|it| start.starts_with(it)) {
                return Ok(real);
            }
            let why =
                format!("{} is no PNG, JPEG, GIF or WebP file that can be read.", real.display());
            Err(Code::InvalidArguments.error(why).detail("field", "images"))
        };
        paths.iter().map(check).collect()
    }
}
