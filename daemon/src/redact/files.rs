//! Secrets in a repository's files, for reviews and patches.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::gitleaks::Scanner;
use super::{MARK, forms, mask, text};

/// A masker keeps the rules that it has compiled, so use one masker for a whole patch.
pub struct Masker(Scanner);

impl Masker {
    pub fn new() -> Self {
        Self(Scanner::new())
    }

    /// Masks the secrets in the hunks of the file at `path`. Lines keep their numbers, except where
    /// a private key is masked.
    pub fn diff(&self, path: &str, hunks: &str) -> String {
        let ours = without_keys(hunks);
        let mut secrets = self.0.find(path, &ours);
        // A rule that spans lines says that the file has a secret, and not where.
        secrets.retain(|secret| !ours[secret.clone()].contains(['\n', '[']));
        secrets.extend(forms::find(path, &ours));
        mask(&ours, secrets).into_owned()
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// Hunks may show the lines of a key without its head.
fn without_keys(hunks: &str) -> String {
    static KEY_LINE: LazyLock<Regex> = LazyLock::new(|| {
        let start = r#"(?m)(?<start>(?:^[ +-]|@@ )[ \t+]*["']?)"#;
        let line = r#"(?<full>[A-Za-z0-9+/]{60,76}=*)(?<end>(?:\\n)?["',+; \r]*$)"#;
        let last = r#"[A-Za-z0-9+/]+=*(?<tail>[^\n]{0,8}\n[^\n]{0,40}-----END [A-Z0-9 ]{0,30}PRIVATE KEY)"#;
        Regex::new(&format!("{start}(?:{line}|{last})")).expect("valid")
    });
    let mask = |found: &Captures| {
        let is_mixed = |line: &str| {
            [u8::is_ascii_uppercase, u8::is_ascii_lowercase]
                .iter()
                .all(|class| line.as_bytes().iter().any(class))
        };
        match found.name("end").or(found.name("tail")) {
            Some(end) if found.name("full").is_none_or(|full| is_mixed(full.as_str())) => {
                format!("{}{MARK}{}", &found["start"], end.as_str())
            }
            _ => found[0].to_owned(),
        }
    };
    text(&KEY_LINE.replace_all(hunks, mask)).into_owned()
}

/// Whether a file's name says that it holds secrets.
pub fn is_secret_file(path: &str) -> bool {
    const NAMES: &str = ".envrc .netrc _netrc .npmrc .pypirc .pgpass pgpass.conf .htpasswd \
        .dev.vars .git-credentials .dockercfg .s3cfg .boto .my.cnf .vault-token .vault_pass \
        .terraformrc .databrickscfg .secrets credentials credentials.json credentials.toml \
        credentials.xml credentials.csv credentials.tfrc.json secrets.json secrets.toml \
        secrets.yaml secrets.yml secrets.properties secrets.ini auth.json kubeconfig rclone.conf \
        accesstokens.json application_default_credentials.json id_rsa id_dsa id_ecdsa id_ed25519";
    const EXTENSIONS: &str = "env pem key p8 p12 pfx ppk jks keystore kdbx keytab ovpn kubeconfig \
        tfstate tfvars publishsettings";
    const PLACES: [&str; 3] = [".kube/config", ".docker/config.json", "gh/hosts.yml"];
    /// What follows the name of a copy.
    const COPIES: &str = "bak backup old orig save local swp";
    let path = path.to_ascii_lowercase();
    let mut name = path.rsplit('/').next().unwrap_or(&path).trim_end_matches('~');
    let is_a_model =
        name.split(['.', '-', '_']).any(|word| is_in("example sample template dist", word));
    while let Some((stem, _)) = name.rsplit_once('.').filter(|(_, end)| is_in(COPIES, end)) {
        name = stem;
    }
    let is_secret = is_in(NAMES, name)
        || [".env.", ".env-", ".env_"].iter().any(|start| name.starts_with(start))
        || name.rsplit_once('.').is_some_and(|(_, extension)| is_in(EXTENSIONS, extension))
        || [".tfvars.json", "accesskeys.csv", "credentials.csv"]
            .iter()
            .any(|it| name.ends_with(it))
        || PLACES.iter().any(|place| path.ends_with(place));
    is_secret && !is_a_model
}
