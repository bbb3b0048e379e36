//! Secrets in a repository's files, for reviews and patches.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Match, Regex};

use super::gitleaks::Scanner;
use super::{MARK, mask, text};

/// Files of settings, where a bare word after a telling name is a value, and never code.
const SETTINGS: &str = "cfg cnf conf config ini properties toml yaml yml";

/// Keeps the rules that it has compiled, so one serves a whole patch.
pub struct Masker(Scanner);

impl Masker {
    pub fn new() -> Self {
        Self(Scanner::new())
    }

    /// For the hunks of the file at `path`. Their lines keep their numbers, but for a private key's.
    pub fn diff(&self, path: &str, hunks: &str) -> String {
        let ours = without_keys(hunks);
        let mut secrets = self.0.find(path, &ours);
        // A rule that spans lines says that the file has a secret, and not where.
        secrets.retain(|secret| !ours[secret.clone()].contains(['\n', '[']));
        if path.rsplit_once('.').is_some_and(|(_, it)| is_in(SETTINGS, &it.to_lowercase())) {
            secrets.extend(settings(&ours));
            secrets.extend(kubernetes_data(&ours));
        }
        mask(&ours, secrets).into_owned()
    }
}

/// `db.password = Summer Rain`, and not `password: ${DB_PASSWORD}` or `token: true`.
fn settings(hunks: &str) -> impl Iterator<Item = Range<usize>> {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"[\w.-]*(?:pass(?:word|wd|phrase)|[._-](?:pw|pwd|pass)|secret|(?:api|secret|access)[_-]?key)";
        let value = r#"[A-Za-z0-9][!-~]{3,}"#;
        let pattern = format!(r"(?im-u)^[ +-][ \t-]*{name}[ \t]*[:=][ \t]*({value})[ \t\r]*$");
        Regex::new(&pattern).expect("valid")
    });
    let values = SETTING.captures_iter(hunks).filter_map(|found| found.get(1));
    let is_value = |it: &Match| !is_in("true false null none string", &it.as_str().to_lowercase());
    values.filter(is_value).map(|value| value.range())
}

/// The values below `data` or `stringData` of a Kubernetes Secret.
fn kubernetes_data(hunks: &str) -> Vec<Range<usize>> {
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^[ +-](?:data|stringData):[ \r]*\n(?:[ +-] .*\n?)+").expect("valid")
    });
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^[ +-] +(?:[0-9A-Za-z_.-]+: +)?([^ \r\n{|>][^\r\n]*)").expect("valid")
    });
    let is_secret = |line: &str| line.get(1..).is_some_and(|it| it.trim_end() == "kind: Secret");
    if !hunks.lines().any(is_secret) {
        return Vec::new();
    }
    let values = |block: Match| {
        let found = VALUE.captures_iter(block.as_str()).filter_map(|found| found.get(1));
        Vec::from_iter(found.map(|it| block.start() + it.start()..block.start() + it.end()))
    };
    BLOCK.find_iter(hunks).flat_map(values).collect()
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
    const NAMES: &str = ".envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .dev.vars \
        .git-credentials .dockercfg .s3cfg .boto .my.cnf .vault-token .vault_pass .terraformrc \
        .databrickscfg .secrets credentials credentials.json credentials.toml credentials.xml \
        credentials.csv credentials.tfrc.json secrets.json secrets.toml secrets.yaml secrets.yml \
        secrets.properties secrets.ini auth.json kubeconfig rclone.conf accesstokens.json \
        application_default_credentials.json id_rsa id_dsa id_ecdsa id_ed25519";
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
        || name.ends_with(".tfvars.json")
        || PLACES.iter().any(|place| path.ends_with(place));
    is_secret && !is_a_model
}
