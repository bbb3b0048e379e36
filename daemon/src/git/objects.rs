//! Reading a repository's blobs, and the attributes that a commit gives to paths.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use codexd_proto::ids::Oid;

use super::Repository;
use crate::error::{Context, Result};

impl Repository {
    /// A file as it is in a commit, or else in the index.
    pub async fn file(&self, commit: Option<&Oid>, path: &str) -> Option<Vec<u8>> {
        let place = commit.map_or(":0", |commit| &commit.0);
        self.git.command("cat-file blob").arg(format!("{place}:{path}")).run().await.ok()
    }

    /// Those of the blobs that the repository has.
    pub async fn blobs(&self, oids: &[&Oid]) -> Result<HashMap<Oid, Vec<u8>>> {
        let mut blobs = HashMap::new();
        if oids.is_empty() {
            return Ok(blobs);
        }
        let asked: String = oids.iter().map(|oid| format!("{oid}\n")).collect();
        let output = self.git.command("cat-file --batch").input(asked.into()).run().await?;
        let mut rest = &output[..];
        while let Some((line, after)) = rest.split_once_str("\n") {
            rest = after;
            if let Some((oid, size)) = line.split_once_str(" blob ")
                && let Some(size) = size.to_str().ok().and_then(|size| size.parse::<usize>().ok())
                && let Some((content, after)) = after.split_at_checked(size)
            {
                blobs.extend(Oid::parse(oid).map(|oid| (oid, content.to_vec())));
                rest = after;
            }
        }
        Ok(blobs)
    }

    /// The blob that a commit has at each of the paths that it has.
    pub async fn blobs_at(&self, commit: &Oid, paths: &[PathBuf]) -> Result<HashMap<String, Oid>> {
        let entries = self.entries(commit, paths).await?;
        let blob = |entry: &[u8]| {
            let (about, path) = entry.split_once_str("\t")?;
            Some((path.to_str_lossy().into_owned(), Oid::parse(about.rsplit_once_str(" ")?.1)?))
        };
        Ok(super::command::records(&entries).filter_map(blob).collect())
    }

    /// Which of the `attributes` are set for each path, by the commit and the person's own files.
    /// The working tree has no say. `scratch` is for temporary files.
    pub async fn attributes(
        &self,
        commit: Option<&Oid>,
        attributes: &[&str],
        paths: &[&String],
        scratch: &Path,
    ) -> Result<HashMap<String, Vec<String>>> {
        let mut set = HashMap::<_, Vec<_>>::new();
        if paths.is_empty() {
            return Ok(set);
        }
        let directories = paths.iter().flat_map(|path| Path::new(path).ancestors().skip(1));
        let files = BTreeSet::from_iter(directories.map(|it| it.join(".gitattributes")));
        let entries = match commit {
            Some(commit) => self.entries(commit, &Vec::from_iter(files)).await?,
            None => Vec::new(),
        };
        let directory = tempfile::tempdir_in(scratch).context(scratch.display())?;
        let git = self.git.clone().variable("GIT_INDEX_FILE", directory.path().join("index"));
        let git = git.setting("core.sparseCheckout", "false");
        if !entries.is_empty() {
            git.command("update-index -z --index-info").input(entries).run().await?;
        }
        let check = git.command("check-attr -z --cached --stdin").args(attributes);
        let found = check.records(paths).run().await?;
        for [path, name, value] in Vec::from_iter(found.split_str("\0")).as_chunks().0 {
            if matches!(*value, b"set" | b"true") {
                let [path, name] = [path, name].map(|it| it.to_str_lossy().into_owned());
                set.entry(path).or_default().push(name);
            }
        }
        Ok(set)
    }

    /// What `git ls-tree -z` says of the paths.
    async fn entries(&self, commit: &Oid, paths: &[PathBuf]) -> Result<Vec<u8>> {
        let mut entries = Vec::new();
        for paths in paths.chunks(1000) {
            let list = self.git.command("ls-tree -z").arg(commit).arg("--").args(paths);
            entries.extend(list.run().await?);
        }
        Ok(entries)
    }
}
