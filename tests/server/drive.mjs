// A host that uses a bit of everything. The model's steps are scripted in test_node_client.py.
import assert from "node:assert/strict";
import { Harness } from "./client.mjs";

const [url, builtins, ...app] = process.argv.slice(2);
const vault = new Map(), asked = [], events = [], topics = new Set(), refunds = [];
const options = ["--name", "Acme", "--builtins", builtins, "--host-secrets", "--host-policy", "--host-tools", "--host-directory"];
const harness = new Harness(options, {
  "secrets.get": ({ key }) => vault.get(key),
  "secrets.set": ({ key, value }) => void vault.set(key, value),
  "secrets.delete": ({ key }) => vault.delete(key),
  "policy.authorize": ({ tool }) => tool !== "bash",
  "policy.scope": ({ call }) => (call.args.amount > 100 ? { decision: "ask", reason: "A large refund." } : null),
  "policy.approval": () => null,
  "policy.connections": ({ available }) => available,
  "tools.call": async ({ args, session }) => {
    const [fact] = await harness.request("memory.list", { agentId: session.caller.agentId });
    refunds.push(args.amount);
    return `Refunded ${args.amount}. ${fact.text}`;
  },
});
harness.on("notice", ({ topic }) => topics.add(topic));
harness.on("event", (event) => {
  events.push(event);
  if (event.type !== "question.asked") return;
  asked.push([event.data.call.tool, event.data.call.reason]);
  harness.request("questions.answer", { id: event.data.id, answer: "once" });
});

const account = await harness.request("accounts.add", { provider: "openai-chat", name: "shop", url, key: "sk-kept-by-the-host", check: false });
assert.deepEqual([...vault.values()], ["sk-kept-by-the-host"]);
assert.ok((await harness.request("accounts.list")).some(({ id }) => id === account.id));

await harness.request("memory.save", { text: "Refunds take three days.", agentId: "a1" });
assert.equal((await harness.request("memory.search", { query: "refunds", agentId: "a1" })).length, 1);

const files = [{ path: "SKILL.md", content: "---\nname: refunds\ndescription: How to refund an order.\n---\nBe kind." }];
const [skill] = await harness.request("skills.import", { skills: [{ name: "refunds", files }] });
await harness.request("skills.setEnabled", { id: skill.id, enabled: true, scope: { agentId: "a1" } });

await harness.request("directory.set", { agents: { a1: "Ada" } });
const prompt = JSON.stringify(await harness.request("prompt.preview", { agentId: "a1" }));
for (const expected of ["Acme", "How to refund an order.", "How to greet."]) assert.ok(prompt.includes(expected), expected);
assert.ok(!JSON.stringify(await harness.request("prompt.preview")).includes("How to refund"));

await harness.request("apps.add", { name: "fake", command: app });
const schema = { type: "object", properties: { amount: { type: "number" } }, required: ["amount"] };
await harness.request("tools.register", { tools: [{ name: "refund", description: "Refund an order.", schema }] });
await harness.request("plugins.describe", { descriptors: [{ id: "shop", tools: ["refund"] }] });
const plugins = await harness.request("plugins.list", { cwd: ".", accountId: account.id, agentId: "a1", projectId: "p" });
assert.deepEqual(plugins.find(({ id }) => id === "shop").contributions.map(({ name }) => name), ["refund"]);

const turn = { prompt: "Refund order 7.", sessionId: "s1", cwd: ".", accountId: account.id, caller: { agentId: "a1" }, interactive: true };
const run = await harness.request("sessions.run", turn);
assert.deepEqual([run.status, run.answer, run.denied.map(({ tool }) => tool)], ["done", "All refunded.", ["bash"]]);
assert.deepEqual(refunds, [5, 500]);
assert.deepEqual(asked, [["refund", "A large refund."], ["mcp__fake__echo", ""]]);

const { events: recorded } = await harness.request("runs.events", { sessionId: "s1" });
assert.deepEqual(recorded, events.map(({ requestId, ...event }) => event));
const session = await harness.request("sessions.get", { sessionId: "s1" });
assert.equal(session.caller.agentName, "Ada");
const results = session.messages.filter(({ role }) => role === "tool").map(({ text }) => text);
assert.deepEqual(results.slice(0, 3), ["Refunded 5. Refunds take three days.", "Refunded 500. Refunds take three days.", "echo: hello"]);
assert.deepEqual((await harness.request("history.list", { agentId: "a1" })).map(({ id }) => id), [run.runId]);

await harness.request("accounts.remove", { id: account.id });
assert.equal(vault.size, 0);
await assert.rejects(harness.request("plugins.show", { pluginId: "nothing" }), { code: "not_found" });
for (const topic of ["accounts", "memory", "skills", "apps", "sessions", "transcripts"]) assert.ok(topics.has(topic), topic);
assert.equal(await harness.close(), 0);
console.log("driven");
