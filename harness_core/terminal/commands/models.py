"""`/model`, `/effort`, and the first start."""

import os
import sys
from functools import partial

from harness_core.api.methods.models import ModelView, ProviderView
from harness_core.display.amounts import rounded, shortened
from harness_core.display.safe import one_line
from harness_core.errors import HarnessError
from harness_core.sandbox import browser
from harness_core.terminal.chat import Chat
from harness_core.terminal.dialogs import OFF, ON, MenuItem
from harness_core.terminal.painter import text
from hookspecs.models import REASONING_LEVELS

_ELSEWHERE = MenuItem("", "Another provider, or sign in…")
_LOG_IN = MenuItem(object(), "Log in with a browser…")
_REASON = 160
_TYPED = "Enter uses what you typed."
_OWN_ADDRESS = ("openai-chat", "azure", "azure-chat")
_ABOUT = {"openai-chat": "any compatible server", "local": "runs on this machine, after a download"}


def first_start(chat: Chat) -> None:
    chat.page.show(text(("title", "Welcome."), " Choose where your model runs. /model changes it later."))
    if not _from_provider(chat, save=True):
        chat.page.note("No model is chosen yet. Type /model when you are ready.", "warning")


def choose(chat: Chat, model: str) -> None:
    if model:
        _use(chat, model, save=False)
        return
    found = chat.wait_for("Asking for the models", chat.harness.models.list)
    for problem in found.problems:
        chat.page.note(shortened(one_line(problem), _REASON), "warning")
    options = [*(_option(chat, view) for view in found.models), _ELSEWHERE]
    at = next((index for index, one in enumerate(options) if one.value == chat.status.model), 0)
    prompt = "type to filter, or PROVIDER:NAME"
    picked = chat.pick(
        "Models", options, at=at, keys={"tab": "also makes it the default"}, prompt=prompt, takes_text=_TYPED
    )
    if picked:
        save = picked.key == "tab" or not chat.harness.models.get_default()
        if picked.value:
            _use(chat, picked.value, save=save)
        else:
            _from_provider(chat, save=save)


def choose_effort(chat: Chat, effort: str) -> None:
    if not effort:
        options = [
            MenuItem("default", "default", "as the settings say"),
            *(MenuItem(one, one) for one in REASONING_LEVELS),
        ]
        at = next((index for index, one in enumerate(options) if one.value == chat.status.effort), 0)
        effort = chat.choose("Reasoning effort", options, at=at, prompt="or a number of tokens", takes_text=_TYPED)
    if effort:
        chat.use_effort(effort)
        chat.page.note(f"The effort in this session is {chat.status.effort or 'the default'}.", "success")


def _use(chat: Chat, model: str, *, save: bool, account_id: str | None = None) -> None:
    chat.harness.models.describe(model)
    if save:
        chat.harness.models.set_default(model)
    if account_id or model.partition(":")[0] != chat.status.model.partition(":")[0]:
        chat.options["account_id"] = account_id
    chat.options["model"] = model
    chat.use_model(model)
    chat.page.note(f"The model is {model}" + (", and it is saved as the default." if save else "."), "success")


def _from_provider(chat: Chat, *, save: bool) -> bool:
    """Lead from a provider through an account to a model. The result says whether one was chosen."""
    while True:
        providers = sorted(chat.harness.models.providers(), key=lambda one: not (one.ready and one.key_variable))
        if (provider := chat.choose("Providers", list(map(_provider_option, providers)))) is None:
            return False
        with chat.showing_errors():
            account_id = _account(chat, provider)
            if account_id is not None and (model := _model(chat, provider, account_id)):
                _use(chat, model, save=save, account_id=account_id or None)
                return True


def _account(chat: Chat, provider: ProviderView) -> str | None:
    """The id of the account to use, "" for the provider's usual one, or None to go back."""
    if provider.ready and not provider.key_variable and not provider.offers_login:
        return ""
    known = [one for one in chat.harness.accounts.list() if one.provider == provider.name]
    name = f"{provider.name} {len(known) + 1}" if known else None
    options = [MenuItem(one.id, one.name, f"{one.health} · {one.url or ''}") for one in known]
    if provider.offers_login:
        options.append(_LOG_IN)
    if options:
        id = chat.choose(f"Accounts for {provider.name}", [*options, MenuItem("", "Sign in with a key…")])
        if id is _LOG_IN.value:
            return _log_in(chat, provider, name)
        if id != "":
            return None if id is None else str(id)
    return _sign_in(chat, provider, name)


def _sign_in(chat: Chat, provider: ProviderView, name: str | None) -> str | None:
    url = chat.ask("The server's address", provider.url or "") if provider.name in _OWN_ADDRESS else ""
    if url is None or (key := chat.ask(f"Your key for {provider.name}; it stays on this device", secret=True)) is None:
        return None
    with chat.busy("Checking the key"):
        account = chat.harness.accounts.add(provider.name, key=key or None, name=name, url=url or None)
    doubt = " The key could not be checked." if account.error else ""
    chat.page.note(f"Signed in to {provider.name}.{doubt}", "success")
    return account.id


def _log_in(chat: Chat, provider: ProviderView, name: str | None) -> str:
    def show(url: str, code: str | None) -> None:
        chat.page.show_unwrapped(text(one_line(f"Open {url} and enter the code {code}" if code else f"Open {url}")))
        if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():  # no text browser
            browser.open_page(url)

    chat.screen.release()
    with chat.interruptible("Waiting for the login") as cancel:
        account = chat.harness.accounts.login(provider.name, name=name, on_url=show, cancel=cancel)
    chat.page.note(f"Logged in to {provider.name}.", "success")
    return account.id


def _model(chat: Chat, provider: ProviderView, account_id: str) -> str | None:
    try:
        listing = partial(chat.harness.models.list, provider.name, account_id or None)
        models = chat.wait_for("Asking for the models", listing).models
    except HarnessError as error:
        chat.page.note(f"There is no list of its models. {shortened(one_line(str(error)), _REASON)}", "warning")
        models = []
    options, prompt = [_option(chat, view) for view in models], "type to filter, or a model's name"
    if (picked := chat.pick(f"Models of {provider.name}", options, prompt=prompt, takes_text=_TYPED)) is None:
        return None
    return f"{provider.name}:{picked.value.removeprefix(f'{provider.name}:')}"


def _option(chat: Chat, model: ModelView) -> MenuItem:
    facts = [f"{rounded(model.context_window)} tokens"] if model.context_window else []
    if model.sees_images:
        facts.append("images")
    return MenuItem(model.id, model.id, " · ".join(facts), ON if model.id == chat.status.model else ("", " "))


def _provider_option(provider: ProviderView) -> MenuItem:
    if provider.ready and provider.key_variable:
        return MenuItem(provider, provider.name, "signed in", ON)
    needs = f"needs no key · {provider.url or provider.plugin_id}" if provider.ready else "needs a key"
    return MenuItem(provider, provider.name, _ABOUT.get(provider.name, needs), OFF)
