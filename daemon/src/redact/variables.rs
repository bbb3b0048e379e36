//! Which variables of an environment hold secrets.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::gitleaks::Scanner;
use super::text;

/// Prefixes of variables whose names look secret, but which programs need.
const HARMLESS: [&str; 2] = ["GIT_CONFIG_KEY_", "GPG_KEY"];

/// The names of the variables that hold secrets. A secret is recognized by the variable's name or
/// by its value.
pub fn secret_variables<'a>(all: impl Iterator<Item = (&'a OsStr, &'a OsStr)>) -> Vec<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let words = "PASS|PW|PAT|AUTH|AUTHORIZATION|DSN|JWT|SALT|SAS|CREDS";
        let ends = "KEYS?|TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|_PWD|CREDENTIALS?|COOKIE|\
            WEBHOOK|CONNECTION_?STRING|(?:BW|OP)_SESSION|_HEADERS";
        Regex::new(&format!("(?i-u)(?:(?:^|_)(?:{words})|{ends})(?:_|[0-9]*$)")).expect("valid")
    });
    let scanner = Scanner::new();
    let is_secret = |(name, value): &(String, String)| {
        // A path, as in `KEY_FILE` or `SSH_AUTH_SOCK`, only says where a secret is.
        let is_path = value.starts_with('/') && Path::new(value).exists();
        let is_harmless = is_path || HARMLESS.iter().any(|start| name.starts_with(start));
        let is_a_list_of_paths = name.ends_with("PATH");
        !is_harmless
            && !is_a_list_of_paths
            && (NAME.is_match(name) || text(value) != *value || !scanner.find("", value).is_empty())
    };
    let all = all.map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    all.filter(is_secret).map(|(name, _)| name).collect()
}
