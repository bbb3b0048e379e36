//! Telling a person's own commits from those that came from elsewhere.

use std::collections::HashSet;

use bstr::ByteSlice;
use codexd_proto::ids::Oid;
use jiff::Timestamp;

use super::Repository;
use crate::error::Result;

/// Where a branch's own work begins.
pub struct ForkPoint {
    pub commit: Oid,
    /// The branch that it has left there, such as `origin/main`.
    pub from: String,
    /// A copy with more authority, which lacks some of the commits up to here.
    pub ahead_of: Option<String>,
}

/// A branch as this repository has it, or as one of its remotes does.
#[derive(Clone)]
pub struct BranchCopy {
    name: String,
    tip: Oid,
    authority: Authority,
}

/// How far a copy speaks for the project.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Authority {
    Local,
    OtherRemote,
    Origin,
    /// The local branch follows it.
    Followed,
    /// By custom, the remote of which `origin` is a fork.
    Upstream,
}

/// The commits on top of `HEAD` that the person has made here.
pub struct OwnCommits {
    /// The commit below them.
    pub start: Option<Oid>,
    /// Further ones lie below somebody else's commit, and so are not above `start`.
    pub has_more_below: bool,
}

struct Commit {
    parents: Vec<Oid>,
    is_own: bool,
}

impl Repository {
    /// The copies of the branch that `base` names, or of the default branch. The one with most
    /// authority comes first. A revision that is no branch is its own only copy.
    pub async fn copies_of(&self, base: Option<&str>) -> Result<Vec<BranchCopy>> {
        let Some(base) = base else { return self.copies_of_default_branch().await };
        let tip = self.commit(base).await?;
        let name =
            self.git.command("rev-parse --verify --quiet --symbolic-full-name --end-of-options");
        let full = name.arg(base).attempt().await?.unwrap_or_default();
        let full = full.trim_ascii().to_str_lossy();
        if let Some(remote) = full.strip_prefix("refs/remotes/")
            && let Some((_, branch)) = remote.split_once('/')
        {
            // Whoever names a remote's branch wants to see what only the local one has.
            let mut copies = self.copies_named(branch).await?;
            if let Some(named) = copies.iter().position(|copy| copy.name == remote) {
                copies.truncate(named + 1);
                return Ok(copies);
            }
        }
        match (tip, full.strip_prefix("refs/heads/")) {
            (Some(_), Some(branch)) if base != "HEAD" => self.copies_named(branch).await,
            (Some(tip), _) => {
                Ok(vec![BranchCopy { name: base.to_owned(), tip, authority: Authority::Local }])
            }
            // A clone that was made for one branch may have the base only as a remote's.
            (None, _) if base.contains(['*', '?', '[']) => Ok(Vec::new()),
            (None, _) => self.copies_named(base).await,
        }
    }

    /// The latest commit at which `head` has left any of the copies.
    pub async fn fork_point(&self, copies: &[BranchCopy], head: &Oid) -> Result<Option<ForkPoint>> {
        let is_on_it =
            |copy: &BranchCopy| self.branch_mark().strip_prefix("refs/heads/") == Some(&copy.name);
        // On the base itself, the other copies hold the very work that is under review.
        let copies = if copies.iter().any(is_on_it) { &copies[..1] } else { copies };
        let mut latest: Option<ForkPoint> = None;
        for copy in copies {
            let Some(commit) = self.fork_from(&copy.tip, head).await? else { continue };
            let is_later = match &latest {
                None => true,
                Some(so_far) => {
                    ![&so_far.commit, head].contains(&&commit)
                        && self.merge_base(&so_far.commit, &commit).await?.as_ref()
                            == Some(&so_far.commit)
                }
            };
            if is_later {
                let ahead_of = latest.map(|so_far| so_far.ahead_of.unwrap_or(so_far.from));
                latest = Some(ForkPoint { commit, from: copy.name.clone(), ahead_of });
            }
        }
        Ok(latest)
    }

    /// Those that are not part of the commit `beyond`, and were made after `after`. A commit counts
    /// as somebody else's if another person has committed it and a remote has it.
    pub async fn own_commits(
        &self,
        beyond: Option<&Oid>,
        after: Option<Timestamp>,
    ) -> Result<OwnCommits> {
        let mut own = OwnCommits { start: self.head.clone(), has_more_below: false };
        let Some(head) = self.head.as_ref().filter(|head| beyond != Some(head)) else {
            return Ok(own);
        };
        let commits = self.main_line(head, beyond, after).await?;
        for (index, commit) in commits.iter().enumerate() {
            let has_more_below = commits[index + 1..].iter().any(|it| it.is_own);
            match &commit.parents[..] {
                _ if !commit.is_own => return Ok(OwnCommits { has_more_below, ..own }),
                // As after a pull. The person's work is all that the merged side lacks.
                [first, merged, ..] if self.has_published(merged, first).await? => {
                    own.start = has_more_below.then(|| merged.clone()).or(own.start);
                    break;
                }
                parents => own.start = parents.first().cloned(),
            }
        }
        Ok(own)
    }

