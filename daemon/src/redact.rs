//! Takes secrets out of text and JSON before they are stored or logged.
//!
//! Each rule is one pass of a finite automaton, so the time is linear in the input.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

pub const MARK: &str = "[REDACTED]";

/// How the name of a secret ends.
const NAME: &str = "(?:pass(?:word|wd|phrase)|secret|token|credentials?|authorization|cookie|\
    (?:api|access|secret|private|signing|encryption|auth)[_-]?key)";
const KEY_HEAD: &str = "-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----";

/// How much of an unfinished line is held back, in case a secret is beginning in it.
const HOLD_BYTES: usize = 1024;
/// The most that is held of a secret that has not ended. Its middle is dropped.
const SECRET_BYTES: usize = 32 << 10;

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
        // The rest of a secret whose beginning was redacted before it had all come.
        rule(r"\[REDACTED\](?<secret>[./-]?[\w+][\w.+/=-]*)", always),
    ]
});

fn secret<'a>(found: &Captures<'a>) -> Option<regex::Match<'a>> {
    found.name("secret").or_else(|| found.name("other"))
}

fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

fn is_placeholder(value: &str) -> bool {
    value.starts_with(['$', '{', '<', '%']) || value.starts_with(MARK)
}

/// `DB_PASSWORD=x(7&y`, and not `MAX_TOKEN=4096` or `TOKEN_FILE=/run/x`.
fn is_secret_variable(found: &Captures) -> bool {
    let (suffix, value) = (&found["suffix"], &found["secret"]);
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
    let (name, joint, value, next) =
        (&found["name"], &found["joint"], &found["secret"], &found["next"]);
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
    // It could be a name. In code that has spaces around `=`, or is followed by punctuation.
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

/// Each match of a rule, and the secret in it if the rule's test agrees.
fn find(text: &str) -> impl Iterator<Item = (Range<usize>, Option<Range<usize>>)> {
    RULES.iter().flat_map(move |Rule(pattern, test)| {
        let mut from = 0;
        std::iter::from_fn(move || {
            let found = pattern.captures_at(text, from)?;
            let (whole, value) = (found.get_match().range(), secret(&found)?.range());
            let is_secret = test(&found);
            // A secret can begin inside what was none, as in `secret token=…`. A value ends at the
            // next blank or quote of the kind that it follows, so this stays linear.
            let stands_apart = text[whole.start..value.start].ends_with([' ', '\t', '"', '\'']);
            from = if !is_secret && stands_apart { value.start } else { whole.end };
            Some((whole, is_secret.then_some(value)))
        })
    })
}

pub fn text(text: &str) -> Cow<'_, str> {
    let mut secrets: Vec<_> =
        find(text).filter_map(|(_, secret)| secret).filter(|secret| !secret.is_empty()).collect();
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let (mut clean, mut done) = (String::new(), 0);
    for secret in secrets {
        clean.push_str(&text[done..secret.start.max(done)]);
        if !clean.ends_with(MARK) {
            clean.push_str(MARK);
        }
        done = done.max(secret.end);
    }
    (clean + &text[done..]).into()
}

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

/// Redacts by key and by shape, and returns whether anything was.
pub fn json(value: &mut Value) -> bool {
    match value {
        Value::String(string) => match text(string) {
            Cow::Owned(clean) => std::mem::replace(string, clean) != *string,
            Cow::Borrowed(_) => false,
        },
        Value::Array(items) => items.iter_mut().fold(false, |any, item| json(item) | any),
        Value::Object(members) => members.iter_mut().fold(false, |any, (key, member)| {
            any | if holds_secret(key, member) {
                std::mem::replace(member, MARK.into()) != MARK
            } else {
                json(member)
            }
        }),
        _ => false,
    }
}

fn holds_secret(key: &str, value: &Value) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("(?i-u){NAME}$|token|password|secret")).expect("valid")
    });
    static COUNTER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i-u)tokens|token_?(budget|count|limit|usage)").expect("valid")
    });
    !value.is_null() && SECRET.is_match(key) && !(COUNTER.is_match(key) && only_counts(value))
}

fn only_counts(value: &Value) -> bool {
    let members = value.as_object().map(|members| {
        members.iter().all(|(key, member)| only_counts(member) && !holds_secret(key, member))
    });
    members.unwrap_or(value.is_number() || value.is_null())
}

