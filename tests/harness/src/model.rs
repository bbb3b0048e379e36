//! A stand-in for the model service, with which the real Codex runs offline.
//!
//! The prompt is the script. Each `<<verb argument>>` of the newest scripted message is one step:
//!
//! | Step | The model… |
//! |---|---|
//! | `run CMD` | has Codex run a command, then goes on |
//! | `escalate CMD` | the same, asking to leave the sandbox |
//! | `tool SERVER NAME` | has Codex call an MCP tool, then goes on |
//! | `function NAME JSON` | calls one of Codex's own tools, then goes on |
//! | `loop CMD` | has Codex run a command over and over |
//! | `patch FILE` | has Codex add a file, then goes on |
//! | `ask TEXT`, `notice TEXT` | asks or tells the user something without waiting, then goes on |
//! | `spawn SCRIPT` | starts a sub-agent, whose steps are written `[[verb argument]]`, then goes on |
//! | `events JSON` | gives these output items. If the last is a call, it then goes on. |
//! | `messages N` | answers in N messages |
//! | `hold GATE` | waits until the test opens the gate |
//! | `sleep SECONDS` | waits |
//! | `break N` | hangs up on the first N requests |
//! | `say TEXT` | answers |
//! | `always TEXT` | answers, also when it is asked again |
//! | `parts FIRST LAST` | answers in two messages, of which the first is marked as a part |
//! | `stream N` | answers in N deltas |
//! | `spell HEX` | answers the text that HEX encodes, slowly, three bytes at a time |
//! | `repeat N TEXT` | answers TEXT, N times over |
//! | `stall TEXT` | begins to answer, and never finishes |
//! | `fail STATUS` | gives that HTTP error |
//! | `limit TIME` | until that Unix time, says that the usage limit is reached |
//!
//! Without an answering step it says `ok`, and passes a review.
//!
//! Codex picks its tools by the model's name. One from its catalog gets code mode and sub-agents, and
//! any other gets plain function tools. The script works with either.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use regex::bytes::Regex;
use serde_json::{Value, json};

/// From Codex's catalog.
pub const MODEL: &str = "gpt-6.3-astra";

/// Prints a command's result as the plain tool does, and any other as it is.
const SHOW: &str =
    "text('output' in Object(r) ? `Exited with code ${r.exit_code}\\n${r.output}` : r)";

const CALLS: [&str; 9] =
    ["run", "escalate", "tool", "function", "patch", "ask", "notice", "spawn", "events"];

#[derive(Clone)]
pub struct Model(Arc<State>);

#[derive(Default)]
struct State {
    port: u16,
    requests: Mutex<Vec<Value>>,
    open_gates: Mutex<HashSet<String>>,
    gate_opened: Condvar,
    interceptor: Mutex<Option<Interceptor>>,
    ids: AtomicUsize,
    breaks: AtomicUsize,
}

