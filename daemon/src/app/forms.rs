//! An approval or a question as a form for the person. A form is made only if it shows all that an
//! Accept would allow.

use std::path::{Path, PathBuf};

use codexd_proto::replies::ApprovalKind;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::json::members;

/// What a request may ask for beside its command or its changes.
const EXTRAS: [&str; 3] = ["additionalPermissions", "networkApprovalContext", "grantRoot"];

pub struct Form {
    pub message: String,
    pub schema: Value,
}

/// Where a form is shown.
pub struct Screen {
    /// If set, only the first line of a message is sure to be seen, up to this many columns.
    pub columns: Option<usize>,
    /// The directory that the person has open, and that needs no mention. A model can't choose it.
    pub root: Option<PathBuf>,
}

impl Form {
    /// `None` if the person must answer in `codexctl`.
    pub fn of(kind: ApprovalKind, details: &Value, screen: Screen) -> Option<Self> {
        // MCP forbids a form that asks for a secret.
        if members(&details["questions"]).any(|question| question["isSecret"] == true) {
            return None;
        }
        let message = match screen.columns {
            // An answer to a question allows nothing.
            Some(columns) if kind != ApprovalKind::UserInput => {
                brief(kind, details, screen.root.as_deref(), columns)?
            }
            _ => describe(kind, details),
        };
        Some(Self { message, schema: fields(kind, details) })
    }

    /// Asks whether a model may give that response.
    pub fn confirming(
        kind: ApprovalKind,
        details: &Value,
        response: &Value,
        screen: Screen,
    ) -> Option<Self> {
        let message = match screen.columns {
            None => format!("{}\n\nThe answer would be {response}.", describe(kind, details)),
            Some(columns) if *response == json!({"decision": "accept"}) => {
                brief(kind, details, screen.root.as_deref(), columns)?
            }
            Some(_) => return None,
        };
        Some(Self { message, schema: no_fields() })
    }
}

/// A message whose first line has the whole request, if that fits.
fn brief(
    kind: ApprovalKind,
    details: &Value,
    root: Option<&Path>,
    columns: usize,
) -> Option<String> {
    let cwd = Path::new(said(&details["cwd"]));
    let place = match root.and_then(|root| cwd.strip_prefix(root).ok()) {
        Some(below) if below.as_os_str().is_empty() => String::new(),
        below => format!(" in {}", below.unwrap_or(cwd).display()),
    };
    let request = match kind {
        ApprovalKind::Command if EXTRAS.iter().all(|name| details[name].is_null()) => {
            format!("Run{place}: {}", said(&details["command"]))
        }
        ApprovalKind::Elicitation => describe(kind, details).trim().to_owned(),
        _ => return None,
    };
    let request = codexd_proto::unhidden(&request);
    let reason = details["reason"]
        .as_str()
        .map(|it| format!("\nCodex's reason: {}", crate::text::preview(it, 200)));
    let fits = !request.contains(['\n', '\t']) && request.width() <= columns;
    fits.then(|| request + &codexd_proto::unhidden(&reason.unwrap_or_default()))
}

fn describe(kind: ApprovalKind, details: &Value) -> String {
    let text = |name: &str| said(&details[name]);
    let reason = details["reason"]
        .as_str()
        .map(|reason| format!("\n\nCodex's reason: {reason}"))
        .unwrap_or_default();
    let extra = EXTRAS.iter().filter(|name| !details[name].is_null());
    let extra: String = extra.map(|name| format!("\n{name}: {}", details[name])).collect();
    codexd_proto::unhidden(&match kind {
        ApprovalKind::Command => format!(
            "Allow Codex to run this in {}?\n\n{}{extra}{reason}",
            text("cwd"),
            text("command")
        ),
        ApprovalKind::FileChange => {
            let change = |change: &Value| {
                format!(
                    "\n\n{} {}\n{}",
                    said(&change["kind"]["type"]),
                    said(&change["path"]),
                    said(&change["diff"])
                )
            };
            format!(
                "Allow Codex to change files?{}{extra}{reason}",
                members(&details["changes"]).map(change).collect::<String>()
            )
        }
        ApprovalKind::Permissions => {
            format!("Give Codex these permissions?\n\n{}{reason}", details["permissions"])
        }
        ApprovalKind::UserInput => {
            let option =
                |it: &Value| format!("\n- {}: {}", said(&it["label"]), said(&it["description"]));
            let question = |it: &Value| {
                let options: String = members(&it["options"]).map(option).collect();
                format!("\n{}{options}", said(&it["question"]))
            };
            format!(
                "Codex asks:{}",
                members(&details["questions"]).map(question).collect::<String>()
            )
        }
        ApprovalKind::Elicitation => {
            let arguments = details["_meta"].get("tool_params");
            let arguments = arguments.map(|it| format!("\n\nArguments: {it}")).unwrap_or_default();
            let server = text("serverName");
            let message = text("message");
            let url = text("url");
            format!("Codex's MCP server {server} asks: {message} {url}{arguments}")
        }
    })
}

fn fields(kind: ApprovalKind, details: &Value) -> Value {
    let field = |question: &Value| {
        let mut field = json!({"type": "string", "description": question["question"]});
        if question["isOther"] != true && members(&question["options"]).next().is_some() {
            field["enum"] = members(&question["options"]).map(|it| it["label"].clone()).collect();
        }
        Some((question["id"].as_str()?.to_owned(), field))
    };
    match kind {
        ApprovalKind::UserInput => {
            let properties: Value = members(&details["questions"]).filter_map(field).collect();
            json!({"type": "object", "properties": properties})
        }
        ApprovalKind::Elicitation if details["requestedSchema"].is_object() => {
            details["requestedSchema"].clone()
        }
        _ => no_fields(),
    }
}

fn said(text: &Value) -> &str {
    text.as_str().unwrap_or_default()
}

fn no_fields() -> Value {
    json!({"type": "object", "properties": {}})
}
