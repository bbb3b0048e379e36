//! What package managers put into a project.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::redact;

/// Directories of installed or vendored packages, by the ends of their paths.
const DIRECTORIES: [&str; 8] = [
    "node_modules",
    "bower_components",
    "jspm_packages",
    ".yarn",
    "__pypackages__",
    ".pixi",
    "vendor",
    "Pods",
];

#[rustfmt::skip]
const LOCK_FILES: [&str; 24] = [
    "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock",
    "bun.lockb", "deno.lock", "uv.lock", "poetry.lock", "Pipfile.lock", "pdm.lock", "pixi.lock",
    "Cargo.lock", "Gemfile.lock", "composer.lock", "go.sum", "go.work.sum", "mix.lock",
    "Podfile.lock", "flake.lock", "pubspec.lock", "gradle.lockfile", "packages.lock.json",
    "Package.resolved",
];

/// The files that tell a tool where the packages are.
const MAPS: [&str; 4] = [".pnp.cjs", ".pnp.loader.mjs", ".pnp.data.json", ".python-version"];

/// What a `vendor` has that a package manager has filled. A project may have its own of that name.
const SIGNS_OF_VENDORING: [&str; 3] = ["modules.txt", "composer/installed.json", "bundle/ruby"];

/// All that a virtual environment has at its top.
#[rustfmt::skip]
const OF_AN_ENVIRONMENT: [&str; 12] = [
    "bin", "etc", "include", "lib", "lib64", "man", "share", "pyvenv.cfg", "CACHEDIR.TAG",
    ".gitignore", ".lock", ".DS_Store",
];

/// Files with which a project can be installed from its tree into an environment outside it.
const MANIFESTS: [&str; 6] =
    ["pyproject.toml", "setup.py", "setup.cfg", "package.json", "Gemfile", "composer.json"];

/// Whether a package manager has made this file or directory, as opposed to a build or a person.
pub fn is_installed(top: &Path, path: &Path) -> bool {
    let full = top.join(path);
    // Git lists the packages one by one if their directory has a tracked file.
    let directory = path.parent().filter(|it| it.file_name().is_some());
    let is_among_packages = directory.is_some_and(|it| holds_packages(&top.join(it)))
        && !is_secret(path.file_name().unwrap_or_default(), true);
    is_among_packages
        || LOCK_FILES.iter().chain(&MAPS).any(|name| path.ends_with(name))
        || full.is_dir() && holds_packages(&full)
}

pub fn is_lock_file(path: &Path) -> bool {
    LOCK_FILES.iter().any(|name| path.ends_with(name))
}

/// Whether a step of the path has a name that directories of packages have.
pub fn may_be_vendored(path: &Path) -> bool {
    path.iter().any(|step| DIRECTORIES.iter().any(|name| step == *name))
}

/// Whether nothing in the directory is a person's own work.
pub fn holds_only_packages(directory: &Path) -> bool {
    let entries = || super::entries(directory).into_iter();
    if directory.ends_with("vendor") {
        SIGNS_OF_VENDORING.iter().any(|sign| directory.join(sign).exists())
            || entries().all(|package| package.join(".cargo-checksum.json").is_file())
    } else if directory.join("pyvenv.cfg").is_file() {
        // `python -m venv .` puts an environment among a project's files.
        entries().all(|entry| OF_AN_ENVIRONMENT.iter().any(|name| entry.ends_with(name)))
    } else {
        directory.ends_with("site-packages")
            || holds_packages(directory) && !directory.join("patches").exists()
    }
}

fn holds_packages(path: &Path) -> bool {
    DIRECTORIES.iter().any(|name| path.ends_with(name))
        || path.extension().is_some_and(|it| it == "egg-info")
        || path.ends_with("deps") && path.with_file_name("mix.exs").exists()
        || is_python_environment(path)
}

pub fn is_python_environment(directory: &Path) -> bool {
    directory.join("pyvenv.cfg").is_file() || directory.join("conda-meta").is_dir()
}

pub fn is_manifest(path: &Path) -> bool {
    path.file_name().is_some_and(|name| MANIFESTS.iter().any(|it| name == *it))
}

