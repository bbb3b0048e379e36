//! What secrets look like in text.
//!
//! Each rule is one pass of a finite automaton, so the time is linear in the input.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::MARK;

/// How the name of a secret ends.
pub const NAME: &str = "(?:pass(?:word|wd|phrase)|_pw|db_?(?:pwd|pass)|secret|token|\
    credentials?|authorization|cookie|\
    (?:api|access|secret|private|signing|encryption|auth)[_-]?key)";
const KEY_HEAD: &str = "-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----";

/// A pattern whose group `secret` is to go, if the test agrees.
struct Rule(Regex, fn(&Captures) -> bool);

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let always: fn(&Captures) -> bool = |_| true;
    // ASCII classes, which keep the automata small.
    let rule = |pattern: &str, test| {
        let pattern = pattern
            .replace(r"\b", r"(?-u:\b)")
            .replace(r"\w", "0-9A-Za-z_")
            .replace(r"\s", r" \t\r\n");
        let pattern = pattern.replace("NAME", &format!("(?i-u:{NAME})"));
        Rule(Regex::new(&pattern).expect("the patterns are valid"), test)
    };
    let prefixes = r"sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|npm_|hf_|pypi-|AIza|ya29\.|codexd_";
    vec![
        // The head stays, so that the rest of a block that is cut in two is still known for one.
        // A mere mention of the head goes on with neither a line break nor base64.
        rule(
            &format!(
                r"{KEY_HEAD}(?<secret>(?:[\r\n\\\[]| ?[\w+/]{{32}})(?s:.)*?)(?:-----END [A-Z0-9 ]{{0,30}}-----|\z)"
            ),
            always,
        ),
        rule(&format!(r"\b(?<secret>(?:{prefixes})[\w-]{{16,}})"), |found| {
            found["secret"].contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
        }),
        rule(r"\b(?<secret>(?:AKIA|ASIA)[0-9A-Z]{16}|eyJ[\w-]{8,}\.eyJ[\w.-]*)", always),
        rule(
            r#"(?i-u:authorization)[\\"']*[ \t]*[:=][ \t\\"']*(?i-u:bearer|basic|token|digest) +(?<secret>[\w.~+/=-]{4,})"#,
            always,
        ),
        rule(r"\b[Bb]earer +(?<secret>[\w.~+/=-]{8,})", |found| {
            found["secret"].len() >= 20 || has_digit(&found["secret"])
        }),
        rule(r#"\bCookie: (?<secret>[\w-]+=[^"'\\\r\n]+)"#, always),
        rule(r"://[^\s/:@]*:(?<secret>[^\s/]+)@", |found| !is_placeholder(&found["secret"])),
        rule(
            r#"\b(?:[A-Z0-9]+_)*(?:[A-Z]*PASS(?:WORD|WD|PHRASE)|PASS|SECRET|TOKEN|CREDENTIALS?|(?:API|ACCESS|PRIVATE)_?KEY)(?<suffix>(?:_[A-Z0-9]+)*)=(?<secret>[^\s"'`=\\][^\s"'`\\]{3,})"#,
            is_secret_variable,
        ),
        rule(
            r#"NAME[\\"']*[ \t]*(?::=|=>|[:=])[ \t]*(?:\\?"(?<secret>[^"\\\n]{4,})|'(?<other>[^'\n]{4,}))"#,
            is_quoted_secret,
        ),
        rule(
            r#"(?<name>[\w-]{0,40}NAME)(?<joint>[ \t]*[:=][ \t]*| +)(?<secret>[^\s"'`,;&()\[\]{}<>=:\\][^\s"'`,;&()\[\]{}<>\\]*)(?<next>[(\[{<,;)]?)"#,
            is_bare_secret,
        ),
        // Markup: an element, or the value beside a name.
        rule(
            r"<[\w:.-]{0,40}NAME(?: [^<>\n]{0,80})?>(?<secret>[^<>\s][^<>\n]{3,})</",
            is_no_placeholder,
        ),
        rule(
            r#"\b(?i-u:key|name)="[\w:.-]{0,60}NAME" +(?i-u:value)="(?<secret>[^"\n]{4,})"#,
            is_no_placeholder,
        ),
        // Connection strings.
        rule(
            r#"[;?&] ?(?i-u:pwd|password|accountkey|sharedaccesskey|sig)=(?<secret>[^\s;&"'`\\=][^\s;&"'`\\]{3,})(?:[;&"'\\]|(?m:\r?$))"#,
            is_no_placeholder,
        ),
        rule(
            r#"\b(?:ENV|ARG|setenv|set -g?x) +[\w]{0,40}NAME +["']?(?<secret>[^\s"'=\\][^\s"'\\]{3,})"#,
            is_no_placeholder,
        ),
        // A private key in base64, as in a kubeconfig, and Docker's stored login.
        rule(r#"(?:client-key-data: *["']?|"auth": *")(?<secret>[\w+/=]{12,})"#, always),
        rule(
            r#"\bdefine\( ?['"][A-Z_]{0,30}(?:PASSWORD|SECRET|KEY|SALT|TOKEN)['"], ?['"](?<secret>[^'"\n]{6,})"#,
            is_no_placeholder,
        ),
        // The rest of a secret whose beginning was redacted before it had all come.
        rule(r"\[REDACTED\](?<secret>[./-]?[\w+][\w.+/=-]*)", always),
    ]
});

