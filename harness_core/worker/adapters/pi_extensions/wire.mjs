// Lines of JSON between this process and `node.py`.

import { readSync, writeSync } from "node:fs";
import { Socket } from "node:net";

const [CALLS, REPLIES, OUT] = process.argv.slice(2).map(Number);
const waiting = new Map();
let lastId = 0;

function write(message) {
  const json = JSON.stringify(message, (_, value) => (typeof value === "bigint" ? String(value) : value));
  // JavaScript cuts strings between the halves of a character, which are not text. JSON has an escape for each such half.
  const bytes = Buffer.from(`${json.replace(/(\\\\)|\\ud[89a-f]../g, (_, backslash) => backslash ?? "\ufffd")}\n`);
  for (let sent = 0; sent < bytes.length; ) sent += writeSync(OUT, bytes, sent);
}

function valueOf(reply) {
  if ("error" in reply) throw new Error(reply.error);
  return reply.value ?? undefined;
}

/** Most of Pi's API is synchronous, so this blocks until Python has answered. */
export function ask(name, ...args) {
  write({ ask: name, args });
  const pieces = [];
  do {
    const piece = Buffer.allocUnsafe(1 << 16);
    pieces.push(piece.subarray(0, readSync(REPLIES, piece) || process.exit(0)));
  } while (pieces.at(-1).at(-1) !== 10);
  return valueOf(JSON.parse(Buffer.concat(pieces)));
}

/** For what takes long, and may call back into this process meanwhile. */
export function askLater(name, ...args) {
  write({ ask: name, args, id: ++lastId });
  return new Promise((resolve) => waiting.set(lastId, resolve)).then(valueOf);
}

/** A question for the person, which is closed as unanswered once `signal` aborts. */
export function askUnless(signal, name, ...args) {
  const answer = askLater(name, ...args);
  const id = lastId;
  const withdraw = () => write({ withdraw: id });
  signal?.addEventListener("abort", withdraw);
  return answer.finally(() => signal?.removeEventListener("abort", withdraw));
}

export const state = () => ask("state");

/** Answer Python's calls of these methods, until it leaves. */
export function serve(methods) {
  async function receive({ id, method, args, ...reply }) {
    if (!method) return waiting.get(id)(reply), waiting.delete(id);
    try {
      write({ id, value: await methods[method](...args) });
    } catch (error) {
      write({ id, error: String(error?.message ?? error), stack: error?.stack });
    }
  }
  // `readline` would also end a line at U+2028, which JSON leaves as it is.
  let unfinished = "";
  new Socket({ fd: CALLS, writable: false })
    .setEncoding("utf8")
    .on("data", (piece) => {
      const lines = piece.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) void receive(JSON.parse(line));
    })
    .on("close", () => process.exit(0));
}