    /// From `head` back along first parents.
    async fn main_line(
        &self,
        head: &Oid,
        beyond: Option<&Oid>,
        after: Option<Timestamp>,
    ) -> Result<Vec<Commit>> {
        let list = |words| {
            let list = self.git.command(words).args([
                "--first-parent",
                "--ignore-missing",
                "--max-count=1000",
            ]);
            let list = list.args(after.map(|after| format!("--max-age={}", after.as_second() + 1)));
            list.arg(head).args(beyond.map(|beyond| format!("^{beyond}")))
        };
        let (commits, unpublished, identity) = tokio::try_join!(
            list("rev-list --no-commit-header --format=%H%x00%ce%x00%P").run(),
            list("rev-list").args(["--not", "--remotes"]).run(),
            self.git.command("var GIT_COMMITTER_IDENT").attempt(),
        )?;
        let unpublished = HashSet::<_>::from_iter(unpublished.lines());
        let identity = identity.unwrap_or_default();
        let commit = |line: &[u8]| {
            let [id, email, parents] = Vec::from_iter(line.split_str("\0"))[..] else {
                return None;
            };
            Some(Commit {
                parents: parents.split_str(" ").filter_map(Oid::parse).collect(),
                is_own: unpublished.contains(id)
                    || identity.contains_str([b"<", email, b">"].concat()),
            })
        };
        Ok(commits.lines().filter_map(commit).collect())
    }

    /// Whether a remote has any of the commits that `tip` adds to `base`.
    async fn has_published(&self, tip: &Oid, base: &Oid) -> Result<bool> {
        let count = || self.git.command("rev-list --count").arg(tip).arg(format!("^{base}"));
        let (all, unpublished) =
            tokio::try_join!(count().run(), count().args(["--not", "--remotes"]).run())?;
        Ok(all != unpublished)
    }

    /// The merge base. If `tip` has merged `head` already, as it was just before that merge.
    async fn fork_from(&self, tip: &Oid, head: &Oid) -> Result<Option<Oid>> {
        let base = self.merge_base(tip, head).await?;
        if base.as_ref() != Some(head) || tip == head {
            return Ok(base);
        }
        let list = |words| self.git.command(words).arg(tip).arg(format!("^{head}")).run();
        let (main_line, descendants) = tokio::try_join!(
            list("rev-list --first-parent --parents"),
            list("rev-list --ancestry-path")
        )?;
        let descendants = HashSet::<_>::from_iter(descendants.lines());
        let before_merge = main_line.lines().rev().find_map(|line| {
            let mut commits = line.fields_with(|it| it == ' ');
            descendants.contains(commits.next()?).then(|| Oid::parse(commits.next()?))?
        });
        match before_merge {
            Some(before) => self.merge_base(&before, head).await,
            None => Ok(base),
        }
    }

    async fn copies_of_default_branch(&self) -> Result<Vec<BranchCopy>> {
        let heads = "for-each-ref --sort=-refname --format=%(symref:lstrip=3) \
                     refs/remotes/upstream/HEAD refs/remotes/origin/HEAD";
        let heads = self.git.command(heads).run().await?;
        let heads = heads.to_str_lossy();
        let own = self.setting("init.defaultbranch").and_then(|name| name.to_str());
        for name in heads.lines().filter(|it| !it.is_empty()).chain(own).chain(["main", "master"]) {
            let copies = self.copies_named(name).await?;
            if !copies.is_empty() {
                return Ok(copies);
            }
        }
        Ok(Vec::new())
    }

    async fn copies_named(&self, branch: &str) -> Result<Vec<BranchCopy>> {
        let list = self.git.command("for-each-ref --format=%(objectname)%00%(refname)");
        let text = |key: &str| self.setting(&format!("branch.{branch}.{key}"))?.to_str();
        let merged = text("merge").and_then(|it| it.strip_prefix("refs/heads/"));
        let followed = text("remote").zip(merged).map(|(remote, name)| format!("{remote}/{name}"));
        let list = list.args([format!("refs/heads/{branch}"), format!("refs/remotes/*/{branch}")]);
        let listed =
            list.args(followed.iter().map(|it| format!("refs/remotes/{it}"))).run().await?;
        let copy = |line: &str| {
            let (tip, full) = line.split_once('\0')?;
            let (kind, name) = full.strip_prefix("refs/")?.split_once('/')?;
            let authority = match name.split_once('/') {
                // The pattern matches the branches below that name too.
                _ if kind == "heads" => (name == branch).then_some(Authority::Local)?,
                Some(("upstream", _)) => Authority::Upstream,
                _ if followed.as_deref() == Some(name) => Authority::Followed,
                Some(("origin", _)) => Authority::Origin,
                _ => Authority::OtherRemote,
            };
            Some(BranchCopy { name: name.to_owned(), tip: Oid::parse(tip.as_bytes())?, authority })
        };
        let mut copies = Vec::from_iter(listed.to_str_lossy().lines().filter_map(copy));
        // Beside the project's own remotes, another is for deployments, or is a colleague's.
        if copies.iter().any(|copy| copy.authority > Authority::OtherRemote) {
            copies.retain(|copy| copy.authority != Authority::OtherRemote);
        }
        copies.sort_by_key(|copy| std::cmp::Reverse(copy.authority));
        Ok(copies)
    }
}
