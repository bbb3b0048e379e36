//! A stand-in for the model of a calling agent, with which the real Claude Code, opencode and Gemini
//! CLI run offline. It makes the calls that a test has planned, and then says `idle`.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use regex::Regex;
use serde_json::{Value, json};

use crate::model::read_request;

pub const API_KEY: &str = "sk-ant-scripted-00000000000000000000";

#[derive(Clone)]
pub struct Caller {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `None` ends a turn.
    calls: VecDeque<Option<(String, Value)>>,
    requests: Vec<Value>,
}

impl Caller {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let server = caller.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(stream));
            }
        });
        caller
    }

    /// The shell line that starts Claude Code with this model.
    pub fn claude(&self, flags: &str) -> String {
        format!(
            "ANTHROPIC_BASE_URL={} ANTHROPIC_API_KEY={API_KEY} CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 DISABLE_AUTOUPDATER=1 claude {flags} --permission-mode default --allowedTools mcp__codexd EnterWorktree",
            self.url
        )
    }

    /// `$JOB` in the arguments stands for the latest job's id in the conversation, and `$TASK` for
    /// Claude Code's own id of its latest task. `$PLAN` is its file for a plan, and `$PLANS` Gemini
    /// CLI's directory for those.
    pub fn will_call(&self, tool: &str, arguments: Value) {
        self.state.lock().unwrap().calls.push_back(Some((tool.to_owned(), arguments)));
    }

    /// Ends its turn here, and keeps the further calls for a later one.
    pub fn will_pause(&self) {
        self.state.lock().unwrap().calls.push_back(None);
    }

    pub fn forget_calls(&self) {
        self.state.lock().unwrap().calls.clear();
    }

    /// The latest request of the conversation, as text.
    pub fn knows(&self) -> String {
        self.requests().last().map(Value::to_string).unwrap_or_default()
    }

    /// Those that offered tools. The others are for titles and the like.
    pub fn requests(&self) -> Vec<Value> {
        self.state.lock().unwrap().requests.clone()
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let request = read_request(&stream)?;
        let call = self.next_call(&request);
        let (kind, body) = if request["contents"].is_array() {
            ("text/event-stream", format!("data: {}\n\n", gemini_reply(call)))
        } else if request["stream"] == true {
            let event = |event: &Value| {
                format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())
            };
            ("text/event-stream", anthropic_events(&request, call).iter().map(event).collect())
        } else {
            ("application/json", json!({"input_tokens": 1}).to_string())
        };
        write!(
            stream,
            "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    fn next_call(&self, request: &Value) -> Option<(String, Value)> {
        let is_a_turn = request["stream"] == true || request["contents"].is_array();
        request["tools"].as_array().filter(|tools| is_a_turn && !tools.is_empty())?;
        let mut state = self.state.lock().unwrap();
        state.requests.push(request.clone());
        let (tool, arguments) = state.calls.pop_front()??;
        let conversation = request.to_string();
        let latest = |pattern: &str| {
            let pattern = Regex::new(pattern).unwrap();
            pattern
                .captures_iter(&conversation)
                .last()
                .map(|found| found[1].to_owned())
                .unwrap_or_default()
        };
        let arguments =
            arguments.to_string().replace("$JOB", &latest(r#"job_id\\":\\"([0-9a-f]+)"#));
        let arguments = arguments.replace("$TASK", &latest("background as task ([0-9a-z]+)"));
        let arguments = arguments.replace("$PLANS", &latest(r"(/[\w./-]+/plans)\b"));
        let arguments = arguments.replace("$PLAN", &latest(r"(/[\w./-]+/plans/[\w-]+\.md)"));
        Some((tool, serde_json::from_str(&arguments).unwrap()))
    }
}

fn anthropic_events(request: &Value, call: Option<(String, Value)>) -> [Value; 6] {
    let id = request["messages"].as_array().map_or(0, Vec::len);
    let (block, delta, stop) = match call {
        Some((name, arguments)) => (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "idle"}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "model": request["model"], "content": [], "usage": usage});
    [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn gemini_reply(call: Option<(String, Value)>) -> Value {
    let part = call.map_or(
        json!({"text": "idle"}),
        |(name, args)| json!({"functionCall": {"name": name, "args": args}}),
    );
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
}
