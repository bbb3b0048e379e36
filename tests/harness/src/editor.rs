//! A small MCP client, which can also misbehave as editors do.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::PATIENCE;

pub struct Editor {
    /// Not reaped before the editor is dropped, so its pid stays its own.
    shim: Child,
    input: Mutex<Option<ChildStdin>>,
    inbox: Arc<Mutex<Inbox>>,
    ids: AtomicU64,
    /// What each request has as its `_meta`.
    meta: Value,
}

#[derive(Default)]
struct Inbox {
    waiting: HashMap<u64, mpsc::Sender<Value>>,
    messages: Vec<Value>,
    closed: bool,
}

/// A request that has been sent.
pub struct Pending {
    pub id: u64,
    response: mpsc::Receiver<Value>,
}

impl Editor {
    /// Starts the server in a process group of its own, and does not wait for it.
    pub fn open(server: Command) -> Self {
        Self::with_capabilities(server, json!({}))
    }

    pub fn with_capabilities(server: Command, capabilities: Value) -> Self {
        let editor = Self::start(server, Value::Null);
        let client = json!({"name": "test", "version": "1"});
        editor.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": client}),
        );
        editor.notify("notifications/initialized", json!({}));
        editor
    }

    /// A client of the revision 2026-07-28, which introduces itself with each request.
    pub fn stateless(server: Command, name: &str, capabilities: Value) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": name, "version": "1"},
            "io.modelcontextprotocol/clientCapabilities": capabilities,
        });
        Self::start(server, meta)
    }

    fn start(mut server: Command, meta: Value) -> Self {
        let mut shim =
            server.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let (input, output) = (shim.stdin.take(), BufReader::new(shim.stdout.take().unwrap()));
        let editor = Self {
            shim,
            input: Mutex::new(input),
            inbox: Arc::default(),
            ids: AtomicU64::new(1),
            meta,
        };
        let inbox = editor.inbox.clone();
        thread::spawn(move || {
            for message in
                output.lines().map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok())
            {
                let mut inbox = inbox.lock().unwrap();
                inbox.messages.push(if message["method"].is_null() {
                    json!({"id": message["id"]})
                } else {
                    message.clone()
                });
                if let Some(waiter) = message["id"]
                    .as_u64()
                    .filter(|_| message["method"].is_null())
                    .and_then(|id| inbox.waiting.remove(&id))
                {
                    let _ = waiter.send(message);
                }
            }
            let mut inbox = inbox.lock().unwrap();
            (inbox.closed, inbox.waiting) = (true, HashMap::new());
        });
        editor
    }

    pub fn request(&self, method: &str, mut params: Value) -> Pending {
        if !self.meta.is_null() {
            params["_meta"] = self.meta.clone();
        }
        let (id, (sender, response)) = (self.ids.fetch_add(1, Relaxed), mpsc::channel());
        if let mut inbox = self.inbox.lock().unwrap()
            && !inbox.closed
        {
            inbox.waiting.insert(id, sender);
        }
        self.write(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        Pending { id, response }
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// The `n`th form that the server has put to the person, once there is one.
    pub fn form(&self, n: usize) -> Value {
        crate::eventually("the person is asked", || {
            self.received()
                .into_iter()
                .filter(|message| message["method"] == "elicitation/create")
                .nth(n)
        })
    }

    pub fn fill_in(&self, form: &Value, result: Value) {
        self.write(json!({"jsonrpc": "2.0", "id": form["id"], "result": result}));
    }

    pub fn begin(&self, tool: &str, arguments: Value) -> Pending {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The result of a call that must succeed.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.begin(tool, arguments).ok()
    }

    /// The `error` of a call that must fail with `code`.
    #[track_caller]
    pub fn refused(&self, tool: &str, arguments: Value, code: &str) -> Value {
        let mut result = self.begin(tool, arguments).result();
        assert_eq!(result["error"]["code"], code, "{result}");
        result["error"].take()
    }

    pub fn tools(&self) -> Vec<Value> {
        let response = self.request("tools/list", json!({})).response();
        response["result"]["tools"].as_array().unwrap_or_else(|| panic!("{response}")).clone()
    }

    /// All that the server has sent, in order. Of a response only the id is kept.
    pub fn received(&self) -> Vec<Value> {
        self.inbox.lock().unwrap().messages.clone()
    }

    /// As an editor that crashes.
    pub fn kill(&self) {
        let _ = kill_process_group(Pid::from_child(&self.shim), Signal::KILL);
    }

    /// As an editor that quits: closes the server's input, and waits for it to exit.
    pub fn close(self) {
        self.input.lock().unwrap().take();
        let shim = crate::processes::Process::of(self.shim.id()).unwrap();
        crate::until("the shim exits", || !shim.is_alive());
    }

    fn write(&self, message: Value) {
        if let Some(input) = &mut *self.input.lock().unwrap() {
            let _ = input.write_all(format!("{message}\n").as_bytes());
        }
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        self.kill();
        let _ = self.shim.wait();
    }
}

impl Pending {
    /// Nothing, if the server ended first.
    #[track_caller]
    pub fn try_response(self) -> Option<Value> {
        let response = self.response.recv_timeout(PATIENCE);
        assert_ne!(response, Err(mpsc::RecvTimeoutError::Timeout), "no response");
        response.ok()
    }

    #[track_caller]
    pub fn response(self) -> Value {
        self.try_response().expect("the server ended without a response")
    }

    /// The structured result, after a check that the text and the error flag agree with it.
    #[track_caller]
    pub fn result(self) -> Value {
        let response = self.response();
        let (result, structured) = (&response["result"], &response["result"]["structuredContent"]);
        let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{response}"));
        match structured["content"].as_str().filter(|_| !text.starts_with("{\"ok\"")) {
            Some(answer) => assert_eq!(text, answer),
            None => assert_eq!(serde_json::from_str::<Value>(text).unwrap(), *structured),
        }
        assert_eq!(result["isError"] == true, structured["ok"] == false);
        structured.clone()
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        let result = self.result();
        assert_ne!(result["ok"], false, "{result}");
        result
    }
}