type Interceptor = Box<dyn FnMut(&Value) -> Option<(usize, Value)> + Send>;

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self(Arc::new(State {
            port: listener.local_addr().unwrap().port(),
            ..State::default()
        }));
        let server = Arc::downgrade(&model.0);
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept()
                && let Some(state) = server.upgrade()
            {
                // An error is Codex hanging up, as it does on an interrupt.
                thread::spawn(move || Model(state).serve(stream));
            }
        });
        model
    }

    /// The Codex settings that lead here, as dotted keys.
    pub fn settings(&self, model: &str) -> Vec<String> {
        let provider = format!("base_url=\"{}\"", self.url("/v1"));
        let provider =
            [&provider, "name=\"scripted\"", "request_max_retries=0", "stream_max_retries=0"];
        let rest = [
            &format!("model=\"{model}\""),
            "model_provider=\"scripted\"",
            "check_for_update_on_startup=false",
            "analytics.enabled=false",
            "features.plugins=false",
            "features.apps=false",
        ];
        let provider = provider.iter().map(|setting| format!("model_providers.scripted.{setting}"));
        provider.chain(rest.map(str::to_owned)).collect()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.0.port)
    }

    /// Lets `answer` give the status and the body for any request, which has its `path` added.
    pub fn intercept(&self, answer: impl FnMut(&Value) -> Option<(usize, Value)> + Send + 'static) {
        *self.0.interceptor.lock().unwrap() = Some(Box::new(answer));
    }

    pub fn open(&self, gate: &str) {
        self.0.open_gates.lock().unwrap().insert(gate.to_owned());
        self.0.gate_opened.notify_all();
    }

    /// All that Codex has sent, each with its `authorization` header added.
    pub fn requests(&self) -> Vec<Value> {
        self.0.requests.lock().unwrap().clone()
    }

    /// The same, and forgets them.
    pub fn take_requests(&self) -> Vec<Value> {
        std::mem::take(&mut self.0.requests.lock().unwrap())
    }

    /// How many requests had `text` in a message of the user's.
    pub fn asked(&self, text: &str) -> usize {
        let requests = self.0.requests.lock().unwrap();
        requests
            .iter()
            .filter(|request| input(request).any(|item| user_text(item).contains(text)))
            .count()
    }

    pub fn await_asked(&self, text: &str) {
        crate::until(&format!("the model is asked {text:?}"), || self.asked(text) > 0);
    }

    /// What Codex reported of each tool call, in the latest request.
    pub fn tool_outputs(&self) -> Vec<String> {
        let requests = self.0.requests.lock().unwrap();
        let text = |item: &Value| match item["output"].as_array() {
            Some(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            None => item["output"].as_str().unwrap_or_default().to_owned(),
        };
        input(requests.last().unwrap()).filter(|item| is_output(item)).map(text).collect()
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let request = read_request(&stream)?;
        let intercepted = self.0.interceptor.lock().unwrap().as_mut().and_then(|it| it(&request));
        if let Some((status, body)) = intercepted {
            return respond(&mut stream, status, "", &body.to_string());
        }
        if request["input"].is_null() {
            return respond(&mut stream, 404, "", "{}");
        }
        let (steps, schema) = (remaining_steps(&request), &request["text"]["format"]["schema"]);
        let ok = match &schema["properties"] {
            Value::Null => "ok",
            members if members["verdict"].is_null() => r#"{"summary":"ok"}"#,
            _ => r#"{"summary":"ok","verdict":"pass","confidence":"high","findings":[]}"#,
        };
        let offered = offered_tools(&request);
        self.0.requests.lock().unwrap().push(request);
        let mut output = self.message([ok.to_owned()]);
        for (verb, argument) in steps {
            let (first, rest) = argument.split_once(' ').unwrap_or((&argument, ""));
            let number = || first.parse::<usize>().unwrap();
            output = match verb.as_str() {
                "hold" => {
                    let gates = self.0.open_gates.lock().unwrap();
                    drop(self.0.gate_opened.wait_while(gates, |open| !open.contains(first)));
                    continue;
                }
                "sleep" => {
                    thread::sleep(Duration::from_secs_f64(first.parse().unwrap()));
                    continue;
                }
                "break" if self.0.breaks.fetch_add(1, Relaxed) >= number() => continue,
                "break" => return stream_events(&mut stream, &[]),
                "fail" => {
                    return respond(
                        &mut stream,
                        number(),
                        "",
                        r#"{"error":{"message":"scripted"}}"#,
                    );
                }
                "limit" if UNIX_EPOCH.elapsed().unwrap().as_secs() >= number() as u64 => continue,
                "limit" => {
                    let headers = format!(
                        "x-codex-primary-used-percent: 100\r\nx-codex-primary-window-minutes: 300\r\nx-codex-primary-reset-at: {first}\r\n"
                    );
                    let error =
                        json!({"error": {"type": "usage_limit_reached", "resets_at": number()}});
                    return respond(&mut stream, 429, &headers, &error.to_string());
                }
                "stall" => {
                    stream_events(&mut stream, &self.message([argument])[..2])?;
                    return stream.read(&mut [0]).map(drop);
                }
                "spell" => return self.spell(&mut stream, first),
                "messages" => (0..number()).flat_map(|n| self.message([format!("m{n}")])).collect(),
                "function" => self.call(&offered, first, serde_json::from_str(rest).unwrap()),
                "patch" => {
                    let patch = format!("*** Begin Patch\n*** Add File: {first}\n+new\n*** End Patch");
                    self.call(&offered, "apply_patch", patch.into())
                }
                "ask" => {
                    let questions = json!([{"title": argument, "options": ["yes", "no"]}]);
                    let tool = "functions.request_user_input_async";
                    self.call(&offered, tool, json!({"questions": questions}))
                }
                "notice" => {
                    let tool = "functions.send_message_to_user_async";
                    self.call(&offered, tool, json!({"message": argument}))
                }
                "spawn" => {
                    let script = argument.replace("[[", "<<").replace("]]", ">>");
                    let task =
                        json!({"task_name": self.id("t"), "message": script, "fork_turns": "none"});
                    self.call(&offered, "collaboration.spawn_agent", task)
                }
                "events" => {
                    let items: Vec<Value> = serde_json::from_str(&argument).unwrap();
                    items.iter().flat_map(|item| self.item(&offered, item)).collect()
                }
                "parts" => {
                    let part = self.item(&offered, &json!({"partial_answer": first}));
                    [part, self.message([rest.to_owned()])].concat()
                }
                "say" | "always" => self.message([argument]),
                "stream" => self.message((0..number()).map(|n| format!("w{n} "))),
                "repeat" => self.message([rest.repeat(number())]),
                "tool" => self.call(&offered, &format!("mcp__{first}.{rest}"), json!({"target": "all"})),
                "run" | "loop" => self.command(&offered, json!({"cmd": argument})),
                "escalate" => self.command(
                    &offered,
                    json!({"cmd": argument, "sandbox_permissions": "require_escalated", "justification": "scripted"}),
                ),
                _ => continue,
            };
            break;
        }
        output.push(self.completed());
        stream_events(&mut stream, &output)
    }

    fn spell(&self, stream: &mut TcpStream, hex: &str) -> io::Result<()> {
        let byte = |at| char::from(u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        let text: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        stream_events(stream, &[])?;
        let events = self.message(text.chunks(3).map(String::from_iter)).into_iter();
        events.chain([self.completed()]).try_for_each(|event| {
            thread::sleep(Duration::from_millis(15));
            stream.write_all(format!("data: {event}\n\n").as_bytes())
        })
    }

    fn completed(&self) -> Value {
        let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110});
        json!({"type": "response.completed", "response": {"id": self.id("resp"), "usage": usage}})
    }

    fn message(&self, deltas: impl IntoIterator<Item = String>) -> Vec<Value> {
        let (id, deltas) = (self.id("msg"), Vec::from_iter(deltas));
        let item =
            |content| json!({"type": "message", "role": "assistant", "id": id, "content": content});
        let mut events =
            vec![json!({"type": "response.output_item.added", "item": item(json!([]))})];
        events.extend(
            deltas
                .iter()
                .map(|delta| json!({"type": "response.output_text.delta", "delta": delta})),
        );
        let whole = item(json!([{"type": "output_text", "text": deltas.concat()}]));
        events.push(json!({"type": "response.output_item.done", "item": whole}));
        events
    }

    /// `{"run": CMD}`, or `{PHASE: TEXT}` for a message.
    fn item(&self, offered: &[String], item: &Value) -> Vec<Value> {
        let (kind, text) = item.as_object().unwrap().iter().next().unwrap();
        if kind == "run" {
            return self.command(offered, json!({"cmd": text}));
        }
        let mut events = self.message([text.as_str().unwrap().to_owned()]);
        let items = events.iter_mut().filter_map(|event| event.get_mut("item"));
        items.filter(|_| kind != "plain").for_each(|item| item["phase"] = json!(kind));
        events
    }

    fn command(&self, offered: &[String], mut arguments: Value) -> Vec<Value> {
        (arguments["login"], arguments["yield_time_ms"]) = (false.into(), 30_000.into());
        self.call(offered, "exec_command", arguments)
    }

    /// Of `NAME` or `NAMESPACE.NAME`. In code mode, most tools are called from a script.
    fn call(&self, offered: &[String], tool: &str, arguments: Value) -> Vec<Value> {
        let (namespace, name) = tool.split_once('.').map_or((None, tool), |(a, b)| (Some(a), b));
        let is_offered = |name: &str| offered.iter().any(|other| other == name);
        let is_nested = namespace.is_none_or(|namespace| namespace.starts_with("mcp__"));
        let mut item = if is_offered("exec") && is_nested && !is_offered(name) {
            let call = format!("await tools.{}({arguments})", tool.replace('.', "__"));
            let script =
                format!("// @exec: {{\"yield_time_ms\": 60000}}\nconst r = {call};\n{SHOW}");
            json!({"type": "custom_tool_call", "name": "exec", "input": script})
        } else {
            json!({"type": "function_call", "namespace": namespace, "name": name, "arguments": arguments.to_string()})
        };
        item["call_id"] = self.id("call").into();
        vec![json!({"type": "response.output_item.done", "item": item})]
    }

    fn id(&self, kind: &str) -> String {
        format!("{kind}_{}", self.0.ids.fetch_add(1, Relaxed))
    }
}