/// Whether an installer may have written the project's path into this file: a script, an editable
/// install, or its own records at the top of the directory of packages.
pub fn may_name_project(file: &Path, is_at_top: bool) -> bool {
    let is_in = |name: &str| file.parent().is_some_and(|directory| directory.ends_with(name));
    is_at_top
        || ["bin", ".bin", "site-packages"].into_iter().any(is_in)
        || file.ends_with("direct_url.json")
}

/// Whether a file among packages holds secrets. Packages bring keys and certificates of their own,
/// which they need, so below the top only hidden files such as `.env` count.
pub fn is_secret(name: &OsStr, is_at_top: bool) -> bool {
    let name = name.to_string_lossy();
    (is_at_top || name.starts_with('.')) && redact::is_secret_file(&name)
}

/// If this is the record of a Python package that was built from the user's tree and installed as a
/// copy, the entries of `site-packages` that belong to it. No change to the tree reaches that copy.
pub fn frozen_install(record: &Path, is_project: impl Fn(&Path) -> bool) -> Option<Vec<OsString>> {
    if record.extension()? != "dist-info" {
        return None;
    }
    let origin: Value =
        serde_json::from_slice(&fs::read(record.join("direct_url.json")).ok()?).ok()?;
    let directory = origin["url"].as_str()?.strip_prefix("file://")?;
    let directory = percent_encoding::percent_decode_str(directory).decode_utf8().ok()?;
    let is_frozen = origin["dir_info"].is_object() && origin["dir_info"]["editable"] != true;
    if !is_frozen || !is_project(Path::new(&*directory)) {
        return None;
    }
    let files = fs::read_to_string(record.join("RECORD")).ok()?;
    let tops = files.lines().filter_map(|line| line.split(['/', ',']).next());
    Some(tops.map(OsString::from).filter(|top| Some(&**top) != record.file_name()).collect())
}

/// If this directory of `node_modules` is a copy of a package in the user's tree, that package's path
/// from the top. Package managers make such copies of `file:` dependencies and of injected ones.
pub fn source_of_copy(installed: &Path, top: &Path) -> Option<PathBuf> {
    let modules = installed.ancestors().skip(1).take(2).find(|it| it.ends_with("node_modules"))?;
    let name = installed.strip_prefix(modules).ok()?.to_str()?;
    let owner = modules.parent().filter(|_| installed.join("package.json").is_file())?;
    let source = if owner.parent()?.ends_with(".pnpm") {
        // As in `lib@file+packages+lib_react@19`.
        let (_, place) = owner.file_name()?.to_str()?.split_once("file+")?;
        let root = owner.ancestors().nth(3)?;
        let ends = place.match_indices('_').map(|(at, _)| at).chain([place.len()]);
        ends.rev().map(|end| root.join(place[..end].replace('+', "/"))).find(|it| it.is_dir())?
    } else {
        let manifest: Value =
            serde_json::from_slice(&fs::read(owner.join("package.json")).ok()?).ok()?;
        let lists = ["dependencies", "devDependencies", "optionalDependencies"];
        let wanted = lists.iter().find_map(|list| manifest[list][name].as_str())?;
        owner.join(wanted.strip_prefix("file:").or(wanted.starts_with("./").then_some(wanted))?)
    };
    let source = source.canonicalize().ok().filter(|it| it.join("package.json").is_file())?;
    let source = source.strip_prefix(top).ok()?;
    (!source.iter().any(|step| step == "node_modules")).then(|| source.to_owned())
}

/// Whether `source_of_copy` can hold for any entry of the directory. It spares most of them the look.
pub fn may_hold_copies(directory: &Path) -> bool {
    let is_scope =
        directory.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
    let modules = if is_scope { directory.parent().unwrap_or(directory) } else { directory };
    let names_one = || {
        let manifest =
            fs::read_to_string(modules.with_file_name("package.json")).unwrap_or_default();
        manifest.contains("\"file:") || manifest.contains(": \"./")
    };
    modules.ends_with("node_modules")
        && (modules.to_string_lossy().contains("file+") || names_one())
}
