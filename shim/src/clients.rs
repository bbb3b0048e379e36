//! What is known of particular MCP clients.

use std::env;

use codexd_proto::api::Start;
use rmcp::RoleServer;
use rmcp::service::RequestContext;

/// What a reply needs on its way back, within a client's limit.
const MARGIN_SECONDS: u64 = 10;

/// A call that says what its client can do.
pub fn start(context: &RequestContext<RoleServer>) -> Start {
    let capabilities = context.client_capabilities().unwrap_or_default();
    let usual = Start {
        can_ask: capabilities.elicitation.as_ref().is_some_and(|it| it.supports_form()),
        // Some clients declare the extension in earlier versions too, where they can't follow a task.
        takes_tasks: capabilities.supports_tasks()
            && context.protocol_version().is_some_and(|it| is_stateless(&it)),
        ..Start::default()
    };
    match &*name(context) {
        CLAUDE_CODE => {
            let limit =
                env::var("MCP_TOOL_TIMEOUT").ok().and_then(|millis| millis.parse::<u64>().ok());
            let patience = limit
                .map_or(u64::MAX, |millis| (millis / 1000).saturating_sub(MARGIN_SECONDS).max(1));
            // What is left of a terminal's 80 columns.
            Start { patience_seconds: patience, form_columns: 74, ..usual }
        }
        "gemini-cli-mcp-client" => Start { patience_seconds: 600 - MARGIN_SECONDS, ..usual },
        // It shows no form.
        "opencode" => Start { can_ask: false, ..usual },
        _ => usual,
    }
}

const CLAUDE_CODE: &str = "claude-code";

/// Whether the client's roots can change without its saying so, as when Claude Code enters a worktree.
pub fn moves_silently(context: &RequestContext<RoleServer>) -> bool {
    name(context) == CLAUDE_CODE
}

/// Since 2026-07-28 a server sends no requests. It ends the call with them, and is called again.
pub fn asks_by_retry(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|it| is_stateless(&it))
}

pub fn is_stateless(version: &rmcp::model::ProtocolVersion) -> bool {
    version.as_str() >= rmcp::model::ProtocolVersion::V_2026_07_28.as_str()
}

fn name(context: &RequestContext<RoleServer>) -> String {
    context.client_info().map(|client| client.name).unwrap_or_default()
}
