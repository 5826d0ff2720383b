"""The built-in model providers. A turn imports only the one that it uses."""

from collections.abc import Iterator

from hookspecs import Account, Chunk, Context, Host, ModelInfo, ModelRequest, RegisterModel, hookimpl
from plugins_builtin.models.local import LocalModels, release
from plugins_builtin.models.services import SERVICES


@hookimpl
def register_models(register: RegisterModel) -> None:
    for name, dialect in SERVICES.items():
        describe = _describe if dialect.cuts_silently else None
        register(_stream, name=name, describe=describe, models=_models, sign_in=dialect.sign_in)
    local = LocalModels()
    register(local.stream, name="local", describe=local.describe, models=local.models)


@hookimpl
def session_ended(host: Host) -> None:
    release(host)


def _stream(request: ModelRequest, ctx: Context, host: Host) -> Iterator[Chunk]:
    from plugins_builtin.models.client import stream

    return stream(request, ctx, host)


def _describe(model: str, account: Account, host: Host) -> ModelInfo:
    from plugins_builtin.models.endpoint import endpoint_for

    return endpoint_for(account, host).describe(model)


def _models(account: Account, host: Host) -> list[ModelInfo]:
    from plugins_builtin.models.endpoint import endpoint_for
    from plugins_builtin.models.listing import models_at

    return models_at(endpoint_for(account, host))
