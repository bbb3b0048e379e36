//! The pinned programs that the tests run, installed on first use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

pub const CODEX: &str = "0.177.4";
/// The last version with `codex mcp-server`.
pub const OLD_CODEX: &str = "0.153.4";
/// An alpha, of which npm has only the package for this platform.
pub const NEW_CODEX: &str = "0.181.0-alpha.34-linux-x64";
pub const CLAUDE_CODE: &str = "@anthropic-ai/claude-code@2.1.358";
pub const CODEX_IN_CLAUDE: &str = "codex-in-claude==0.24.0";

/// Not the system's temporary directory: Codex will not set up its helper programs there.
pub fn cache() -> PathBuf {
    let cache = std::env::home_dir().expect("HOME is set").join(".cache/codexd-tests");
    fs::create_dir_all(&cache).unwrap();
    cache.canonicalize().unwrap()
}

/// The directory with that version's `codex`.
pub fn codex(version: &str) -> PathBuf {
    let modules = npm(&format!("@openai/codex@{version}"));
    let platform = modules.join("@openai/codex/vendor/x86_64-unknown-linux-musl/bin");
    if platform.exists() { platform } else { modules.join(".bin") }
}

/// The `node_modules` that holds the package.
pub fn npm(package: &str) -> PathBuf {
    let prefix = once(package, |prefix| {
        run(Command::new("npm").args(["install", "--silent", "--prefix"]).arg(prefix).arg(package));
    });
    prefix.join("node_modules")
}

/// A Python that has the package.
pub fn pip(package: &str) -> PathBuf {
    let environment = once(package, |environment| {
        run(Command::new("python3").args(["-m", "venv"]).arg(environment));
        run(Command::new(environment.join("bin/pip")).args(["install", "--quiet", package]));
    });
    environment.join("bin/python")
}

/// The directory with the crate's programs.
pub fn cargo(package: &str) -> PathBuf {
    let install = |root: &Path| {
        run(Command::new("cargo")
            .args(["install", "--quiet", "--locked", "--debug", package, "--root"])
            .arg(root))
    };
    once(package, install).join("bin")
}

/// The package's tarball from npm's registry.
pub fn npm_tarball(package: &str) -> PathBuf {
    let directory = once(&format!("tarball-{package}"), |directory| {
        let pack = "mv \"$(npm pack --silent \"$0\")\" package.tgz";
        run(Command::new("sh").args(["-c", pack, package]).current_dir(directory));
    });
    directory.join("package.tgz")
}

/// A directory with wheels of the packages and of all that they need.
pub fn wheels(packages: &[&str]) -> PathBuf {
    once(&format!("wheels-{}", packages.join("-")), |directory| {
        run(Command::new("python3")
            .args(["-m", "pip", "download", "--quiet", "-d"])
            .arg(directory)
            .args(packages));
    })
}

/// What `cargo vendor` makes for a project that depends on one crate.
pub fn vendored(name: &str, version: &str) -> PathBuf {
    let project = once(&format!("vendored-{name}-{version}"), |project| {
        let manifest = format!(
            "[package]\nname = 'p'\n[lib]\npath = 'lock'\n[workspace]\n[dependencies]\n{name} = '={version}'"
        );
        fs::write(project.join("Cargo.toml"), manifest).unwrap();
        run(Command::new("cargo")
            .args(["vendor", "--quiet", "--respect-source-config"])
            .current_dir(project));
    });
    project.join("vendor")
}

/// The directory with the real `cargo` and `rustc`, which need no home.
pub fn rust() -> PathBuf {
    let root = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    Path::new(String::from_utf8(root).unwrap().trim()).join("bin")
}

/// The real path of a program that the tests need.
pub fn find(program: &str) -> PathBuf {
    which::which(program).unwrap_or_else(|_| panic!("the tests need `{program}` in PATH"))
}

fn once(package: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let directory = cache().join(package.replace(['/', '@', '='], "-").trim_start_matches('-'));
    fs::create_dir_all(&directory).unwrap();
    let lock = File::create(directory.join("lock")).unwrap();
    lock.lock().unwrap();
    if !directory.join("installed").exists() {
        eprintln!("installing {package}");
        install(&directory);
        File::create(directory.join("installed")).unwrap();
    }
    directory
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
}
