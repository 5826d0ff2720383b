"""What is known of a model: the person's word, then the provider's, the service's own list, and published prices."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness_core.models.accounts import AccountEntry
from harness_core.models.provider import Provider
from harness_core.ports.presets import PRESETS
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import stamp
from harness_core.storage.names import file_name
from harness_core.storage.settings import ModelSettings
from hookspecs import ModelError, ModelInfo, Usage
from hookspecs.frozen import Frozen

Rate = tuple[tuple[int, float], ...]
"""US dollars for a million tokens, each for requests with more than that many input tokens, from the smallest up."""

FREE: Rate = ((0, 0.0),)
_KINDS = "input", "output", "cache_read", "cache_write"
_OLLAMA_CLOUD_TAG = r"(?i):(.*-)?cloud$"
_OLLAMA_CLOUD_URL = r"(?i)https?://(\w+\.)?ollama\.com\b"


class Published(Frozen, frozen=True, omit_defaults=True):
    """`until` is when the price is due to change."""

    context_window: int | None = None
    input: Rate = ()
    output: Rate = ()
    cache_read: Rate = ()
    cache_write: Rate = ()
    until: float | None = None

    def with_input_price(self, price: float | None) -> Published:
        """Cached tokens cost the same share of this price as they do of the published one."""
        if price is None:
            return self
        base = self.input[0][1] if self.input else 0
        rates = self.cache_read, self.cache_write
        read, write = (((0, rate[0][1] * price / base),) if rate and base else () for rate in rates)
        return self.replace(input=((0, price),), cache_read=read, cache_write=write)

    def cost(self, usage: Usage) -> float | None:
        if not (self.input and self.output):
            return None
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        amounts = (
            (max(usage.input_tokens - read - written, 0), self.input),
            (usage.output_tokens, self.output),
            (read, self.cache_read or self.input),
            (written, self.cache_write or self.input),
        )
        return sum(tokens * _price(rate, usage.input_tokens) for tokens, rate in amounts) / 1e6


class _Cache(Versioned):
    source: str = ""
    models: dict[str, Published] = {}


class Prices:
    def __init__(self, state: Path) -> None:
        self._document = Document(state / "cache/prices.json", _Cache, cache=True)

    def of(self, service: str, url: str, model: str) -> Published:
        """What the service at `url` publishes; for an address that is not known, what `service` does."""
        data = _data_file()
        source, key, kept = str(stamp(data)), f"{service} {url} {model}", self._document.read()
        known = kept.models.get(key) if kept.source == source else None
        if known is None or (known.until and known.until <= time.time()):
            known = _look_up(service, url, model) if _may_list(data, model) else Published()
            with self._document.edit() as kept:
                kept.models = (kept.models if kept.source == source else {}) | {key: known}
                kept.source = source
        return known


@cache
def _data_file() -> Path:
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    return Path(spec.origin).with_name("data.py")


def _price(rate: Rate, input_tokens: int) -> float:
    return next((price for start, price in reversed(rate) if input_tokens > start), rate[0][1])


def _may_list(data: Path, model: str) -> bool:
    """Whether any string in the data starts with the model's first word, which spares most private names the import."""
    words = re.findall(r"[a-z][a-z0-9]*", model.lower())
    return bool(words) and (
        not data.exists() or f"'{words[0]}".encode() in data.read_bytes() or "/" in model or ":" in model
    )


def _look_up(service: str, url: str, name: str) -> Published:
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    service = next((found.id for found in snapshot.providers if re.match(found.api_pattern, url)), service)
    try:
        _, model = snapshot.find_provider_model(name, None, service, None)
    except LookupError:
        return Published()
    today = datetime.now(UTC)
    # Where the price depends on the hour, a budget is safe only with the highest.
    hourly = [vars(model.get_prices(today.replace(hour=hour))) for hour in range(24)]
    prices = max(hourly, key=lambda prices: _rate(prices.get("output_mtok")))
    rates = [_rate(prices.get(f"{kind}_mtok")) for kind in _KINDS]
    if not any(prices.values()):
        rates = [FREE] * 4
    conditions = model.prices if isinstance(model.prices, list) else []
    days = [day for price in conditions if (day := getattr(price.constraint, "start_date", None))]
    changes = [datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() for day in days if day > today.date()]
    return Published(model.context_window, rates[0], rates[1], rates[2], rates[3], min(changes, default=None))


def _rate(price: Any) -> Rate:
    if price is None:
        return ()
    tiers = ((tier.start, float(tier.price)) for tier in getattr(price, "tiers", ()))
    return (0, float(getattr(price, "base", price))), *tiers


class _Listed(Versioned):
    models: dict[str, ModelInfo] = {}


class Listings:
    """The last list of models that each account's service gave."""

    def __init__(self, state: Path) -> None:
        self._named = lru_cache(lambda name: Document(state / f"cache/models/{name}.json", _Listed, cache=True))

    def known(self, entry: AccountEntry, model: str) -> ModelInfo | None:
        return self._document(entry).read().models.get(model)

    def fetch(self, provider: Provider) -> list[ModelInfo]:
        found = provider.models()
        with self._document(provider.entry).edit() as listed:
            listed.models = {info.name: info for info in found}
        return found

    def _document(self, entry: AccountEntry) -> Document[_Listed]:
        return self._named(file_name(f"{entry.id} {entry.url}"))


class ModelFacts:
    def __init__(self, provider: Provider, model: str, said: ModelSettings, listings: Listings, prices: Prices) -> None:
        self._provider = provider
        self._model = model
        self._said = said
        self.reasoning = "none" if said.reasoning == 0 else said.reasoning
        self._listings = listings
        self._prices = prices

    @cached_property
    def info(self) -> ModelInfo:
        """Only a provider that has to asks its server, as Ollama's does."""
        listed = self._listings.known(self._provider.entry, self._model) or ModelInfo()
        sources = self._said, self._provider.describe(self._model), listed
        window = next((s.context_window for s in sources if s.context_window), None) or self._published.context_window
        return ModelInfo(window, next((s.sees_images for s in sources if s.sees_images is not None), None), self._model)

    @cached_property
    def may_see(self) -> bool:
        """False if the model is known to be blind. Where nothing is known yet, this asks the service."""
        if self.info.sees_images is None and self._listings.known(self._provider.entry, self._model) is None:
            with suppress(ModelError):
                self._listings.fetch(self._provider)
                del self.info
        return self.info.sees_images is not False

    def cost(self, usage: Usage) -> float | None:
        """A price in the person's settings wins over what the server says that it charged."""
        said = {kind: ((0, price),) for kind in _KINDS if (price := getattr(self._said, f"{kind}_price")) is not None}
        if not said and usage.cost is not None:
            return usage.cost
        prices = self._published.with_input_price(self._said.input_price).replace(**said) if said else self._published
        return usage.cost if (cost := prices.cost(usage)) is None else cost

    @cached_property
    def _published(self) -> Published:
        if not self._provider.is_built_in:
            return Published()
        preset = PRESETS.get(self._provider.name)
        url = self._provider.entry.url or ""
        if preset is None or preset.prices is None:
            is_hosted = re.search(_OLLAMA_CLOUD_TAG, self._model) or re.match(_OLLAMA_CLOUD_URL, url)
            return Published() if is_hosted and self._provider.name == "ollama" else Published(input=FREE, output=FREE)
        return self._prices.of(preset.prices, url, self._model)
