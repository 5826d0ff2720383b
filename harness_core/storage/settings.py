"""`config/settings.toml`: a person's choices."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.document import FORMAT_VERSION, check_version
from harness_core.storage.files import CachedFile, locked, past_link, write_atomic
from harness_core.storage.text import read_toml
from hookspecs.models import ReasoningLevel

Seconds = Annotated[float, msgspec.Meta(gt=0, le=7 * 86400)]
Price = Annotated[float, msgspec.Meta(ge=0)]


class ModelSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a person knows of a model. Prices are in US dollars for a million tokens."""

    context_window: Annotated[int, msgspec.Meta(gt=0)] | None = None
    sees_images: bool | None = None
    reasoning: ReasoningLevel | Annotated[int, msgspec.Meta(ge=0)] | None = None
    input_price: Price | None = None
    output_price: Price | None = None
    cache_read_price: Price | None = None
    cache_write_price: Price | None = None


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: int = FORMAT_VERSION
    model: str | None = None
    model_retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 4
    models: dict[str, ModelSettings] = {}
    hook_timeout: Seconds = 30
    max_workers: Annotated[int, msgspec.Meta(ge=1)] = 256
    question_timeout: Seconds = 3600
    checkpoint_megabytes: Annotated[int, msgspec.Meta(ge=0)] = 1024
    theme: str | None = None
    plugins: dict[str, dict[str, Any]] = {}


class SettingsFile:
    def __init__(self, data_root: Path) -> None:
        self.path = data_root / "config/settings.toml"
        self._cached = CachedFile(self.path, self._load)

    def read(self) -> Settings:
        return self._cached.read()

    def _load(self) -> Settings:
        settings = read_toml(self.path, Settings, StorageError) if self.path.exists() else Settings()
        check_version(settings.version, self.path)
        return settings

    @contextmanager
    def edit(self) -> Iterator[MutableMapping[str, Any]]:
        """Change the file, keeping its comments and layout."""
        import tomlkit

        with locked(self.path):
            self.read()
            text = self.path.read_text("utf-8-sig") if self.path.exists() else f"version = {FORMAT_VERSION}\n"
            document = tomlkit.parse(text)
            yield document
            write_atomic(past_link(self.path), tomlkit.dumps(document).encode())