/// Of a text that comes in pieces, takes the part in which no secret can still be unfinished.
pub fn take_settled(pending: &mut String) -> String {
    let line_start = pending.rfind('\n').map_or(0, |end| end + 1);
    let mut cut =
        line_start.max(pending.floor_char_boundary(pending.len().saturating_sub(HOLD_BYTES)));
    // What only looks like a secret stays whole too, since a part of it might pass for one.
    let wholes =
        find(pending).filter(|(whole, secret)| secret.is_some() || whole.len() < HOLD_BYTES);
    let mut wholes: Vec<_> = wholes.map(|(whole, _)| whole).collect();
    wholes.sort_by_key(|whole| std::cmp::Reverse(whole.start));
    for whole in wholes {
        if whole.start < cut && (cut < whole.end || whole.end == pending.len()) {
            cut = whole.start;
        }
    }
    let settled = pending.drain(..cut).collect();
    if pending.len() > SECRET_BYTES {
        let middle = pending.floor_char_boundary(HOLD_BYTES)
            ..pending.floor_char_boundary(pending.len() - HOLD_BYTES);
        pending.drain(middle);
    }
    settled
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use serde_json::json;

    use super::*;

    /// Made up. `§` stands for the secret.
    const SECRETS: &[(&str, &str)] = &[
        ("key §.", "sk-proj-Zq81mVx0aLw93KdpR7tYuB"),
        ("§", "ghp_Zq81mVx0aLw93KdpR7tYuBZq81mVx0aLw9"),
        ("id=§", "AKIAZQ81MVX0ALW93KDP"),
        ("§", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJtYWRlLXVwIn0.Zq81mVx0"),
        ("curl -H 'Authorization: Bearer §' host", "plainletters"),
        ("Authorization: Basic §", "bWFkZTp1cA=="),
        ("sent Bearer § twice", "Zq81mVx0aL"),
        ("postgres://app:§@db.invalid/x", "p@ss:w0rd"),
        (
            "-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----",
            "\nMIIZq81\nmVx0aLw9==\n",
        ),
        ("-----BEGIN PRIVATE KEY-----§-----END PRIVATE KEY-----", "\\nMIIZq81\\n"),
        ("export DB_PASSWORD=§", "hunter"),
        ("aws_secret_access_key = §", "Zq81/mVx0+aLw93Kdp"),
        ("password: §", "correcthorse"),
        ("password=§", "hunter2"),
        ("password: §", "Hunter22"),
        ("api_key: §", "QwErTyUiOpAsDfGhJkLzXcVb"),
        ("DB_PASSWORD=§ next", "Xy7(kq&93mzPw"),
        ("SECRET_KEY_BASE=§", "9f8e7d6c5b4a"),
        ("-H 'Cookie: §' host", "a=b; session=9f8e7d"),
        ("{\"apiKey\": \"§\", \"n\": 1}", "two words"),
        ("{\\\"password\\\":\\\"§\\\"}", "escaped"),
        ("secret = '§'", "single"),
        ("print(\"token:\", x);secret='§'", "hidden"),
        ("the secret password: §", "Hunter22"),
        ("a secret token=§", "Zq81mVx0"),
        ("mysql --password § -v", "hunter"),
        ("GET /x?access_token=§&page=2", "Zq81mVx0"),
    ];

    const CODE: &[&str] = &[
        "let token = lexer.next_token();",
        "pub struct Login { password: String, token: Option<Token>, secret: Sha256 }",
        "def connect(password: str, token=None, api_key=api_key):",
        "self.password = password",
        "print(\"token:\", token); getpass(\"Password: \").strip()",
        "\"bad token: \" + name + \" at \"",
        "fetch(url, { credentials: 'include' }) MAX_TOKEN=4096 TOKEN_FILE=/run/token",
        "// -----BEGIN RSA PRIVATE KEY----- marks a key",
        "    password: password,",
        "token: TokenKind::Ident2",
        "api_key = os.environ[\"API_KEY\"]",
        "const token = process.env.GITHUB_TOKEN;",
        "TOKEN=$(cat file) PASSWORD=\"${PASSWORD}\" TOKEN=$OTHER",
        "max_tokens = 4096; tokenizer = \"gpt2-large\"; if token == \"identifier\" {",
        "headers[\"Authorization\"] = f\"Bearer {token}\"",
        "\"Authorization\": \"Bearer \" + token",
        "https://example.invalid:8080/a@b postgres://user:${PASSWORD}@db",
        "The token expires, and the password is wrong. Bearer tokens are sent as headers.",
        "task-runner-with-a-long-name sk-learn-is-not-a-key-at-all npm_config_user_agent_name",
        "if line == \"-----BEGIN PRIVATE KEY-----\" {",
        "naïve 語 \u{2028}",
    ];

    #[test]
    fn each_kind_of_secret_goes_and_nothing_else() {
        for (around, secret) in SECRETS {
            assert_eq!(text(&around.replace('§', secret)), around.replace('§', MARK));
        }
    }

    #[test]
    fn ordinary_code_stays() {
        CODE.iter().for_each(|code| assert_eq!(text(code), *code));
    }

    #[test]
    fn counters_are_exempt_only_while_they_count_and_nothing_beside_them_is() {
        let counts = json!({"inputTokens": 7, "tokenBudget": null, "tokenUsage": {"last": {"totalTokens": 1}}, "n": "x"});
        let mut kept = counts.clone();
        assert!(!json(&mut kept) && kept == counts);
        let mut mixed = json!({"inputTokens": "abc", "outputTokens": 1, "token": 1234, "tokens": ["a"], "headers": {"X-Api-Key": "k"}});
        assert!(json(&mut mixed));
        assert_eq!(
            mixed,
            json!({"inputTokens": MARK, "outputTokens": 1, "token": MARK, "tokens": MARK, "headers": {"X-Api-Key": MARK}})
        );
    }

    #[test]
    fn a_secret_without_end_is_held_in_bounded_space() {
        let mut pending = "-----BEGIN PRIVATE KEY-----\n".to_owned();
        for _ in 0..100 {
            pending += &"MIIZq81\n".repeat(500);
            assert_eq!(take_settled(&mut pending), "");
            assert!(pending.len() <= SECRET_BYTES);
        }
        assert_eq!(text(&pending), format!("-----BEGIN PRIVATE KEY-----{MARK}"));
    }

    #[test]
    fn code_that_is_cut_anywhere_in_a_long_line_stays_as_it_is() {
        let code = "password: password, ";
        for length in HOLD_BYTES - code.len()..HOLD_BYTES {
            let mut pending = code.to_owned() + &"-".repeat(length);
            assert!(!text(&take_settled(&mut pending)).contains(MARK), "{length}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_in_pieces_is_redacted_like_the_whole(
            parts in vec((select(SECRETS), select(CODE), select(&["\n", " \n", " ; "][..]), 0..400usize), 1..6),
            piece in 1..200usize,
        ) {
            let part = |((around, secret), code, joint, pad): &((&str, &str), &str, &str, usize)| {
                [&around.replace('§', secret), *code, &"pad ".repeat(*pad), ""].join(joint)
            };
            let whole: String = parts.iter().map(part).collect();
            let (mut pending, mut stored) = (String::new(), String::new());
            for piece in whole.chars().collect::<Vec<_>>().chunks(piece) {
                pending.extend(piece);
                stored += &text(&take_settled(&mut pending));
            }
            stored += &text(&pending);
            prop_assert_eq!(&stored, &text(&whole));
            prop_assert!(parts.iter().all(|((_, secret), ..)| !stored.contains(secret)));
            prop_assert_eq!(text(&stored), stored.as_str());
        }

        #[test]
        fn no_text_around_a_line_of_a_key_in_a_diff_hides_it(
            [before, after] in proptest::array::uniform2(
                r#"(-----(BEGIN|END) PRIVATE KEY-----|@@ |token|Bearer |://|[A-Za-z0-9]{9}|[-+ =:@"'\\\r\n語]){0,30}"#
            ),
            line in "Zq[A-Za-z0-9+/]{62}",
        ) {
            let masked = diff(&format!("{before}\n+{line}\n{after}"));
            prop_assert!(!masked.contains(&line), "{masked}");
        }
    }
}
