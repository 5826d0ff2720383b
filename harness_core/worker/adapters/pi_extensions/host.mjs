// Loads a plugin's files with Pi's own loader, and passes everything between them and `node.py`.

import { AsyncLocalStorage } from "node:async_hooks";
import { mkdtempSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { flushCompileCache } from "node:module";
import { tmpdir } from "node:os";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

import { modelRegistry, providers, requestTo } from "./models.mjs";
import { agent, core, prepare, theme, tui } from "./pi.mjs";
import { ask, askLater, askUnless, serve, state } from "./wire.mjs";

process.argv = [process.execPath, `${import.meta.dirname}/bin/pi`]; // extensions start Pi by this path

// The session

let entries = [];
let known;
let isCurrent = false;

/** Pi's own manager, over the session as it is now. While code runs without waiting, only it can add an entry. */
function currentManager() {
  if (isCurrent) return known;
  const { SessionManager, CURRENT_SESSION_VERSION: version } = core("session-manager");
  const { id, same, new: added } = ask("new_entries");
  if (added.length || same !== entries.length || known?.getSessionId() !== (id ?? "none")) {
    entries = entries.slice(0, same).concat(added);
    const header = { type: "session", version, id: id ?? "none", cwd: process.cwd() };
    known = SessionManager.inMemory(header.cwd, undefined, [header, ...entries]);
  }
  isCurrent = true;
  queueMicrotask(() => (isCurrent = false));
  return known;
}

function append(entry) {
  isCurrent = false;
  ask("append", entry);
}

const sessionManager = new Proxy({}, {
  get(_, name) {
    if (name === "appendCustomEntry") return actions.appendEntry;
    if (name === "getSessionName") return actions.getSessionName;
    if (typeof core("session-manager").SessionManager.prototype[name] !== "function") return undefined;
    return (...args) => currentManager()[name](...args);
  },
});

/** What a renderer would draw, as a notice. */
function show(renderer, item) {
  const hints = { keyHint: (_, description) => description, keyText: (key) => key };
  const lines = renderer?.(item, { expanded: false, outputPad: 0, ...hints }, theme)?.render(100);
  if (lines) ask("notify", lines.join("\n"));
  return lines;
}

const sourceInfo = (path, source) => ({ path, source, scope: "user", origin: "top-level" });
const actions = {
  sendMessage(message, options = {}) {
    const custom = { ...message, role: "custom" };
    if (message.display && !show(runner.getMessageRenderer(message.customType), custom)) ask("display", custom);
    ask("send", custom, options);
  },
  sendUserMessage(content, options = {}) {
    const [, name, args] = (options.expandPromptTemplates && /^\/(\S+)\s*(.*)$/s.exec(content)) || [];
    if (name?.startsWith("skill:")) content = `Load the skill ${name.slice(6)}, and follow it.\n\n${args}`.trim();
    if (runner.getCommand(name)) void methods.command(name, args);
    else ask("send", { role: "user", content }, options);
  },
  appendEntry(customType, data) {
    append({ type: "custom", customType, data });
    show(runner.getEntryRenderer(customType), { type: "custom", customType, data });
  },
  appendUsage() {},
  setLabel: (targetId, label) => append({ type: "label", targetId, label }),
  setSessionName(name) {
    ask("set_name", name);
    void runner.emit({ type: "session_info_changed", name });
  },
  getSessionName: () => state().name ?? undefined,
  getActiveTools: () => state().activeTools,
  setActiveTools: (names) => ask("set_tools", names),
  getAllTools: () =>
    state().tools.map((tool) => {
      const own = runner.getAllRegisteredTools().find(({ definition }) => definition.name === tool.name);
      const { description, parameters } = own?.definition ?? tool;
      const source = own?.sourceInfo ?? sourceInfo(`<builtin:${tool.name}>`, "builtin");
      return { name: tool.name, description, parameters, exposure: "direct", sourceInfo: source };
    }),
  getCommands: () => [
    ...state().commands.map((name) => {
      const own = runner.getCommand(name);
      return { name, description: own?.description, source: "extension", sourceInfo: own?.sourceInfo ?? sourceInfo("") };
    }),
    ...ask("library").map(([source, name, description, path]) =>
      ({ name: source === "skill" ? `skill:${name}` : name, description, source, sourceInfo: sourceInfo(path) })),
  ],
  getSettings: () => ({}),
  refreshTools: () => ask("tools_changed", describe().tools),
  setModel: async (model) => ask("set_model", model.provider, model.id),
  getThinkingLevel: () => state().thinking ?? "off",
  setThinkingLevel: (level) => ask("set_state", "thinking", level),
};

/** A command's turn starts only once the command is over, so one that waits for its turn goes on beside it. */
let releaseCommand = () => {};
function isIdle() {
  const { idle } = state();
  if (!idle) releaseCommand();
  return idle;
}

/** A compaction starts only after the command or event that asked for it, so one that awaits it is released. */
let releaseEvent = () => {};
const compactions = [];
const contextActions = {
  getModel: () => state().model,
  getScopedModels: () => [],
  isIdle,
  isProjectTrusted: () => ask("is_trusted"),
  getSignal: () => undefined,
  hasPendingMessages: () => ask("has_pending"),
  abort: () => ask("end_turn"),
  shutdown: () => ask("quit"),
  getContextUsage: () => state().usage,
  getSystemPrompt: () => state().system,
  compact(options = {}) {
    ask("compact", options.customInstructions ?? "");
    compactions.push(options);
    if (options.onComplete) for (const release of [releaseCommand, releaseEvent]) setImmediate(release);
  },
};

const unsupported = (name) => async () => {
  ask("notify", `It called ${name}, which has no counterpart here.`, "warning");
  return { cancelled: true };
};
const commandActions = {
  async waitForIdle() {
    while (!isIdle()) await setTimeout(50);
  },
  reload: async () => ask("reload"),
  fork: async (entryId) => (await askLater("fork", entryId), { cancelled: false }),
  async newSession({ setup, withSession } = {}) {
    const texts = [];
    const say = async (content) => void texts.push(content);
    const sayMessage = ({ content }) => say(content);
    await setup?.({ appendMessage: sayMessage, appendCustomMessageEntry: (_, content) => say(content) });
    const replaced = { sendUserMessage: say, sendMessage: sayMessage };
    await withSession?.(Object.assign(runner.createCommandContext(), replaced));
    await askLater("new_session", texts);
    return { cancelled: false };
  },
  navigateTree: unsupported("navigateTree"),
  switchSession: unsupported("switchSession"),
};

/** The result is `dismissed` if the extension gives up on the question. */
function dialog(kind, dismissed) {
  return async (title, detail, options) => {
    const { timeout, signal } = options ?? {};
    if (signal?.aborted) return dismissed;
    const answer = await askUnless(signal, kind, title, detail, timeout / 1000);
    return signal?.aborted ? dismissed : answer;
  };
}

/** With the setting `screens`, a component is shown as text and driven a key at a time. A loader is only awaited. */
async function custom(factory) {
  if (runner.mode !== "tui") return undefined;
  const { promise, resolve } = Promise.withResolvers();
  let isDone = false;
  function done(result) {
    isDone = true;
    resolve(result);
  }
  const screen = { requestRender() {}, setFocus() {}, terminal: { rows: 40, columns: 100 } };
  const component = await factory(screen, theme, tui.getKeybindings(), done);
  try {
    while (!isDone && component.handleInput && !(component instanceof agent.BorderedLoader)) {
      const keys = await askLater("press", component.render(100));
      component.handleInput(keys ?? "\x1b");
      if (keys === undefined) done(undefined);
    }
    return await promise;
  } finally {
    component.dispose?.();
  }
}

const ui = {
  custom,
  select: dialog("select"),
  confirm: dialog("confirm", false),
  input: dialog("input"),
  editor: dialog("editor"),
  notify: (message, level) => ask("notify", message, level),
  setStatus: (key, text) => ask("status", key, text),
  setWidget: (key, lines) => typeof lines === "function" || ask("widget", key, lines),
  setEditorText: (text) => text && ask("notify", `It suggests that you send:\n${text}`),
};

/** Wait for work, unless it is released to go on in the background. `keep` is given the function that releases it. */
function untilReleased(start, keep) {
  const released = new Promise(keep);
  const work = Promise.try(start);
  return Promise.race([work, released.then(() => void work.catch(console.error))]);
}

// What Python calls

let runner, hooks, interactive, stream;
const errors = [];
/** Within an event that guards, its type and its failure. A child turn's events may come and go before it ends. */
const guarding = new AsyncLocalStorage();
/** The messages of the last request, each with its place. */
let context = [];
const routers = new Map();

async function loaded(paths) {
  const result = await core("extensions/loader").loadExtensions(paths, process.cwd());
  // A file that exports no function is a helper of the others.
  const failed = result.errors.find(({ error }) => !result.extensions.length || !error.includes("valid factory function"));
  if (failed) throw new Error(`${failed.path.replace(`${process.env.HARNESS_PLUGIN_ROOT}/`, "")}: ${failed.error}`);
  return result;
}

function describe() {
  const pick = ({ definition: { name, description, parameters, promptGuidelines, exposure } }) =>
    ({ name, description, parameters, promptGuidelines, exposure });
  return {
    events: runner.extensions.flatMap((extension) => [...extension.handlers.keys()]),
    hooks: [...hooks.keys()],
    tools: runner.getAllRegisteredTools().map(pick),
    commands: runner.getRegisteredCommands().map(({ invocationName: name, description }) => ({ name, description })),
    providers: [...providers].map(([name, { models }]) => ({ name, models: models ?? [] })),
    routers: [...routers.keys()],
  };
}

/** Pi's runner has a method for each kind of event, which chains the handlers' results in its own way. */
const emitters = {
  input: ({ text, images, source }) => runner.emitInput(text, images, source),
  async context({ same, new: added }) {
    const given = (context = context.slice(0, same).concat(added.map((each, at) => ({ ...each, place: same + at }))));
    const messages = await runner.emitContext(given);
    return messages.map((each) => (isDeepStrictEqual(each, given[each.place]) ? each.place : each));
  },
  tool_call: async (event) => ({ ...(await runner.emitToolCall(event)), input: event.input }),
  // A handler may also change these in place.
  tool_result: async (event) => (await runner.emitToolResult(event)) ?? event,
  message_end: async (event) => (await runner.emitMessageEnd(event)) ?? event.message,
  before_provider_request: async ({ payload }) => void (await runner.emitBeforeProviderRequest(payload)),
  before_agent_start: ({ options, ...trigger }) => runner.emitBeforeAgentStart(trigger, options),
  turn_end: (event) => runner.emitBoundary(event, () => event.context),
  agent_before_settle: (event) => runner.emitBoundary(event, () => event.context),
  session_before_compact: (event) => {
    const { preparation } = event;
    for (const [kind, paths] of Object.entries(preparation.fileOps)) preparation.fileOps[kind] = new Set(paths);
    return runner.emit({ ...event, branchEntries: sessionManager.getBranch(), signal: new AbortController().signal });
  },
  async session_compact(event) {
    await runner.emit(event);
    for (const { onComplete } of compactions.splice(0)) onComplete?.(event.compactionEntry);
  },
};

const methods = {
  async load(extensionPaths, hookPaths) {
    prepare();
    const { extensions, runtime } = await loaded(extensionPaths);
    hooks = (hookPaths.length && (await loaded(hookPaths)).extensions[0].handlers) || new Map();
    const { ExtensionRunner } = core("extensions/runner");
    runner = new ExtensionRunner(extensions, runtime, process.cwd(), sessionManager, modelRegistry);
    runner.onError((error) => {
      const guard = guarding.getStore();
      if (guard?.type === error.event) guard.failure ??= { message: error.error, stack: error.stack };
      else errors.push(error);
    });
    runner.setUIContext({ ...runner.getUIContext(), ...ui }, "rpc");
    runner.hasUI = () => interactive;
    runner.bindCommandContext(commandActions);
    runner.bindCore(actions, contextActions, {
      registerProvider: (name, config) => providers.set(name, config),
      registerNativeProvider: (provider) =>
        providers.set(provider.id, { models: provider.getModels(), streamSimple: provider.streamSimple.bind(provider) }),
      unregisterProvider: (name) => providers.delete(name),
      registerVirtualModel: (model) => routers.set(`${model.provider}:${model.id}`, model),
      unregisterVirtualModel: (provider, id) => routers.delete(`${provider}:${id}`),
    });
    flushCompileCache();
  },

  describe,

  /** What an empty session adds. One that does not get going adds nothing. */
  async probe() {
    await Promise.race([runner.emit({ type: "session_start", reason: "startup" }), setTimeout(5000)]);
    const found = describe();
    await Promise.race([runner.emit({ type: "session_shutdown", reason: "quit" }), setTimeout(1000)]);
    return found;
  },

  enter(hasPerson, screens, flags) {
    for (const [name, value] of Object.entries(flags)) runner.setFlagValue(name, value);
    interactive = hasPerson;
    runner.mode = hasPerson ? (screens ? "tui" : "rpc") : "print";
  },

  /** Pi goes on after a handler has thrown. We do too, unless the event `guards`. */
  async emit(event, guards) {
    const guard = guards ? { type: event.type } : undefined;
    const plain = () => untilReleased(() => runner.emit(event), (release) => (releaseEvent = release));
    const result = await guarding.run(guard, emitters[event.type] ?? plain, event);
    if (guard?.failure) throw guard.failure;
    return { result, errors: errors.splice(0) };
  },

  async tool(name, id, input) {
    const definition = runner.getToolDefinition(name);
    if (!definition) throw new Error(`The extension has not registered ${name} in this session.`);
    const { signal } = new AbortController();
    const onUpdate = (partial) => ask("update", partial?.content);
    const result = await definition.execute(id, input, signal, onUpdate, runner.createToolContext(id, signal));
    return typeof result === "string" || Array.isArray(result) ? { content: result } : result;
  },

  async command(name, args) {
    const start = () => runner.getCommand(name).handler(args, runner.createCommandContext());
    await untilReleased(start, (release) => (releaseCommand = release));
  },

  async hook(name, event, facts) {
    const call = async (connection, tool, args) => {
      const { text, images, is_error: isError } = await askLater("call", connection, tool, args);
      return { text, images, isError };
    };
    const ctx = { ...facts, call, log: (message) => ask("log", String(message)) };
    for (const handler of hooks.get(name)) await handler(event, ctx);
  },

  route: (name, request) => routers.get(name).route({ ...request, signal: new AbortController().signal }),

  request(...args) {
    stream = requestTo(...args)[Symbol.asyncIterator]();
  },

  async next() {
    const { value: { partial, ...event } = {} } = await stream.next();
    return event;
  },
};

// A desktop notification is an escape sequence on Pi's terminal.
const print = process.stdout.write.bind(process.stdout);
process.stdout.write = (data, ...rest) => {
  const [, title, body] = /^\x1b\]777;notify;([^;]*);([^\x07]*)/.exec(data) ?? [];
  return title === undefined ? print(data, ...rest) : (ask("notify", `${title}: ${body}`), true);
};

// What `bin/pi` asks.
const requests = mkdtempSync(`${tmpdir()}/pi-`);
Object.assign(process.env, { HARNESS_PI_REQUESTS: requests, HARNESS_PI_HOST: process.pid });
process.on("SIGUSR2", () => {
  for (const name of readdirSync(requests).filter((each) => each.endsWith(".request"))) {
    const file = `${requests}/${parseInt(name)}`;
    renameSync(`${file}.request`, file);
    askLater("run_command", ...JSON.parse(readFileSync(file)))
      .then((output) => ({ output }))
      .catch(({ message }) => ({ error: message }))
      .then((outcome) => (writeFileSync(file, JSON.stringify(outcome)), renameSync(file, `${file}.answer`)));
  }
});

// As in Pi, what fails in the background is told, and ends nothing.
process.on("uncaughtException", (error) => console.error(error));

serve(methods);
