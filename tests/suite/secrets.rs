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
