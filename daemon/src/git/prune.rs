//! Deleting the objects of a shadow that nothing needs.
//!
//! `git prune` would walk the whole history behind a copy's commit, and it spares packs.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use codexd_proto::ids::Oid;

use super::{Shadow, files};
use crate::disk;
use crate::error::{Context, Result};

impl Shadow {
    /// Deletes all objects but those that `trees`, the latest snapshot and the slots in use need.
    /// Call this only while nobody else uses the shadow.
    pub async fn prune(&self, trees: Vec<Oid>) -> Result<()> {
        let list = "rev-list --objects --no-object-names --indexed-objects --missing=allow-any \
                    --ignore-missing --stdin";
        let trees: String = trees.iter().map(|tree| format!("{tree}\n")).collect();
        let listed = self.git.command(list).input(trees.into()).run().await?;
        let mut needed: HashSet<_> =
            listed.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect();
        needed.extend(self.heads_of_slots());
        let objects = self.directory.join("objects");
        // Git packs only a file too large to hold in memory.
        for file in disk::entries(&objects.join("pack")) {
            if !self.is_pack_needed(&file.with_extension("idx"), &needed).await? {
                disk::remove(&file).context(file.display())?;
            }
        }
        let delete = move || {
            for directory in disk::entries(&objects).iter().filter(|it| name(it).len() == 2) {
                let oid = |file: &Path| Oid(name(directory) + &name(file));
                let mut all = disk::entries(directory).into_iter();
                all.try_for_each(|it| {
                    if needed.contains(&oid(&it)) { Ok(()) } else { disk::remove(&it) }
                })?;
                let _ = fs::remove_dir(directory);
            }
            Ok(())
        };
        files::blocking("deleting old snapshots", delete).await
    }

    async fn is_pack_needed(&self, index: &Path, needed: &HashSet<Oid>) -> Result<bool> {
        let Ok(index) = fs::read(index) else { return Ok(false) };
        let listed = self.git.command("show-index").input(index).run().await?;
        let mut words = listed.split(u8::is_ascii_whitespace);
        Ok(words.any(|word| Oid::parse(word).is_some_and(|oid| needed.contains(&oid))))
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
