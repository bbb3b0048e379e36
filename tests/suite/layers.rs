//! The daemon's source keeps to the layers in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

/// The code of each file of the daemon by its module's path, without comments and tests.
fn modules() -> BTreeMap<Vec<String>, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("daemon/src");
    let mut modules = BTreeMap::new();
    for file in WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path()) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let Some(name) = name.strip_suffix(".rs").filter(|it| *it != "lib") else { continue };
        let text = fs::read_to_string(&file).unwrap();
        let text = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let path = name.trim_end_matches("/mod").split('/').map(str::to_owned).collect();
        if !name.ends_with("/tests") {
            modules.insert(path, code.collect::<Vec<_>>().join("\n"));
        }
    }
    modules
}

/// Each path within the daemon that a module names, from the crate's root.
fn paths_in(module: &[String], code: &str) -> Vec<Vec<String>> {
    let starts = [("crate::", &[][..]), ("super::", &module[..module.len() - 1])];
    let mut paths = Vec::new();
    for (start, base) in starts {
        for rest in code.split(start).skip(1) {
            let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
            let (head, tail) = rest.split_at(rest.find(|c| !is_in_path(c)).unwrap_or(rest.len()));
            let list = tail.strip_prefix('{').and_then(|list| list.split('}').next());
            for last in list.unwrap_or("").split(',').map(str::trim) {
                let path = format!("{head}{last}");
                let steps = path.split("::").map(str::to_owned);
                paths.push(base.iter().cloned().chain(steps).collect());
            }
        }
    }
    paths
}

/// The row of each module in the page's table of layers, from the top.
fn documented_layers() -> BTreeMap<String, usize> {
    let page = include_str!("../../docs/architecture.md");
    let section = page.split("\n## Layers\n").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.split("` |").next());
    let names = |(row, cell): (usize, &'static str)| {
        cell.split("`, `").map(move |name| (name.to_owned(), row))
    };
    rows.enumerate().flat_map(names).collect()
}

#[test]
fn a_module_uses_only_the_layers_below_its_own() {
    let layers = documented_layers();
    let modules = modules();
    let present: BTreeSet<_> = modules.keys().map(|path| &path[0]).collect();
    assert_eq!(present, layers.keys().collect(), "the table of layers lists every module");
    let mut upward = BTreeSet::new();
    for (module, code) in &modules {
        for used in paths_in(module, code).into_iter().filter(|used| used[0] != module[0]) {
            if layers.get(&used[0]).is_none_or(|layer| *layer <= layers[&module[0]]) {
                upward.insert(format!("{} uses {}", module.join("::"), used.join("::")));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_files_around_codex_import_each_other_in_no_circle() {
    let modules = modules();
    for directory in ["codex", "supervisor", "pool", "policy", "driver"] {
        let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
        for (module, code) in modules.iter().filter(|(it, _)| it.len() > 1 && it[0] == directory) {
            let siblings = paths_in(module, code).into_iter().filter(|it| it[0] == directory);
            let siblings = siblings.filter_map(|path| path.into_iter().nth(1));
            uses.entry(module[1].clone())
                .or_default()
                .extend(siblings.filter(|it| *it != module[1]));
        }
        // Without a circle, some file always uses none of those that are left.
        while let Some(leaf) =
            uses.keys().find(|file| !uses[*file].iter().any(|it| uses.contains_key(it))).cloned()
        {
            uses.remove(&leaf);
        }
        assert!(uses.is_empty(), "in {directory}: {uses:#?}");
    }
}

#[track_caller]
fn assert_never_says(directory: &str, words: &[&str]) {
    for (module, code) in modules().iter().filter(|(module, _)| module[0] == directory) {
        for word in words {
            assert!(!code.contains(word), "{} has `{word}`", module.join("::"));
        }
    }
}

#[test]
fn policy_reads_nothing_and_waits_for_nothing() {
    let on_disk = ["fs::", "RealPath::resolve", "RealPath::directory", ".canonicalize("];
    let others = ["async ", "tokio", "store::", ".store", "time::", "env::"];
    assert_never_says("policy", &[&on_disk[..], &others].concat());
}

#[test]
fn operations_use_neither_the_store_nor_a_lock() {
    let words =
        ["store::", ".store", ".transact(", ".lock(", ".acquire(", ".acquire_soon(", "Mutex"];
    assert_never_says("operations", &words);
}

#[test]
fn the_store_knows_no_record_of_the_daemons() {
    assert_never_says("store", &["codexd_proto::ids", "Job", "Lease", "Turn", "Subject"]);
}

#[test]
fn the_page_lists_every_stored_table() {
    let page = include_str!("../../docs/architecture.md");
    for code in modules().values() {
        for name in code.split("Table::new(\"").skip(1).filter_map(|rest| rest.split('"').next()) {
            assert!(page.contains(&format!("`{name}`")), "the table {name} is not on the page");
        }
    }
}