/// Each match of a rule, and the secret in it if the rule's test agrees.
pub fn find(text: &str) -> impl Iterator<Item = (Range<usize>, Option<Range<usize>>)> {
    RULES.iter().flat_map(move |Rule(pattern, test)| {
        let mut from = 0;
        std::iter::from_fn(move || {
            let found = pattern.captures_at(text, from)?;
            let whole = found.get_match().range();
            let value = secret(&found)?.range();
            let is_secret = test(&found);
            // A secret can begin inside a match that was no secret, as in `secret token=…`. A value
            // ends at the next blank or quote of the kind that it follows, so this stays linear.
            let stands_apart = text[whole.start..value.start].ends_with([' ', '\t', '"', '\'']);
            from = if !is_secret && stands_apart { value.start } else { whole.end };
            Some((whole, is_secret.then_some(value)))
        })
    })
}

fn secret<'a>(found: &Captures<'a>) -> Option<regex::Match<'a>> {
    found.name("secret").or_else(|| found.name("other"))
}

fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

fn is_placeholder(value: &str) -> bool {
    value.starts_with(['$', '{', '<', '%']) || value.starts_with(MARK)
}

fn is_no_placeholder(found: &Captures) -> bool {
    !is_placeholder(&found["secret"])
}

/// `DB_PASSWORD=x(7&y`, and not `MAX_TOKEN=4096` or `TOKEN_FILE=/run/x`.
fn is_secret_variable(found: &Captures) -> bool {
    let suffix = &found["suffix"];
    let value = &found["secret"];
    let is_count = value.len() < 6 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_about_one =
        ["FILE", "PATH", "DIR", "URL", "NAME", "TYPE", "ID", "TTL", "LIMIT", "LENGTH"]
            .iter()
            .any(|end| suffix.ends_with(end));
    !is_placeholder(value) && !is_count && !is_about_one
}

/// `password = "two words"`, and not `print("token:", token)`, where that quote ends a string.
fn is_quoted_secret(found: &Captures) -> bool {
    let value = secret(found).map_or("", |secret| secret.as_str());
    let follows_a_string = value.starts_with([' ', ',', ')', ']', '}', ';', '+'])
        || value.starts_with('.') && value.contains('(');
    let is_an_option =
        matches!(value, "include" | "omit" | "same-origin") || value.trim_end().ends_with("Bearer");
    !is_placeholder(value) && !follows_a_string && !is_an_option
}

/// `token: x8f3k2` and `--password hunter`, and not `token = next()` or `password: String`.
fn is_bare_secret(found: &Captures) -> bool {
    let name = &found["name"];
    let joint = &found["joint"];
    let value = &found["secret"];
    let next = &found["next"];
    if is_placeholder(value) || value.len() < 4 || matches!(next, "(" | "[" | "<") {
        return false;
    }
    if name.starts_with("--") || joint.trim().is_empty() {
        return name.starts_with("--") && !value.starts_with('-');
    }
    let is_name = |part: &str| part.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    if !value.trim_end_matches(|c: char| c.is_ascii_digit()).split(['.', ':']).all(is_name) {
        return has_digit(value)
            && value.len() >= 6
            && value.contains(|c: char| c.is_ascii_alphabetic());
    }
    // The value could be an identifier. In code, an identifier has spaces around the `=`, or is
    // followed by punctuation.
    let is_word = value.len() >= 7
        && value.chars().all(|c| c.is_ascii_alphanumeric())
        && next.is_empty()
        && !joint.starts_with(' ');
    let capitals = value.chars().filter(char::is_ascii_uppercase).count();
    let looks_made_up = has_digit(value) || value.len() >= 16 && capitals * 3 >= value.len();
    let word = name.rsplit(['_', '-']).next().unwrap_or(name).to_lowercase();
    let is_a_type = capitals > 0
        || value.contains(&word)
        || matches!(value, "boolean" | "unknown" | "undefined" | "required" | "optional");
    is_word && (looks_made_up || !is_a_type)
}
