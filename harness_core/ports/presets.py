"""The model services that the harness knows by name, and the environment variables that lead to them.

How each one is spoken to is the `models` plugin's own table.
"""

from hookspecs.frozen import Frozen


class Preset(Frozen, frozen=True):
    """A service's address and variables, which are those of its own SDK. `prices` is its id in genai-prices."""

    url: str | None
    """None where it depends on the customer or the region."""
    key_variable: str | None
    url_variable: str
    prices: str | None = None
    token_variable: str | None = None
    """It holds a bearer token."""
    header_variables: dict[str, str] = {}
    """The header that each one holds. For "", it holds whole lines of `Name: value`."""
    is_cloud: bool = False
    """Whether its cloud's library finds credentials for an account that has no key."""
    needs_url: bool = False
    prefers_token: bool = False
    """Whether the token is used, and not the key, when both variables are set."""
    fallback_key_variable: str | None = None
    """A key that the maker's other services share. It is used only if the person has given no other."""
    host_variable: str | None = None
    """It holds `[SCHEME://][HOST][:PORT][/PATH]`, which the service's server reads too. `url_variable` wins."""

    @property
    def needs_key(self) -> bool:
        return bool(self.key_variable) and not self.is_cloud

    @property
    def account_variables(self) -> list[str]:
        """Any of these makes the account Default, and puts it before the stored ones."""
        return [name for name in (self.key_variable, self.token_variable, self.url_variable) if name]

    @property
    def variables(self) -> list[str]:
        fallbacks = filter(None, (self.fallback_key_variable, self.host_variable))
        return [*self.account_variables, *fallbacks, *self.header_variables]


_OPENAI = Preset(
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "openai",
    header_variables={"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"},
)
_AZURE = Preset(
    None,
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_ENDPOINT",
    "azure",
    "AZURE_OPENAI_AD_TOKEN",
    is_cloud=True,
    needs_url=True,
    prefers_token=True,
)
_CLAUDE_HEADERS = {"ANTHROPIC_CUSTOM_HEADERS": ""}
_BEDROCK = Preset(
    None, "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", "aws", None, _CLAUDE_HEADERS, is_cloud=True
)

PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "anthropic",
        "ANTHROPIC_AUTH_TOKEN",
        _CLAUDE_HEADERS,
    ),
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "azure": _AZURE,
    "azure-chat": _AZURE,
    "bedrock": _BEDROCK,
    "bedrock-mantle": _BEDROCK.replace(url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL"),
    "cerebras": Preset("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", "CEREBRAS_BASE_URL", "cerebras"),
    "deepseek": Preset("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL", "deepseek"),
    "fireworks": Preset(
        "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", "FIREWORKS_BASE_URL", "fireworks"
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "GEMINI_BASE_URL",
        "google",
        fallback_key_variable="GOOGLE_API_KEY",
    ),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY", "GROQ_BASE_URL", "groq"),
    "lmstudio": Preset("http://127.0.0.1:1234/v1", None, "LMSTUDIO_BASE_URL"),
    "mistral": Preset("https://api.mistral.ai/v1", "MISTRAL_API_KEY", "MISTRAL_BASE_URL", "mistral"),
    "ollama": Preset("http://127.0.0.1:11434/v1", None, "OLLAMA_BASE_URL", host_variable="OLLAMA_HOST"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "openrouter"),
    "together": Preset("https://api.together.xyz/v1", "TOGETHER_API_KEY", "TOGETHER_BASE_URL", "together"),
    "vertex": Preset(None, None, "ANTHROPIC_VERTEX_BASE_URL", "google", None, _CLAUDE_HEADERS, is_cloud=True),
    "xai": Preset("https://api.x.ai/v1", "XAI_API_KEY", "XAI_BASE_URL", "x-ai"),
}

KEY_VARIABLES = frozenset(
    name
    for preset in PRESETS.values()
    for name in (preset.key_variable, preset.token_variable, preset.fallback_key_variable)
    if name
) | {*_CLAUDE_HEADERS}
"""Every variable that a model's credentials are read from. The agent's shell gets none of them."""
