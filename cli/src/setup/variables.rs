//! The shell's variables that Codex needs, and that an editor from the desktop would lack.

use std::{env, fs};

use crate::install::{chosen, user_home};

/// Those that hold no secret, unless it is part of a URL.
#[rustfmt::skip]
const PLAIN: [&str; 19] = [
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy",
    "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR", "CODEX_CA_CERTIFICATE", "NODE_EXTRA_CA_CERTS",
    "OPENAI_BASE_URL", "OPENAI_ORGANIZATION", "OPENAI_PROJECT", "CODEX_OSS_BASE_URL",
    "CODEX_OSS_PORT", "AWS_REGION", "AWS_PROFILE",
];

#[derive(Default)]
pub struct Variables {
    /// Those that can be written into a settings file.
    pub plain: Vec<(&'static str, String)>,
    /// The names of those that can't.
    pub secret: Vec<String>,
}

impl Variables {
    /// Whether `setup` would have written that into a settings file.
    pub fn is_plain(name: &str, value: &str) -> bool {
        PLAIN.contains(&name) && !may_hold_a_secret(name, value)
    }

    pub fn of_this_shell() -> Self {
        let value = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let mut variables = Self::default();
        for (name, value) in PLAIN.into_iter().filter_map(|name| Some((name, value(name)?))) {
            if may_hold_a_secret(name, &value) {
                variables.secret.push(name.to_owned());
            } else {
                variables.plain.push((name, value));
            }
        }
        variables.secret.extend(of_providers().into_iter().filter(|name| value(name).is_some()));
        variables
    }
}

/// A gateway's URL may have a token as its user, in its query, in its host, or as a step of its path.
fn may_hold_a_secret(name: &str, value: &str) -> bool {
    let is_usual = |step| matches!(step, "" | "api" | "openai" | "v1");
    let mut parts = value.split('/').skip(2);
    let has_long_label = parts.next().is_some_and(|host| host.split('.').any(|it| it.len() >= 20));
    value.contains(['@', '?']) || name.ends_with("_URL") && (has_long_label || !parts.all(is_usual))
}

/// The variables from which the providers in Codex's settings take their keys and headers.
fn of_providers() -> Vec<String> {
    let home = chosen("CODEX_HOME").or_else(|| Some(user_home().ok()?.join(".codex")));
    let text = home.and_then(|home| fs::read_to_string(home.join("config.toml")).ok());
    let settings: toml::Table = text.and_then(|text| text.parse().ok()).unwrap_or_default();
    let values = |table: Option<&toml::Value>| -> Vec<toml::Value> {
        table.and_then(|it| it.as_table()).into_iter().flat_map(|it| it.values().cloned()).collect()
    };
    let of_one = |provider: toml::Value| {
        values(provider.get("env_http_headers")).into_iter().chain(provider.get("env_key").cloned())
    };
    let names = values(settings.get("model_providers")).into_iter().flat_map(of_one);
    names.filter_map(|name| name.as_str().map(str::to_owned)).collect()
}
