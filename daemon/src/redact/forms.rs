//! Secrets that only their surroundings in a file give away: a name on the line before, a command's
//! option, a section of settings. The text is the hunks of a diff, so each line has a prefix.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Match, Regex};

/// Files of settings, where a bare word after a telling name is a value, and never code.
const SETTINGS: [&str; 8] = ["cfg", "cnf", "conf", "config", "ini", "properties", "yaml", "yml"];

/// In each pattern, the first group is the secret.
const ANYWHERE: [&str; 11] = [
    // A name, and on the same or the next line its value.
    r#"(?:name|key)"?: *["']?NAME["']?,?(?:NEXT| +)"?value"?: *["']?(WORD)"#,
    r"<name>NAME</name>(?:NEXT| *)<value>(WORD)",
    r#"variable "NAME" \{(?:[^\n}]*\n){0,4}?[^\n}]*default *= *"(WORD)"#,
    r#""NAME": \{(?:NEXT[^\n]*)??NEXT"value": "(WORD)"#,
    r"<NAME>(?:NEXT| *<!\[CDATA\[)(WORD)",
    // Options of well-known commands.
    r#"\b(?:mysql\w*|mariadb)\b[^\n|;]{0,80}? -p["']?(WORD)"#,
    r#"\b(?:sshpass|(?:docker|podman|registry) login)\b[^\n|;]{0,80}? -p +["']?(WORD)"#,
    r#"(?:^[ +-]|--)(?:requirepass|masterauth) +["']?(WORD)"#,
    r#"\b(?:(?:identified(?: with \w+)? by|(?:with|login|encrypted) password) +'|ConvertTo-SecureString +["']|setx +NAME +"?|psk=")(WORD)"#,
    // Addresses of databases that are no URLs.
    r"(?:jdbc:oracle:\w+:\w+/|\w:)([^\s@:/$%{<][^\s@]{3,})@(?:tcp\(|unix\(|[\w.]+:\d+:)",
    r#"\w_pass(?:=| *= *["'])(WORD)"#,
];
const IN_SETTINGS: [&str; 2] = [
    r"^[ +-][ \t-]*[\w.-]*(?:pass(?:wor[dt]|wd|phrase)|[._-](?:pw|pwd|pass)|secret|(?:api|secret|access)[_-]?key)[ \t]*[:=][ \t]*([A-Za-z0-9][!-~]{3,})[ \t\r]*$",
    r"NAME: *[>|][+-]?NEXT(WORD)",
];

/// The old and the new text are each read alone, since a changed value stands twice below its name.
pub fn find(path: &str, hunks: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    for other_side in ['-', '+'] {
        // For each line that is kept, where it begins in `side` and in `hunks`.
        let mut side = String::new();
        let mut starts = Vec::new();
        let mut at = 0;
        for line in hunks.split_inclusive('\n') {
            if !line.starts_with(other_side) {
                starts.push((side.len(), at));
                side.push_str(line);
            }
            at += line.len();
        }
        secrets.extend(find_in_side(path, &side).into_iter().map(|secret| {
            let (here, there) =
                starts[starts.partition_point(|(here, _)| *here <= secret.start) - 1];
            secret.start - here + there..secret.end - here + there
        }));
    }
    secrets
}

/// Each secret lies within one line.
fn find_in_side(path: &str, hunks: &str) -> Vec<Range<usize>> {
    static RULES: LazyLock<[Vec<Regex>; 2]> =
        LazyLock::new(|| [ANYWHERE.map(compile).into(), IN_SETTINGS.map(compile).into()]);
    // The name of a value on a hunk's first line is out of sight. That line is only context, so its
    // value can be masked.
    static NAMELESS: LazyLock<Regex> = LazyLock::new(|| {
        compile(r#"^@@[^\n]*\n [ \t]*(?:"?(?:value|default)"? *[:=] *["']?|<value>)(WORD)"#)
    });
    let extension = path.rsplit('.').next().unwrap_or_default().to_lowercase();
    let has_settings = SETTINGS.contains(&&*extension);
    let has_data = has_settings || matches!(&*extension, "json" | "tf" | "xml");
    let rules = RULES[0].iter().chain(RULES[1].iter().filter(|_| has_settings));
    let rules = rules.chain(has_data.then(|| &*NAMELESS));
    let values = rules.flat_map(|rule| rule.captures_iter(hunks)).filter_map(|found| found.get(1));
    let is_value = |value: &Match| {
        !matches!(&*value.as_str().to_lowercase(), "true" | "false" | "null" | "none" | "string")
    };
    let mut secrets = Vec::from_iter(values.filter(is_value).map(|value| value.range()));
    if has_settings {
        secrets.extend(kubernetes_data(hunks));
    }
    secrets
}

fn compile(pattern: &str) -> Regex {
    let name =
        r"[\w.-]{0,40}(?:pass(?:word|wd)?|secret|token|(?:api|secret|access|private)[._-]?key)";
    let pattern = pattern
        .replace("NAME", name)
        .replace("NEXT", r"[ \t\r]*\n[ +-][ \t]*")
        .replace("WORD", r#"[^\s"'$%{<(\[\]\\][^\s"'<\]]{3,}"#)
        .replace(r"[^\s", r"[^ \t\r\n")
        .replace(r"[\w", "[0-9A-Za-z_")
        .replace(r"\w", "[0-9A-Za-z_]")
        .replace(r"\d", "[0-9]")
        .replace(r"\b", r"(?-u:\b)");
    Regex::new(&format!("(?im){pattern}")).expect("the patterns are valid")
}

/// The values of a Kubernetes Secret. A hunk may lack the line that says so, and then has the name
/// of its section in its head.
fn kubernetes_data(hunks: &str) -> Vec<Range<usize>> {
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
        compile(r"(?:^[ +-]|@@ )(data|stringData):[ \r]*\n((?:[ +-] [^\n]*\n?)+)")
    });
    static VALUE: LazyLock<Regex> =
        LazyLock::new(|| compile(r"^[ +-] +(?:[\w.-]+: +)?([^ \r\n{|>][^\r\n]*)"));
    let is_secret = hunks.lines().any(|line| line.trim_end().get(1..) == Some("kind: Secret"));
    let is_base64 = |value: &str| {
        let is_mixed = value.contains(char::is_uppercase) && value.contains(char::is_lowercase);
        let has_its_letters =
            value.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(&it));
        value.len() >= 8 && value.len().is_multiple_of(4) && is_mixed && has_its_letters
    };
    let mut secrets = Vec::new();
    for block in BLOCK.captures_iter(hunks) {
        let Some(lines) = block.get(2) else { continue };
        let is_sure = is_secret || &block[1] == "stringData";
        let values = VALUE.captures_iter(lines.as_str()).filter_map(|found| found.get(1));
        let values = values.filter(|value| is_sure || is_base64(value.as_str()));
        secrets.extend(values.map(|it| lines.start() + it.start()..lines.start() + it.end()));
    }
    secrets
}
