//! The file of this program, which a package manager may replace or remove at any time.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use codexd_proto::Home;
use tempfile::NamedTempFile;

/// Both are looked up once, at start: Linux renames the link when the file is moved or replaced.
static THIS: LazyLock<(PathBuf, Option<File>)> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap_or_else(|_| "codexd".into());
    let file = File::open(&path).ok();
    (path, file)
});

/// Where this program was started from.
pub fn path() -> &'static Path {
    &THIS.0
}

/// Another run of `codexd`: the one now installed where this one was started from, or else this one.
pub fn installed(home: &Home) -> io::Result<Command> {
    let place = place(home);
    if place.exists() { Ok(Command::new(place)) } else { same(home) }
}

/// Where the program is installed. A run of the spare has that as its name.
fn place(home: &Home) -> PathBuf {
    let is_spare = home.state.canonicalize().ok().as_deref() == path().parent();
    let name = std::env::args_os().next().filter(|_| is_spare);
    name.map_or_else(|| path().to_owned(), PathBuf::from)
}

/// Another run of this very program. A file that has taken its place may be half written.
pub fn same(home: &Home) -> io::Result<Command> {
    let (path, Some(file)) = &*THIS else { return Ok(Command::new(path())) };
    let named = |program: &Path| {
        let mut command = Command::new(program);
        command.arg0(place(home));
        command
    };
    let ours = file.metadata()?;
    if fs::metadata(path).is_ok_and(|it| (it.dev(), it.ino()) == (ours.dev(), ours.ino())) {
        return Ok(named(path));
    }
    let spare = home.spare_program();
    let is_ours =
        |it: fs::Metadata| it.len() == ours.len() && it.modified().ok() == ours.modified().ok();
    if !fs::metadata(&spare).is_ok_and(is_ours) {
        let mut bytes = vec![0; ours.len() as usize];
        file.read_exact_at(&mut bytes, 0)?;
        let draft = NamedTempFile::new_in(home.scratch())?;
        draft.as_file().write_all_at(&bytes, 0)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o700))?;
        draft.as_file().set_modified(ours.modified()?)?;
        draft.into_temp_path().persist(&spare)?;
    }
    Ok(named(&spare))
}
