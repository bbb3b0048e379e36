//! Running the user's git filters, which are programs of theirs, inside Codex's sandbox.

use crate::codex::Program;
use crate::environment::Environment;
use crate::git::filters::Sandboxed;
use crate::git::{Git, Repository};
use crate::services::Services;

impl Services {
    /// Returns `None` if there is no Codex.
    pub fn sandboxed_git(
        &self,
        environment: &Environment,
        repository: &Repository,
    ) -> Option<Sandboxed> {
        let top = &repository.top;
        let program = Program::locate(&self.settings, environment, top).ok()?;
        let scratch = tempfile::tempdir_in(self.home.scratch()).ok()?;
        let home = self.pool.spare_codex_home().ok()?;
        let git = Git::new(environment, top).ok()?.variable("CODEX_HOME", home);
        Some(Sandboxed::new(repository, git, program.sandbox(top, scratch.path())?, scratch))
    }
}
