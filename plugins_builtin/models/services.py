"""How the services differ, as a table. No other code asks which service or model it is talking to.

A request's dialect is its provider's row, then each rule for its model's family, then what `lessons` has learnt.
tests/strict_services.py names the source of each rule.
"""

from functools import lru_cache
from typing import Any, Literal

from hookspecs.frozen import Frozen
from hookspecs.models import REASONING_LEVELS, SignIn

_LOW_TO_HIGH = ("low", "medium", "high")
_PLAIN_ID = r"[A-Za-z0-9_-]{1,40}"


class Dialect(Frozen, frozen=True, rename=None):
    """What one model at one service accepts."""

    format: Literal["anthropic", "openai_chat", "openai_responses"] = "openai_chat"
    """The module that speaks to it."""
    endpoint: str = "endpoint.Endpoint"
    """The class that addresses and signs its requests."""
    key_header: str = "Authorization"
    on_device: bool = False
    """Whether requests to this machine go round any proxy."""
    sign_in: SignIn | None = None
    cuts_silently: bool = False
    """Whether it shortens a prompt that is too long, so that its window has to be asked for."""
    describes_models: bool = False
    """Whether its list of models says how each one thinks, or how much it may write."""

    call_id: str = r".{1,40}"
    """The pattern of a call's id."""
    alternates: bool = False
    """Whether a user's message may follow only a reply."""
    text_with_calls: bool = True
    """Whether a reply may hold both."""
    past_reasoning: Literal["as_given", "always", "never"] = "as_given"
    """When a reply goes back with its reasoning. "always" means `reasoning_content`, even if it is empty."""
    signs_calls: bool = False
    """Whether the first call of each reply must carry Gemini's thought signature."""
    image_types: tuple[str, ...] = ("image/png", "image/jpeg", "image/gif", "image/webp")
    max_image: int | None = None
    """Characters of base64."""
    schemas: Literal["json", "openapi"] = "json"
    argument_name: str | None = None
    """The pattern of the names of a tool's arguments."""
    output_schemas: Literal["always", "without_tools", "never"] = "without_tools"
    """When it can hold the answer to a schema. Many servers refuse one beside tools, or then let no tool be called."""

    efforts: tuple[str, ...] = REASONING_LEVELS
    thinking: tuple[str, ...] = ()
    """The values of `thinking.type`."""
    summarises: bool = True
    """Whether a summary of the reasoning may be asked for."""
    limit_field: str = "max_tokens"
    max_output: int | None = None
    stream_options: bool = True
    cache_control: bool = False
    """Whether a Chat Completions request must ask for caching."""
    cache_key_field: str | None = None
    cache_key_header: str | None = None
    """Where a request names its session, so that it reaches the server that has cached the earlier ones."""


_CLAUDE = Dialect(
    "anthropic",
    key_header="x-api-key",
    call_id=r"[A-Za-z0-9_-]{1,64}",
    max_image=5 << 20,
    output_schemas="always",
    argument_name=r"[A-Za-z0-9_.-]{1,64}",
    efforts=(*_LOW_TO_HIGH, "xhigh", "max"),
    thinking=("adaptive", "enabled", "disabled", "between_tools"),
)
_RESPONSES = Dialect(
    "openai_responses", call_id=r"[A-Za-z0-9_-]{1,64}", output_schemas="always", cache_key_field="prompt_cache_key"
)
_CHAT = Dialect(limit_field="max_completion_tokens", output_schemas="always")
_AZURE = {"endpoint": "clouds.Azure", "key_header": "api-key"}
MISTRAL = {"call_id": r"[A-Za-z0-9]{9}", "alternates": True}
"""What Mistral's tokenizers demand, wherever they run."""

SERVICES = {
    "anthropic": _CLAUDE.replace(endpoint="endpoint.Anthropic", describes_models=True),
    "openai": _RESPONSES,
    "openai-chat": _CHAT,
    "azure": _RESPONSES.replace(**_AZURE),
    "azure-chat": _CHAT.replace(**_AZURE),
    "bedrock": _CLAUDE.replace(endpoint="clouds.Bedrock", key_header="Authorization"),
    "bedrock-mantle": _CLAUDE.replace(endpoint="clouds.BedrockMantle", key_header="Authorization"),
    "cerebras": Dialect(efforts=("none", *_LOW_TO_HIGH, "max")),
    "deepseek": Dialect(
        past_reasoning="always",
        output_schemas="never",
        efforts=("low", "high", "max"),
        thinking=("enabled", "disabled"),
    ),
    "fireworks": Dialect(efforts=("none", *_LOW_TO_HIGH), cache_key_field="prompt_cache_key"),
    "gemini": Dialect(
        schemas="openapi",
        signs_calls=True,
        image_types=("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif"),
        efforts=_LOW_TO_HIGH,
    ),
    "groq": Dialect(efforts=("none", *_LOW_TO_HIGH)),
    "lmstudio": Dialect(on_device=True),
    "mistral": Dialect(describes_models=True, stream_options=False, cache_key_field="prompt_cache_key").replace(
        **MISTRAL
    ),
    "ollama": Dialect(
        endpoint="ollama.Ollama",
        cuts_silently=True,
        on_device=True,
        image_types=("image/png", "image/jpeg", "image/webp"),
        schemas="openapi",
        efforts=("none", *_LOW_TO_HIGH, "max"),
    ),
    "openrouter": Dialect(
        describes_models=True, sign_in=SignIn("auth/keys", "/auth", flow="key"), cache_key_field="session_id"
    ),
    "together": Dialect(efforts=_LOW_TO_HIGH),
    "vertex": _CLAUDE.replace(endpoint="clouds.Vertex", key_header="Authorization"),
    "xai": Dialect(
        output_schemas="always",
        image_types=("image/png", "image/jpeg"),
        efforts=("none", *_LOW_TO_HIGH),
        cache_key_header="x-grok-conv-id",
    ),
}

