//! The rules of the gitleaks secret scanner, for files and variables.
//!
//! `gitleaks.toml` is that project's default configuration, unchanged, under the `LICENSE` beside
//! it. To update it, copy `config/gitleaks.toml` from github.com/gitleaks/gitleaks. Compiled all at
//! once its patterns take tens of megabytes, so each is compiled only when its keyword turns up.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::bytes::{Captures, Regex, RegexBuilder};
use serde::Deserialize;

pub struct Scanner {
    rules: Vec<Rule>,
    allowlist: Allowlist,
    keywords: AhoCorasick,
    /// The index of each keyword's rule.
    owners: Vec<usize>,
}

#[derive(Deserialize)]
struct Config {
    rules: Vec<Rule>,
    allowlist: Allowlist,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    regex: Option<Pattern>,
    path: Option<Pattern>,
    #[serde(default)]
    keywords: Vec<String>,
    #[serde(default)]
    entropy: f64,
    secret_group: Option<usize>,
    #[serde(default)]
    allowlists: Vec<Allowlist>,
}

/// An allowlist's paths are not read: a secret is masked in any file.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allowlist {
    regexes: Vec<Pattern>,
    regex_target: Option<String>,
    stopwords: Vec<String>,
    condition: Option<String>,
}

#[derive(Deserialize)]
#[serde(from = "String")]
struct Pattern(String, OnceCell<Option<Regex>>);

impl Scanner {
    pub fn new() -> Self {
        let Config { rules, allowlist } =
            toml::from_str(include_str!("gitleaks.toml")).expect("a test reads it");
        let (owners, keywords): (Vec<_>, Vec<_>) = (rules.iter().enumerate())
            .flat_map(|(index, rule)| rule.keywords.iter().map(move |keyword| (index, keyword)))
            .unzip();
        let keywords = AhoCorasick::builder().ascii_case_insensitive(true).build(keywords);
        Self { keywords: keywords.expect("a test builds it"), rules, allowlist, owners }
    }

    /// The secrets in the text of the file at `path`.
    pub fn find(&self, path: &str, text: &str) -> Vec<Range<usize>> {
        let mut wanted = vec![false; self.rules.len()];
        for keyword in self.keywords.find_overlapping_iter(text) {
            wanted[self.owners[keyword.pattern()]] = true;
        }
        let rules = self.rules.iter().zip(wanted).filter_map(|(rule, it)| it.then_some(rule));
        let rules =
            rules.filter(|rule| rule.path.as_ref().is_none_or(|it| it.is_in(path.as_bytes())));
        let mut secrets = Vec::new();
        for rule in rules {
            let Some(regex) = rule.regex.as_ref().and_then(Pattern::regex) else { continue };
            let all = regex.captures_iter(text.as_bytes());
            secrets.extend(all.filter_map(|found| self.secret(rule, text, &found)));
        }
        secrets
    }

    fn secret(&self, rule: &Rule, text: &str, found: &Captures) -> Option<Range<usize>> {
        let whole = found.get_match();
        let first = found.iter().skip(1).flatten().next();
        let secret = rule.secret_group.and_then(|it| found.get(it)).or(first).unwrap_or(whole);
        let mut allowlists = rule.allowlists.iter().chain([&self.allowlist]);
        let is_secret = entropy(secret.as_bytes()) > rule.entropy
            && !allowlists.any(|list| list.allows(secret.as_bytes(), whole.as_bytes()));
        let range = text.floor_char_boundary(secret.start())..text.ceil_char_boundary(secret.end());
        is_secret.then_some(range)
    }
}

impl Allowlist {
    fn allows(&self, secret: &[u8], whole: &[u8]) -> bool {
        let target = if self.regex_target.is_some() { whole } else { secret };
        let lowercase = String::from_utf8_lossy(secret).to_lowercase();
        // An allowlist with a condition holds only for certain paths.
        self.condition.is_none()
            && (self.stopwords.iter().any(|word| lowercase.contains(word))
                || self.regexes.iter().any(|pattern| pattern.is_in(target)))
    }
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self(source, OnceCell::new())
    }
}

impl Pattern {
    /// The patterns are Go's, where classes are ASCII, and a brace that counts nothing is itself.
    fn regex(&self) -> Option<&Regex> {
        static BRACE: LazyLock<regex::Regex> =
            LazyLock::new(|| regex::Regex::new(r"\\.|\{[0-9]+(,[0-9]*)?\}|\{").expect("valid"));
        let compile = || {
            let source = BRACE.replace_all(&self.0, |found: &regex::Captures| match &found[0] {
                "{" => r"\{".to_owned(),
                other => other.to_owned(),
            });
            RegexBuilder::new(&source).unicode(false).size_limit(1 << 26).build().ok()
        };
        self.1.get_or_init(compile).as_ref()
    }

    fn is_in(&self, text: &[u8]) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text))
    }
}

/// The Shannon entropy, in bits per byte.
fn entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0u32; 256];
    bytes.iter().for_each(|byte| counts[usize::from(*byte)] += 1);
    let shares = counts.iter().filter(|it| **it > 0).map(|it| f64::from(*it) / bytes.len() as f64);
    shares.map(|share| -share * share.log2()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        let Scanner { rules, allowlist, .. } = Scanner::new();
        let allowlists = rules.iter().flat_map(|rule| &rule.allowlists).chain([&allowlist]);
        let own = rules.iter().flat_map(|rule| rule.regex.iter().chain(&rule.path));
        let all = own.chain(allowlists.flat_map(|list| &list.regexes));
        let broken = Vec::from_iter(all.filter(|it| it.regex().is_none()).map(|it| &it.0));
        assert!(rules.len() > 200 && broken.is_empty(), "{broken:#?}");
    }
}
