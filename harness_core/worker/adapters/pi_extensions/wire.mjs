// Lines of JSON between this process and `node.py`.

import { readSync, writeSync } from "node:fs";
import { Socket } from "node:net";
import { createInterface } from "node:readline";

const [CALLS, REPLIES, OUT] = process.argv.slice(2).map(Number);
const waiting = new Map();
let lastId = 0;

function write(message) {
  const bytes = Buffer.from(`${JSON.stringify(message, (_, v) => (typeof v === "bigint" ? String(v) : v))}\n`);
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
  createInterface({ input: new Socket({ fd: CALLS, writable: false }) })
    .on("line", (line) => void receive(JSON.parse(line)))
    .on("close", () => process.exit(0));
}
