// Models. A request with no key of the extension's own is made by the harness.

import { ai, whenLoaded } from "./pi.mjs";
import { askLater, state } from "./wire.mjs";

const NO_KEY = "kept-by-the-harness";

function streamOfOurs(model, context) {
  const stream = ai.createAssistantMessageEventStream();
  const about = { role: "assistant", api: model.api, provider: model.provider, model: model.id, timestamp: Date.now() };
  const counts = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const base = { ...about, content: [], usage: { ...counts, totalTokens: 0, cost: { ...counts, total: 0 } } };
  const system = context.systemPrompt ?? ai.getCurrentSystemPrompt(context.messages);
  askLater("complete", system, context.messages.filter(({ role }) => role !== "system")).then(
    (text) => {
      const message = { ...base, content: [{ type: "text", text }], stopReason: "stop" };
      stream.push({ type: "text_delta", contentIndex: 0, delta: text, partial: message });
      stream.push({ type: "done", reason: "stop", message });
    },
    ({ message }) =>
      stream.push({ type: "error", reason: "error", error: { ...base, stopReason: "error", errorMessage: message } }),
  );
  return stream;
}

whenLoaded(() => {
  for (const real of [...ai.getApiProviders(), { api: "harness" }]) {
    const either = (name) => (model, context, options) =>
      real[name] && options?.apiKey && options.apiKey !== NO_KEY
        ? real[name](model, context, options)
        : streamOfOurs(model, context);
    ai.registerApiProvider({ api: real.api, stream: either("stream"), streamSimple: either("streamSimple") });
  }
});

const find = (provider, id) => ({ ...state().model, provider, id, name: id });
const current = () => [state().model].filter(Boolean);
export const modelRegistry = {
  find,
  findOfType: (type, provider, id) => (type === "chat" ? find(provider, id) : undefined),
  getAll: current,
  getAvailable: current,
  getError: () => undefined,
  getProvider: (id) => ({ id, stream: streamOfOurs, streamSimple: streamOfOurs }),
  getRegisteredProviderIds: () => [],
  getRegisteredProviderConfig: () => undefined,
  getProviderAuthStatus: () => ({ configured: true }),
  getProviderDisplayName: (provider) => provider,
  hasConfiguredAuth: () => true,
  isUsingOAuth: () => false,
  refresh: async () => ({}),
  getApiKey: async () => NO_KEY,
  getApiKeyForProvider: async () => NO_KEY,
  getApiKeyAndHeaders: async () => ({ ok: true, apiKey: NO_KEY, headers: {} }),
  stream: streamOfOurs,
  streamSimple: streamOfOurs,
  complete: (model, context) => streamOfOurs(model, context).result(),
};

/** Those that extensions have registered, by name. */
export const providers = new Map();

/** A request to one of them, with the account that the harness has for it. */
export function requestTo(provider, id, context, { apiKey, url }) {
  const { models = [], streamSimple, ...config } = providers.get(provider);
  const model = { ...state().model, api: config.api, baseUrl: undefined, provider, id };
  Object.assign(model, models.find((each) => each.id === id));
  model.baseUrl = url ?? model.baseUrl ?? config.baseUrl;
  const own = config.apiKey?.replace(/\$\{?(\w+)\}?/g, (_, name) => process.env[name] ?? "");
  const options = { apiKey: apiKey || own || "none", headers: config.headers };
  return streamSimple?.(model, ai.normalizeContext(context), options) ?? ai.streamSimple(model, context, options);
}
