use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::pieces::{HOLD_BYTES, SECRET_BYTES};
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
    ("-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----", "\nMIIZq81\nmVx0aLw9==\n"),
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
    ("<password>§</password>", "Zq81 mVx0"),
    ("<add key=\"Smtp.Password\" value=\"§\"/>", "Zq81mVx0"),
    ("\"Server=x;User Id=sa;Pwd=§;\"", "Zq81mVx0"),
    ("Protocol=https;AccountKey=§;x", "Zq81/mVx0aLw9=="),
    ("ENV API_TOKEN §", "plainletters"),
    ("client-key-data: §", "LS0tLS1CRUdJTiBSU0Eg"),
    ("{\"auth\": \"§\"}", "bWFkZTp1cC1wYXNz"),
    ("define('DB_PASSWORD', '§');", "two words"),
    ("db_pw = \"§\"", "Zq81mVx0"),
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
    let counts = json!({
        "inputTokens": 7,
        "tokenBudget": null,
        "tokenUsage": {"last": {"totalTokens": 1}},
        "n": "x",
    });
    let mut kept = counts.clone();
    assert!(!json(&mut kept) && kept == counts);
    let mut mixed = json!({
        "inputTokens": "abc",
        "outputTokens": 1,
        "token": 1234,
        "tokens": ["a"],
        "headers": {"X-Api-Key": "k"},
    });
    assert!(json(&mut mixed));
    assert_eq!(
        mixed,
        json!({
            "inputTokens": MARK,
            "outputTokens": 1,
            "token": MARK,
            "tokens": MARK,
            "headers": {"X-Api-Key": MARK},
        })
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

thread_local! {
    static MASKER: Masker = Masker::new();
}

#[test]
fn files_lose_the_secrets_that_scanners_know_and_keep_their_code() {
    let made_up = "0f3a9c71d2e84b56".repeat(4);
    let files = [
        ("a.py", "client = connect('dop_v1_§')", &*made_up),
        (
            "a.sh",
            "post https://hooks.slack.com/services/§",
            "T01ZQ81MVX0/B02ALW93KDP/R7tYuBZq81mVx0aLw93KdpR7",
        ),
        ("app.properties", "spring.datasource.password = §", "Summer"),
        ("d.yaml", "- name: DB_PASSWORD\n+  value: §", "Zq81mVx0"),
        ("d.yaml", "\n - name: DB_PASSWORD\n-  value: 1§\n+  value: 2§", "Zq81mVx0"),
        ("d.yaml", "\n@@ -3,3 +3,4 @@\n   value: §", "Zq81mVx0"),
        ("v.tf", "variable \"db_password\" {\n+  type = string\n+  default = \"§\"", "Zq81mVx0"),
        ("c.xml", "<name>fs.secret.key</name>\n+<value>§</value>", "Zq81mVx0"),
        ("b.xml", "<Password><![CDATA[§]]></Password>", "Zq81mVx0"),
        ("v.yaml", "password: >-\n+  §", "Zq81mVx0"),
        ("hosts", "web ansible_ssh_pass=§", "Zq81mVx0"),
        ("ci.yml", "run: mysql -uroot -p§ db", "Zq81mVx0"),
        ("i.sql", "CREATE USER a IDENTIFIED BY '§';", "Zq81mVx0"),
        ("redis.conf", "requirepass §", "Zq81mVx0"),
        ("c.toml", "dsn = \"app:§@tcp(db:3306)/x\"", "Zq81mVx0"),
        ("k.yaml", "\n@@ -9,2 +9,2 @@ stringData:\n   smtp: §", "plain words"),
        ("db.yml", "  password: §", "Rain!fall"),
        ("s.yaml", "kind: Secret\n+data:\n+  url: §\n+type: Opaque", "aHVudGVyMg=="),
    ];
    let masker = Masker::new();
    for (path, around, secret) in files {
        let masked = masker.diff(path, &format!("+{}\n", around.replace('§', secret)));
        assert!(!masked.contains(secret) && masked.contains(MARK), "{masked}");
    }
    CODE.iter().for_each(|code| assert_eq!(masker.diff("a.rs", code), *code));
}

#[test]
fn files_and_variables_are_known_by_their_names() {
    for path in
        ["a/prod.env.bak", "x.auto.tfvars", "terraform.tfstate.backup", ".kube/config", "ID_RSA~"]
    {
        assert!(is_secret_file(path), "{path}");
    }
    for path in [".env.example", "src/env.rs", "config", "local", "vite.env.d.ts"] {
        assert!(!is_secret_file(path), "{path}");
    }
    let variables = [
        ("GITHUB_TOKEN", "x"),
        ("PGPASSWORD", "x"),
        ("MYSQL_PWD", "x"),
        ("DATABASE_URL", "pg://a:bcde@db"),
        ("PWD", "/gone"),
        ("KEY_DIR", "/"),
        ("GIT_AUTHOR_NAME", "x"),
        ("TOKENIZERS_PARALLELISM", "1"),
        ("PATH", "/gone:/bin"),
        ("GIT_CONFIG_KEY_0", "x"),
        ("API_URL", "https://example.invalid"),
    ];
    let found = secret_variables(variables.iter().map(|(name, it)| (name.as_ref(), it.as_ref())));
    assert_eq!(found, ["GITHUB_TOKEN", "PGPASSWORD", "MYSQL_PWD", "DATABASE_URL"]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn text_in_pieces_is_redacted_like_the_whole(
        parts in vec(
            (select(SECRETS), select(CODE), select(&["\n", " \n", " ; "][..]), 0..400usize),
            1..6,
        ),
        piece in 1..200usize,
    ) {
        let part = |((around, secret), code, joint, pad): &((&str, &str), &str, &str, usize)| {
            [&around.replace('§', secret), *code, &"pad ".repeat(*pad), ""].join(joint)
        };
        let whole: String = parts.iter().map(part).collect();
        let mut pending = String::new();
        let mut stored = String::new();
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
        let masked = MASKER.with(|it| it.diff("a", &format!("{before}\n+{line}\n{after}")));
        prop_assert!(!masked.contains(&line), "{masked}");
    }
}