fn input(request: &Value) -> impl Iterator<Item = &Value> {
    request["input"].as_array().into_iter().flatten()
}

fn is_output(item: &Value) -> bool {
    item["type"].as_str().is_some_and(|kind| kind.ends_with("_call_output"))
}

/// The names of the tools that the model can call directly.
fn offered_tools(request: &Value) -> Vec<String> {
    let tools = |holder: &Value| holder["tools"].as_array().cloned().unwrap_or_default();
    let outer: Vec<_> = input(request).chain([request]).flat_map(tools).collect();
    let all = outer.iter().flat_map(tools).chain(outer.clone());
    all.filter_map(|tool| tool["name"].as_str().map(str::to_owned)).collect()
}

/// What a user has said, or a parent to its sub-agent.
fn user_text(item: &Value) -> String {
    let parts = item["content"]
        .as_array()
        .filter(|_| item["role"] == "user" || item["type"] == "agent_message");
    let objective = item["output"].as_str().filter(|_| item["name"] == "goal_objective");
    let texts = parts.into_iter().flatten();
    texts
        .filter_map(|part| part["text"].as_str().or(part["encrypted_content"].as_str()))
        .chain(objective)
        .collect()
}

/// The newest script, less the steps up to the last tool call that has been answered.
fn remaining_steps(request: &Value) -> Vec<(String, String)> {
    static STEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?s-u)<<([a-z]+) (.*?)>>").unwrap());
    let mut steps: Vec<(String, String)> = Vec::new();
    for (index, item) in input(request).enumerate() {
        let text = user_text(item);
        let part = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let found = STEP.captures_iter(text.as_bytes()).map(|step| step.extract().1);
        let script: Vec<_> = found.map(|[verb, argument]| (part(verb), part(argument))).collect();
        let leads_to_a_call = !request["input"][index + 1]["call_id"].is_null();
        let is_answer = item["role"] == "assistant" && !leads_to_a_call;
        let persists = steps.iter().any(|(verb, _)| verb == "always");
        if !script.is_empty() || is_answer && !persists {
            steps = script;
        } else if is_output(item) {
            let call = steps.iter().position(|(verb, _)| CALLS.contains(&&**verb));
            steps.drain(..call.map_or(0, |call| call + 1));
        }
    }
    steps
}

pub(crate) fn read_request(stream: &TcpStream) -> io::Result<Value> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let mut request = match header("content-length").and_then(|length| length.parse().ok()) {
        Some(length @ 1..) => serde_json::from_reader(reader.take(length))?,
        _ => json!({}),
    };
    request["path"] = head.first().and_then(|line| line.split(' ').nth(1)).into();
    request["authorization"] = header("authorization").into();
    Ok(request)
}

fn respond(stream: &mut TcpStream, status: usize, headers: &str, body: &str) -> io::Result<()> {
    stream.write_all(
        format!("HTTP/1.1 {status} Scripted\r\nconnection: close\r\n{headers}\r\n{body}")
            .as_bytes(),
    )
}

fn stream_events(stream: &mut TcpStream, events: &[Value]) -> io::Result<()> {
    let created = json!({"type": "response.created", "response": {"id": "resp"}});
    let events: String =
        [&created].into_iter().chain(events).map(|event| format!("data: {event}\n\n")).collect();
    respond(stream, 200, "content-type: text/event-stream\r\n", &events)
}
