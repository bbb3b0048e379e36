#!/usr/bin/env node
// A Codex that misbehaves on request, for the faults that the real one can't be made to show.
// The last word of the prompt names the fault. With any other word it answers at once.
import { spawn, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { closeSync, readFileSync, writeSync } from "node:fs";
import { createInterface } from "node:readline";

function write(descriptor, data) {
  for (let rest = Buffer.from(data); rest.length > 0; ) {
    try {
      rest = rest.subarray(writeSync(descriptor, rest));
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
    }
  }
}
const send = (message) => write(1, `${JSON.stringify(message)}\n`);

function noise() {
  write(1, Buffer.from([0xff, 0xfe, 0x0a]));
  write(2, "e".repeat(2_000_000));
  write(1, "\x1b[2K");
}

function exec(fault) {
  if (fault === "noise") noise();
  if (fault === "holder") spawn("sleep", ["900"], { stdio: "inherit", detached: true }).unref();
  send({ type: "item.completed", item: { type: "agent_message", text: "ok" } });
  send({ type: "turn.completed" });
}

function run(turn, threadId, fault) {
  const notify = (method, params) => send({ method, params: { threadId, turnId: turn.id, ...params } });
  notify("turn/started", { turn });
  notify("item/agentMessage/delta", { itemId: "m", delta: "so far" });
  if (fault === "deaf") return;
  if (fault === "mute") return closeSync(1);
  if (fault === "error") return notify("error", { willRetry: false, error: { message: "the end" } });
  if (fault === "noise") noise();
  if (fault === "stray") {
    notify("item/started", { item: { type: "commandExecution", command: "sleep" } });
    spawn("unshare", ["--user", "--pid", "--fork", "sleep", "900"], { stdio: "ignore" });
    return setTimeout(() => notify("turn/completed", { turn }), 300);
  }
  // Runs the script of that name in the home. "shell" is left running once it has made ~/up.
  if (fault === "command" || fault === "shell") {
    notify("item/started", { item: { type: "commandExecution", command: "sh" } });
    const env = { ...process.env, CODEX_THREAD_ID: threadId };
    (fault === "shell" ? spawn : spawnSync)("sh", [`${env.HOME}/${fault}`], { env, detached: true, stdio: "ignore" });
    if (fault === "shell") spawnSync("sh", ["-c", "until test -e ~/up; do sleep 0.05; done"]);
  }
  notify("item/completed", { item: { type: "agentMessage", text: "ok" } });
  notify("turn/completed", { turn });
}

if (process.argv[2] === "exec") {
  exec(readFileSync(0, "utf8"));
} else {
  for await (const line of createInterface({ input: process.stdin })) {
    const { id, method, params } = JSON.parse(line);
    const result = { thread: { id: randomUUID() }, sandbox: { type: "readOnly" }, status: "notLoaded" };
    if (method === "thread/unsubscribe" && process.env.DEAF) result.status = "unsubscribed";
    result.turn = { id: randomUUID(), status: "completed" };
    if (id !== undefined) send({ id, result });
    if (method === "turn/start") run(result.turn, params.threadId, params.input[0].text.split(/\s/).pop());
  }
}
