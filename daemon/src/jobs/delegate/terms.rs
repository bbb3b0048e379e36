//! A delegate's check: what it is, and how its outcome is reported.

use std::path::{Path, PathBuf};

use codexd_proto::replies::{CheckReport, CheckStatus};
use serde::{Deserialize, Serialize};

use crate::checks::Ran;
use crate::text;

/// How much of a check's output a result has. Codex gets all that was kept.
const FAILURE_BYTES: usize = 4000;
const SUCCESS_BYTES: usize = 600;
const MAX_CHANGED_TESTS: usize = 50;

/// For each runner, the files that say what it runs.
const RUNNERS: [(&str, &str); 6] = [
    ("npm npx pnpm yarn bun", "package.json"),
    ("make", "Makefile makefile GNUmakefile"),
    ("just", "justfile Justfile"),
    ("pytest tox nox", "pytest.ini tox.ini noxfile.py setup.cfg pyproject.toml"),
    ("cargo", "Cargo.toml"),
    ("rake", "Rakefile"),
];

/// What a delegate's patch must pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub command: String,
    /// Turns in all.
    pub max_rounds: usize,
}

impl Terms {
    pub fn report(&self, ran: Ran, rounds: usize) -> CheckReport {
        let mut output = ran.output;
        if ran.exit_code.is_none() || ran.status == CheckStatus::NotRun {
            output = format!("{}\n{}", output.trim_end(), ran.summary).trim_start().to_owned();
        }
        CheckReport {
            command: self.command.clone(),
            status: ran.status,
            exit_code: ran.exit_code,
            output,
            rounds,
            passed_before: None,
            changed_tests: Vec::new(),
            attempts: Vec::new(),
        }
    }
}

/// Makes a report fit for a result. `changed` are the patch's files, and `cwd` is where the check
/// ran, both from the top of the tree.
pub fn finish(mut report: CheckReport, changed: &[String], cwd: &Path) -> CheckReport {
    let bytes = if report.status == CheckStatus::Passed { SUCCESS_BYTES } else { FAILURE_BYTES };
    report.output = text::tail(&report.output, bytes).to_owned();
    let scripts = scripts_of(&report.command, cwd);
    let bears_on_check =
        |path: &&String| is_test(path) || scripts.iter().any(|it| it == Path::new(path));
    let mut tests: Vec<_> = changed.iter().filter(bears_on_check).cloned().collect();
    if tests.len() > MAX_CHANGED_TESTS {
        let more = tests.drain(MAX_CHANGED_TESTS..).count();
        tests.push(format!("and {more} more"));
    }
    CheckReport { changed_tests: tests, ..report }
}

/// The files that a command names, and those of the runners that it names.
fn scripts_of(command: &str, cwd: &Path) -> Vec<PathBuf> {
    let is_separator = |c: char| c.is_whitespace() || ";&|()<>=\"'".contains(c);
    let quoted = shlex::split(command).unwrap_or_default();
    let words = command.split(is_separator).chain(quoted.iter().map(String::as_str));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is_named = |names: &str| {
        names.split(' ').any(|name| words.iter().any(|it| Path::new(it).ends_with(name)))
    };
    let of_runners =
        RUNNERS.iter().filter(|(names, _)| is_named(names)).flat_map(|(_, files)| files.split(' '));
    let files: Vec<_> = words.iter().copied().chain(of_runners).collect();
    // The command may have changed to any directory that it names.
    let directories = words.iter().map(|word| cwd.join(word)).chain([cwd.to_owned()]);
    let paths = directories.flat_map(|directory| files.iter().map(move |it| directory.join(it)));
    paths.map(|path| crate::disk::redirect::normalized(&path)).collect()
}

fn is_test(path: &str) -> bool {
    const DIRECTORIES: [&str; 11] = [
        "test",
        "tests",
        "testing",
        "__tests__",
        "spec",
        "specs",
        "e2e",
        "testdata",
        "fixtures",
        "__mocks__",
        "__snapshots__",
    ];
    const WORDS: [&str; 8] =
        ["test", "tests", "spec", "conftest", "snap", "jest", "vitest", "mocharc"];
    let (directories, name) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = name.split('.').next().unwrap_or_default();
    directories.split('/').any(|it| DIRECTORIES.contains(&&*it.to_lowercase()))
        || name.split(['.', '_', '-']).any(|word| WORDS.contains(&&*word.to_lowercase()))
        || ["Test", "Tests", "Spec"].iter().any(|ending| stem.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_and_the_checks_own_files_are_told_from_the_rest() {
        let terms =
            Terms { command: "cd web && npm test; sh '../ci/run all.sh'".into(), max_rounds: 1 };
        let tests = [
            "app/web/package.json",
            "ci/run all.sh",
            "a/tests/x.rs",
            "test_a.py",
            "a_test.go",
            "a.spec.ts",
            "src/ParserTest.java",
            "conftest.py",
        ];
        let others =
            ["src/contest.py", "latest.md", "package.json", "app/web/index.js", "Makefile"];
        let changed = Vec::from_iter(tests.iter().chain(&others).map(|it| it.to_string()));
        let report = finish(terms.report(Ran::not_run("no"), 1), &changed, "app".as_ref());
        assert_eq!(report.changed_tests, tests);
    }
}
