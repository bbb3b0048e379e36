//! From edits to the steps that make them.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use codexd_proto::ids;

use super::{Action, Edit, Replacement, Step, directories_above};
use crate::disk::obstacle;

impl Replacement {
    /// Plans the steps, and changes nothing on disk. New directories get the `umask`.
    pub fn plan(top: &Path, edits: &[Edit], umask: u32) -> Self {
        let directory = |path: &Path| {
            let found = fs::symlink_metadata(top.join(path)).ok();
            found.filter(|found| found.is_dir() && obstacle(top, path).is_none())
        };
        let (writes, deletions): (Vec<_>, Vec<_>) = edits.iter().partition(|it| it.new.is_some());
        let in_the_way: Vec<_> =
            writes.iter().map(|edit| &*edit.path).filter(|it| directory(it).is_some()).collect();
        let mut missing = BTreeMap::new();
        for Edit { path, new, .. } in &writes {
            // A directory that is renamed keeps its mode, like a file.
            let renamed_from = new.iter().filter_map(|new| new.renamed_from.as_deref());
            let mut models =
                renamed_from.flat_map(directories_above).filter(|it| !path.starts_with(it));
            for above in directories_above(path).take_while(|above| directory(above).is_none()) {
                let model = models.next().and_then(directory).map(|model| model.mode() & 0o777);
                let mode = missing.entry(above).or_insert(None);
                *mode = mode.or(model);
            }
        }

        let going: HashSet<_> = in_the_way.iter().copied().collect();
        let stays = |above: &&Path| {
            directory(above).is_some() && !above.ancestors().any(|it| going.contains(it))
        };
        let step = |path: &Path, action| {
            let beside = directories_above(path).find(stays).unwrap_or(Path::new(""));
            Step { path: path.into(), beside: beside.into(), action }
        };
        let delete = |edit: &&Edit| Some(step(&edit.path, Action::Delete { old: edit.old? }));
        let make = |(path, mode): (&Path, Option<u32>)| {
            step(path, Action::MakeDirectory { mode: mode.unwrap_or(0o777 & !umask) | 0o700 })
        };
        // A renamed file keeps its old name until it has its new one, unless the old name is in the
        // way. Where letter case does not count, a new name can already lead to an old file.
        let has_aliases = writes.iter().any(|it| it.old.is_none() && top.join(&it.path).is_file());
        let (first, last): (Vec<_>, Vec<_>) =
            deletions.into_iter().partition(|Edit { path, .. }| {
                has_aliases
                    || missing.contains_key(&**path)
                    || directories_above(path).any(|above| going.contains(above))
            });
        let mut steps: Vec<_> = first.iter().filter_map(delete).collect();
        steps.extend(in_the_way.iter().map(|path| step(path, Action::RemoveDirectory)));
        steps.extend(missing.into_iter().map(make));
        steps.extend(writes.iter().map(|edit| step(&edit.path, Action::Write { old: edit.old })));
        steps.extend(last.iter().filter_map(delete));
        Self { top: top.to_owned(), id: ids::random()[..12].to_owned(), steps }
    }
}
