//! Secrets are redacted before anything is stored or logged.

use std::fs;

use codexd_harness::Editor;
use serde_json::json;

use crate::{Steps, assert_says, exec, stored, world};

/// All made up. Each secret has `Zq81` in it.
const SECRETS: &str = "\
OPENAI_API_KEY=sk-proj-Zq81mVx0aLw93KdpR7tYuB
pushed with ghp_mVx0aLw93KdpR7tYuBmVx0aLw9Zq81
jwt eyJhbGciOiJub25lIn0.eyJzdWIiOiJtYWRlLXVwIn0.Zq81mVx0
Authorization: Bearer mVx0Zq81aLw9
postgres://app:Zq81pw@db.invalid/x
{\"password\": \"two Zq81 words\"}
-----BEGIN OPENSSH PRIVATE KEY-----
b3BlbnNzaC1rZXkZq81
AAAAZq81
-----END OPENSSH PRIVATE KEY-----
";
const CODE: &str =
    "let token = lexer.next_token();\nfn login(password: String, max_tokens: u32) {}\n";

#[test]
fn secrets_from_commands_and_from_the_model_reach_no_event_audit_row_or_log() {
    let world = world();
    let text = [SECRETS, CODE].concat();
    world.write(world.repo.join("notes"), &text);
    let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    // Codex sends no deltas for what a command prints in its first moments.
    let slowly = "<<run sleep 1; for i in $(seq 80); do dd bs=7 count=1 status=none; sleep 0.02; done < notes>>";
    let prompt = format!("{slowly} <<spell {hex}>> PROMPT_WORD token=abZq81cd");
    let mut shim = world.program("codexd-mcp", &[]);
    shim.env("SOME_VARIABLE", "ENVIRONMENT_WORD");
    let editor = Editor::open(shim);
    let (job, session) = (editor.start(&prompt), editor.exec(&prompt, json!({})));
    codexd_harness::until("the model is writing", || editor.status(&job)["activity"] == "writing");
    assert!(
        world.running("PROMPT_WORD").is_empty() && world.running("ENVIRONMENT_WORD").is_empty()
    );
    world.daemon().kill();

    // The answer is the user's own, and stays exact.
    assert_eq!(editor.outcome(&job)["summary"], text);
    assert_eq!(editor.await_exec_cleanup(&session)["final_message"], text);
    assert!(exec::events(&editor, &session).iter().any(|event| event["redacted"] == true));
    let refusal = editor.refused(
        "codex_consult",
        json!({"question": "q", "sk-proj-Zq81mVx0aLw93KdpR7tYuB": 1}),
        "invalid_arguments",
    );
    assert!(!format!("{refusal}{}", editor.status(&job)).contains("Zq81"));
    world.ctl(&["stop"]);

    let events = stored(&world, "events");
    for method in ["item/agentMessage/delta", "item/commandExecution/outputDelta"] {
        let deltas = events.iter().filter(|event| event["payload"]["method"] == method);
        let pieces: Vec<_> =
            deltas.map(|event| event["payload"]["params"]["delta"].as_str().unwrap()).collect();
        let joined = pieces.concat();
        assert!(
            pieces.len() > 2 && joined.ends_with(CODE) && !joined.contains("Zq81"),
            "{pieces:?}"
        );
    }
    let (events, audit) = (json!(events).to_string(), json!(stored(&world, "audit")).to_string());
    let log = fs::read_to_string(world.state().join("codexd.log")).unwrap();
    assert!(![&events, &audit, &log].iter().any(|text| text.contains("Zq81")));
    assert!(
        ![&audit, &log].iter().any(|text| text.contains("_WORD"))
            && !events.contains("ENVIRONMENT_WORD")
    );
    assert_says(&events, "\"inputTokens\":100");
    assert_says(&events, "\"input_tokens\":200");
}

#[test]
fn a_file_that_a_filter_encrypts_is_never_sent_and_is_a_change_only_if_git_says_so() {
    let world = world();
    world.sh("git config filter.c.clean 'touch ~/ran 2> /dev/null; base64'; echo 'vault filter=c' > .gitattributes");
    world.sh("echo clear1 > vault; git add .; git commit -qm v; rm ~/ran; touch -d tomorrow vault; echo x >> a.txt");
    let editor = world.editor();
    let plan = editor.call("codex_dry_run", json!({}));
    assert!(!plan.to_string().contains("vault") && !world.home.join("ran").exists(), "{plan}");
    let review = || editor.call("codex_review_changes", json!({}));
    assert_eq!(review()["verdict"], "pass");
    world.sh("echo clear2 > vault");
    assert_eq!(review()["coverage"]["omitted"], json!([{"path": "vault", "reason": "filtered"}]));
    world.sh("git mv vault moved");
    assert_eq!(review()["verdict"], "unknown");
    world.sh("git add .");
    assert_eq!(
        editor.call("codex_review_changes", json!({"scope": "staged"}))["verdict"],
        "unknown"
    );
    world.sh("git mv moved vault");
    let delegate = editor.delegate("echo more | tee -a vault > /dev/null");
    let seen = json!([world.model.requests(), delegate]).to_string();
    assert!(!seen.contains("clear1") && !seen.contains("clear2"));
}

#[test]
fn sealed_commands_get_only_the_secret_variables_that_the_codex_settings_name() {
    let world = world();
    crate::pin_model(&world);
    let mut shim = world.program("codexd-mcp", &[]);
    shim.envs([
        ("NPM_TOKEN", "first"),
        ("DB", "pg://a:second@db"),
        ("WANTED_TOKEN", "third"),
        ("OWN", "fourth"),
    ]);
    let editor = codexd_harness::Editor::open(shim);
    let seen = |isolation: &str| {
        let task = "<<run echo \"[$NPM_TOKEN$DB$WANTED_TOKEN$OWN]\">>";
        editor.call("codex_delegate", json!({"task": task, "isolation": isolation}));
        world.model.tool_outputs().remove(0)
    };
    crate::assert_says(&seen("ignore-config"), "[fourth]");
    world.codex_settings("shell_environment_policy.exclude = [\"OWN\"]");
    crate::assert_says(&seen("inherit"), "[]");
    world.codex_settings("shell_environment_policy.filters = {PATH = \"include\", \"*_TOKEN\" = \"include\", WANTED_TOKEN = \"include\"}");
    crate::assert_says(&seen("inherit"), "[third]");
}
