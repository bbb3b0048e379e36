//! One plain JSON-RPC client for both the shim and bare Codex, so that neither pays for more.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use codexd_harness::World;
use serde_json::{Value, json};

pub struct Peer {
    pub process: Child,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    last_id: u64,
}

impl Peer {
    pub fn shim(world: &World) -> Self {
        Self::open(world.program("codexd-mcp", &["--profile", "full"]), "notifications/initialized")
    }

    pub fn bare(world: &World) -> Self {
        let mut codex = world.command("codex");
        codex.args(["app-server", "-c", "thread_unload_delay_secs=0"]).stderr(Stdio::null());
        Self::open(codex, "initialized")
    }

    fn open(mut command: Command, ready: &str) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (input, output) =
            (process.stdin.take(), BufReader::new(process.stdout.take().unwrap()));
        let mut peer = Self { process, input, output, last_id: 0 };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}});
        peer.request("initialize", hello);
        peer.write(json!({"jsonrpc": "2.0", "method": ready}));
        peer
    }

    pub fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.write(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        );
    }

    /// The result of the next response.
    pub fn receive(&mut self) -> Value {
        loop {
            let mut message: Value = serde_json::from_str(&self.line()).unwrap();
            if message["method"].is_null() {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.receive()
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}));
    }

    /// The result of a call that must succeed.
    pub fn finish(&mut self) -> Value {
        let result = self.receive()["structuredContent"].take();
        assert_ne!(result["ok"], false, "{result}");
        result
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.begin(tool, arguments);
        self.finish()
    }

    /// Of bare Codex. Returns the thread's id.
    pub fn thread(&mut self) -> Value {
        self.request("thread/start", json!({}))["thread"]["id"].take()
    }

    /// Of bare Codex, each on a new thread and all at once.
    pub fn questions(&mut self, count: usize) {
        (0..count).for_each(|_| self.send("thread/start", json!({})));
        let threads: Vec<_> = (0..count).map(|_| self.receive()["thread"]["id"].take()).collect();
        self.turns(&threads, "hi");
    }

    /// Starts a turn on each thread of bare Codex, and reads lines, unparsed, until all have ended.
    pub fn turns(&mut self, threads: &[Value], prompt: &str) {
        for thread in threads {
            self.send(
                "turn/start",
                json!({"threadId": thread, "input": [{"type": "text", "text": prompt}]}),
            );
        }
        for _ in threads {
            while !self.line().starts_with(r#"{"method":"turn/completed""#) {}
        }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the peer has ended");
        line
    }

    fn write(&mut self, message: Value) {
        self.input.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.input = None;
        let _ = std::io::copy(&mut self.output, &mut std::io::sink());
        let _ = self.process.wait();
    }
}
