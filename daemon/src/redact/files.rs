//! Secrets in a repository's files, for reviews and patches.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{MARK, text};

/// For the hunks of a diff, which may show the lines of a key without its head.
pub fn diff(hunks: &str) -> String {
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
    const NAMES: &str = ".envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .dev.vars .git-credentials \
        credentials credentials.json secrets.json secrets.toml secrets.yaml secrets.yml id_rsa id_dsa id_ecdsa id_ed25519";
    const EXTENSIONS: &str = "env pem key p8 p12 pfx ppk jks keystore kdbx tfstate";
    let is_in = |list: &str, word: &str| list.split_whitespace().any(|listed| listed == word);
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let is_a_model =
        name.split(['.', '-', '_']).any(|word| is_in("example sample template dist", word));
    let is_secret = is_in(NAMES, &name)
        || [".env.", ".env-", ".env_"].iter().any(|start| name.starts_with(start))
        || name.rsplit_once('.').is_some_and(|(_, extension)| is_in(EXTENSIONS, extension));
    is_secret && !is_a_model
}
