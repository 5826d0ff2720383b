// Pi's code, each part loaded when it is first used.
//
// Pi's bundle takes half a second to evaluate, mostly for its terminal and its providers. Its loader, runner and session
// manager also ship as plain files, which take a tenth of that. So those run from `dist/core`, and the bundle waits until
// an extension touches a name that only it has. The files and chunks named here are those of the pinned release.

import { createRequire, flushCompileCache, registerHooks } from "node:module";
import { pathToFileURL } from "node:url";

const DIST = pathToFileURL(`${process.env.HARNESS_PI}/@earendil-works/pi-coding-agent/dist/`).href;
const require = createRequire(DIST);

export const core = (name) => require(`./core/${name}.js`);
const chunk = (name) => require(`./bundle/chunks/${name}.js`);
const typebox = () => chunk("chunk-BK73QR35");

let hasProxy = false;

/** NODE_USE_ENV_PROXY would load an HTTP client at every start, so only the programs that this one starts get it. */
function useProxy() {
  if (!hasProxy) (hasProxy = true), process.getBuiltinModule("http").setGlobalProxyFromEnv();
}
process.env.NODE_USE_ENV_PROXY = "1";
const { fetch } = globalThis;
globalThis.fetch = (...args) => (useProxy(), fetch(...args));
let ownWebSocket;
delete globalThis.WebSocket; // even to redefine it would load it
Object.defineProperty(globalThis, "WebSocket", {
  configurable: true,
  get: () => ownWebSocket ?? (useProxy(), process.getBuiltinModule("http").WebSocket),
  set: (value) => (ownWebSocket = value),
});

const listeners = [];
let modules;

export const whenLoaded = (listener) => listeners.push(listener);

/** What Pi supplies to extensions, by the name that they import. */
function bundled(name) {
  if (!modules) {
    modules = chunk("virtual-modules-OMS5BRUU").VIRTUAL_MODULES;
    modules["@earendil-works/pi-coding-agent"].initTheme("dark");
    listeners.forEach((listener) => listener());
    flushCompileCache();
  }
  return modules[name];
}

/** An object with the members of `light`, and of `whole()` once any other is wanted. Importing it loads nothing. */
function lazy(whole, light = {}) {
  const isProbe = (key) => typeof key === "symbol" || key === "then" || key === "default";
  const get = (_, key) => (key in light ? light[key] : isProbe(key) ? undefined : whole()[key]);
  return new Proxy({}, {
    get,
    has: (_, key) => key in light || (!isProbe(key) && key in whole()),
    ownKeys: () => Object.keys(whole()),
    getOwnPropertyDescriptor: (_, key) => ({ value: get(_, key), enumerable: true, configurable: true }),
  });
}

const last = (...args) => args.at(-1);
/** Colours are not shown here. */
export const theme = lazy(
  () => (bundled(), globalThis[Symbol.for("@earendil-works/pi-coding-agent:theme")]),
  Object.fromEntries(["fg", "bg", "bold", "italic", "underline"].map((style) => [style, last])),
);

export const tui = lazy(() => bundled("@earendil-works/pi-tui"));
export const ai = lazy(() => bundled("@earendil-works/pi-ai"), {
  get Type() {
    return typebox().typebox_exports;
  },
  StringEnum: (values, options) => core("extensions/pi-ai-extension-view").StringEnum(values, options),
});
const ofAgent = {};
export const agent = lazy(() => bundled("@earendil-works/pi-coding-agent"), ofAgent);

const SCOPE = /^@(?:earendil-works|mariozechner)\/pi-(?=agent-core$|tui$|coding-agent$|ai\b)/;
const TYPEBOX = /^(?:@sinclair\/)?typebox(\/compile|\/value)?$/;
const VIRTUAL_MODULES = new Proxy({}, {
  has: (_, name) => SCOPE.test(name) || TYPEBOX.test(name),
  get(_, name) {
    if (name.endsWith("typebox")) return typebox().build_exports;
    return { "coding-agent": agent, ai, "ai/compat": ai }[name.replace(SCOPE, "")] ?? lazy(() => bundled(name));
  },
});

const later = (name, chunkName) => ({ [name]: (...args) => chunk(chunkName)[name](...args) });

/** What the plain files import that is heavy, or that only the bundle holds. */
export const STAND_INS = {
  "./virtual-modules.js": { VIRTUAL_MODULES },
  "./jiti-static-loader.js": { createJiti: (...args) => require("jiti").createJiti(...args) },
  "./skills.js": { formatSkillsForPrompt: (...args) => agent.formatSkillsForPrompt(...args) },
  "../../modes/interactive/theme/theme.js": { theme },
  "cross-spawn": {}, // only for Windows
  typebox: { Type: lazy(() => typebox().typebox_exports) },
  "@earendil-works/pi-ai/compat": {},
  "@earendil-works/pi-ai": {
    ...later("getCurrentSystemMessage", "chunk-M57L6HA7"),
    ...later("getSystemMessageText", "chunk-YQYMC4SI"),
    ...later("uuidv7", "chunk-IEBK4HQA"),
  },
  "@earendil-works/pi-mcp": {
    ...later("mcpNamespace", "chunk-HUTWQTHQ"),
    ...later("validateMcpServerConfig", "chunk-HUTWQTHQ"),
  },
};

function standIn(name) {
  const source = `import { STAND_INS } from ${JSON.stringify(import.meta.url)};
    export const { ${Object.keys(STAND_INS[name])} } = STAND_INS[${JSON.stringify(name)}]; export default {};`;
  return { url: `data:text/javascript,${encodeURIComponent(source)}`, shortCircuit: true };
}

/** A plugin's dependencies lie beside its files and not above them, where Node would look. */
function amongDependencies(specifier, context, next) {
  try {
    return next(specifier, context);
  } catch (error) {
    if (!/^[@\w]/.test(specifier)) throw error;
    const parentURL = pathToFileURL(process.env.NODE_PATH).href;
    try {
      return next(specifier, { ...context, parentURL, conditions: [...context.conditions, "import"] });
    } catch {
      throw error;
    }
  }
}

registerHooks({
  resolve(specifier, context, next) {
    if (/^(?:node:)?https?$|^undici$/.test(specifier)) useProxy();
    const isOfPi = context.parentURL?.startsWith(DIST) && context.conditions.includes("import");
    return isOfPi && Object.hasOwn(STAND_INS, specifier) ? standIn(specifier) : amongDependencies(specifier, context, next);
  },
});

/** Call this once the module has been evaluated, since the stand-ins import it. */
export function prepare() {
  globalThis.PI_BUNDLED_NODE = true; // so that the loader hands out VIRTUAL_MODULES
  const { CONFIG_DIR_NAME, getAgentDir } = require("./config.js");
  Object.assign(ofAgent, { CONFIG_DIR_NAME, getAgentDir }, core("extensions/types"), core("tools/truncate"));
}