EMBEDDED = Dialect(on_device=True)
"""The llama.cpp server behind `local:`."""


class _Family(Frozen, frozen=True):
    """The models whose `/NAME/` holds one of the `words`, at the providers that are named or else at any."""

    words: str
    changes: dict[str, Any]
    providers: str = ""

    def holds(self, provider: str, model: str) -> bool:
        if self.providers and provider not in self.providers.split():
            return False
        name = f"/{model.lower()}/"
        return any(word in name for word in self.words.split())


_ANTHROPIC = "anthropic bedrock bedrock-mantle vertex"
_OPENAI = "openai openai-chat azure azure-chat"
_GATEWAYS = "openai-chat openrouter"
_NOT_OPENAIS = "llama qwen stral mixtral pixtral gemma gemini deepseek gpt-oss glm kimi minimax phi- granite nemo gguf"

_FAMILIES = (
    _Family("stral mixtral pixtral", MISTRAL),
    _Family("gemma", {"alternates": True}),
    _Family("gemini", {"schemas": "openapi"}),
    _Family("deepseek", {"past_reasoning": "always"}, "openai-chat"),
    _Family("claude", {"call_id": _PLAIN_ID, "argument_name": _CLAUDE.argument_name}, _GATEWAYS),
    _Family(_NOT_OPENAIS, {"output_schemas": "without_tools"}, _OPENAI),
    _Family(
        "/openai/gpt-4o /openai/gpt-4.1 /openai/gpt-5 /openai/gpt-6 /openai/o",
        {"output_schemas": "always"},
        "openrouter",
    ),
    _Family("/gpt-3 /gpt-4/ /gpt-4-", {"output_schemas": "never"}, _OPENAI),
    _Family("claude-3 -4-0 -4-2025 -4@", {"output_schemas": "never"}, _ANTHROPIC),
    _Family("/anthropic/ /~anthropic/", {"cache_control": True}, "openrouter"),
    _Family("/llama /meta-llama/ /gpt-3 /gpt-4 /gpt-5-chat", {"efforts": ()}),
    _Family("gpt-oss", {"efforts": _LOW_TO_HIGH}),
    _Family("/o1 /o3 /o4", {"efforts": _LOW_TO_HIGH}, _OPENAI),
    _Family("/gpt-5/ /gpt-5-2 /gpt-5-mini /gpt-5-nano", {"efforts": ("minimal", *_LOW_TO_HIGH)}, _OPENAI),
    _Family("/gpt-5.", {"efforts": ("none", *_LOW_TO_HIGH, "xhigh")}, _OPENAI),
    _Family("/gpt-5.1/ /gpt-5.1-", {"efforts": ("none", *_LOW_TO_HIGH)}, _OPENAI),
    _Family("/gpt-5.6 /gpt-6", {"efforts": ("none", *_LOW_TO_HIGH, "xhigh", "max")}, _OPENAI),
    _Family("-2.5- -3-flash -3.5-flash -3.6-flash flash-lite", {"efforts": ("minimal", *_LOW_TO_HIGH)}, "gemini"),
    _Family("-2.5-flash", {"efforts": ("none", "minimal", *_LOW_TO_HIGH)}, "gemini"),
    _Family("-4-hydrogen -4-neon", {"efforts": (*_LOW_TO_HIGH, "xhigh")}, "gemini"),
    _Family("/gemma-4", {"efforts": ("minimal", "high")}, "gemini"),
    _Family("qwen3-32b", {"efforts": ("none", "default")}, "groq"),
    _Family("grok-3-mini", {"efforts": ("none", "low", "high")}, "xai"),
    _Family("grok-4.5 grok-4.6 grok-4.7", {"efforts": (*_LOW_TO_HIGH, "xhigh")}, "xai"),
    _Family("/grok-4/ grok-4.20 grok-code", {"efforts": ()}, "xai"),
    _Family("claude-3 -4-0 -4-1 -4-2025 -4@ -4-5", {"thinking": ("enabled", "disabled"), "efforts": ()}, _ANTHROPIC),
    _Family("claude-3-5", {"thinking": (), "max_output": 8192}, _ANTHROPIC),
    _Family("claude-3-haiku claude-3-opus", {"thinking": (), "max_output": 4096}, _ANTHROPIC),
    _Family("-4-6", {"efforts": (*_LOW_TO_HIGH, "max")}, _ANTHROPIC),
    _Family("-4-7 -4-8 opus-5 sonnet-5 haiku-5", {"thinking": ("adaptive", "disabled")}, _ANTHROPIC),
    _Family("sonnet-5-5 sonnet-5-6", {"thinking": ("adaptive", "between_tools")}, _ANTHROPIC),
    _Family("opus-5-5 opus-5-6 claude-fable claude-mythos", {"thinking": ("adaptive",)}, _ANTHROPIC),
)


@lru_cache
def dialect_of(provider: str, model: str) -> Dialect:
    dialect = SERVICES.get(provider, EMBEDDED)
    for family in _FAMILIES:
        if family.holds(provider, model):
            dialect = dialect.replace(**family.changes)
    return dialect
