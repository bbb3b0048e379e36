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
//! | `messages N` | answers in N messages |
//! | `hold GATE` | waits until the test opens the gate |
//! | `sleep SECONDS` | waits |
//! | `break N` | hangs up on the first N requests |
//! | `say TEXT` | answers |
//! | `parts FIRST LAST` | answers in two messages, of which the first is marked as a part |
//! | `stream N` | answers in N deltas |
//! | `spell HEX` | answers the text that HEX encodes, slowly, three bytes at a time |
//! | `repeat N TEXT` | answers TEXT, N times over |
//! | `stall TEXT` | begins to answer, and never finishes |
//! | `fail STATUS` | gives that HTTP error |
//! | `limit TIME` | says that the usage limit is reached until that Unix time |
//!
//! Without an answering step it says `ok`, and passes a review.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use regex::bytes::Regex;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Model(Arc<State>);

#[derive(Default)]
struct State {
    port: u16,
    requests: Mutex<Vec<Value>>,
    open_gates: Mutex<HashSet<String>>,
    gate_opened: Condvar,
    ids: AtomicUsize,
    breaks: AtomicUsize,
}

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
    pub fn settings(&self) -> Vec<String> {
        let provider = format!("base_url=\"http://127.0.0.1:{}/v1\"", self.0.port);
        let provider =
            [&provider, "name=\"scripted\"", "request_max_retries=0", "stream_max_retries=0"];
        let rest = [
            "model=\"scripted\"",
            "model_provider=\"scripted\"",
            "check_for_update_on_startup=false",
            "analytics.enabled=false",
            "features.plugins=false",
            "features.apps=false",
        ];
        let provider = provider.iter().map(|setting| format!("model_providers.scripted.{setting}"));
        provider.chain(rest.map(str::to_owned)).collect()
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
        let outputs =
            input(requests.last().unwrap()).filter(|item| item["type"] == "function_call_output");
        outputs
            .map(|item| item["output"].as_str().map_or(item["output"].to_string(), str::to_owned))
            .collect()
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let Some(request) = read_request(&stream)? else {
            return respond(&mut stream, 404, "", "{}");
        };
        let (steps, schema) = (remaining_steps(&request), &request["text"]["format"]["schema"]);
        let ok = match &schema["properties"] {
            Value::Null => "ok",
            members if members["verdict"].is_null() => r#"{"summary":"ok"}"#,
            _ => r#"{"summary":"ok","verdict":"pass","confidence":"high"}"#,
        };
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
                "function" => {
                    let (namespace, name) = first
                        .split_once('.')
                        .map_or((None, first), |(space, name)| (Some(space), name));
                    self.call(
                        json!({"namespace": namespace, "name": name}),
                        serde_json::from_str(rest).unwrap(),
                    )
                }
                "parts" => {
                    let mut part = self.message([first.to_owned()]);
                    let items = part.iter_mut().filter_map(|event| event.get_mut("item"));
                    items.for_each(|item| item["phase"] = "partial_answer".into());
                    [part, self.message([rest.to_owned()])].concat()
                }
                "say" => self.message([argument]),
                "stream" => self.message((0..number()).map(|n| format!("w{n} "))),
                "repeat" => self.message([rest.repeat(number())]),
                "tool" => self.call(
                    json!({"namespace": format!("mcp__{first}"), "name": rest}),
                    json!({"target": "all"}),
                ),
                "run" | "escalate" => {
                    let mut arguments =
                        json!({"cmd": argument, "login": false, "yield_time_ms": 30_000});
                    if verb == "escalate" {
                        arguments["sandbox_permissions"] = "require_escalated".into();
                        arguments["justification"] = "scripted".into();
                    }
                    self.call(json!({"name": "exec_command"}), arguments)
                }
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

    fn call(&self, mut item: Value, arguments: Value) -> Vec<Value> {
        item["type"] = "function_call".into();
        (item["call_id"], item["arguments"]) =
            (self.id("call").into(), arguments.to_string().into());
        vec![json!({"type": "response.output_item.done", "item": item})]
    }

    fn id(&self, kind: &str) -> String {
        format!("{kind}_{}", self.0.ids.fetch_add(1, Relaxed))
    }
}

fn input(request: &Value) -> impl Iterator<Item = &Value> {
    request["input"].as_array().into_iter().flatten()
}

fn user_text(item: &Value) -> String {
    let parts = item["content"].as_array().filter(|_| item["role"] == "user");
    let objective = item["output"].as_str().filter(|_| item["name"] == "goal_objective");
    parts.into_iter().flatten().filter_map(|part| part["text"].as_str()).chain(objective).collect()
}

/// The newest script, less the steps up to the last tool call that has been answered.
fn remaining_steps(request: &Value) -> Vec<(String, String)> {
    static STEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?s-u)<<([a-z]+) (.*?)>>").unwrap());
    let mut steps = Vec::new();
    for item in input(request) {
        let text = user_text(item);
        let part = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let found = STEP.captures_iter(text.as_bytes()).map(|step| step.extract().1);
        let script: Vec<_> = found.map(|[verb, argument]| (part(verb), part(argument))).collect();
        if !script.is_empty() || item["role"] == "assistant" {
            steps = script;
        } else if item["type"] == "function_call_output" {
            let call = steps
                .iter()
                .position(|(verb, _)| matches!(&**verb, "run" | "escalate" | "tool" | "function"));
            steps.drain(..call.map_or(0, |call| call + 1));
        }
    }
    steps
}

/// Nothing, for a request without a body.
fn read_request(stream: &TcpStream) -> io::Result<Option<Value>> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let Some(length) = header("content-length").and_then(|length| length.parse().ok()) else {
        return Ok(None);
    };
    let mut request: Value = serde_json::from_reader(reader.take(length))?;
    request["authorization"] = header("authorization").into();
    Ok(Some(request))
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
