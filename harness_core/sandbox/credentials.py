"""Keeping credentials, the harness's and the person's, out of what a program is given."""

import os
import re
from collections.abc import Collection, Mapping

from harness_core.ports.presets import KEY_VARIABLES
from harness_core.redaction import without_credentials

_OWN = r"HARNESS_\w*(KEY|TOKEN|SECRET|PASSWORD|DATABASE)|BRAVE_API_KEY$"
_SHORTEST_KEY = 12
"""A shorter value is a placeholder, such as "none", which other variables may hold by chance."""

_SECRET_NAME = (
    r"(TOKEN|SECRET|PASSWORD|PASSWD|APIKEY|(^|_)(KEY|PASS|PASSPHRASE|CREDENTIAL|AUTH|COOKIE|PAT|DSN|JWT))S?(_|$)"
    r"|_PWD?$|(^|_)OAUTH$|WEBHOOK(_URL)?$"
)
"""The name of a variable, an option or a setting, in upper case."""
_ABOUT_SECRET = (
    r"\w*(TOKENS|_(LIMIT|BUDGET|COUNT|LENGTH|SIZE|TTL|TIMEOUT|LIFETIME|EXPIRY|EXPIRES_IN|SECONDS|MINUTES|DAYS|PORT))"
    r"=\d{1,9}[a-z]?"
    r"|\w*_(TYPE|MODE|METHOD|PROVIDER|BACKEND|ALGORITHM)=[A-Za-z][\w-]{0,15}"
    r"|(?!\w*(SECRET|WEBHOOK|DSN))\w*_(URL|URI|ENDPOINT|HOST|DOMAIN|ISSUER)"
    r"=(https?://)?[a-z\d.-]+(:\d+)?(/[a-z_.-]{1,20}+[\d.]{0,3})*/?"
)
"""A name and a plain value that only say something of one: `TOKEN_LIMIT=4096`, `AUTH_URL=https://example.com/login`."""
_SECRET_VALUE = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|\b(gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|A[KS]IA(?![_-])|AIza|eyJhbGci|npm_|hf_)[\w-]{16}"
)
"""The keys of well-known services."""
_SECRET_FIELD = (
    r"(?i:((^|\s)(?!-)|[;?&,])[\w-]*(password|passwd|pwd|token|secret|(account|access|api)[_-]?key)=[^\s;&$]"
    r"|[?&](key|sig)=\w"
    r"""|(password|token|secret|(access|api|private)[_-]?key|auth)["']\s*:\s*["'][^"'$]"""
    r"""|authorization["']?\s*[:=]\s*["']?\w|bearer \w{8})"""
)
"""In a connection string, a URL's query, JSON or a header."""
_SECRET_SETTING = r"(?i)token|passw|secret|_auth|extraheader|smtppass|helper"
"""Part of the name of a setting of git's or npm's that is a credential, or leads to one."""
_WORD = r"""(?:"[^"]*+"|'[^']*+'|\\.|\S)++"""
_OPTION = (
    r"""(?<!\S)(?P<quote>["'])?(?:-D|--?)(?P<name>[\w.:-]++)(?:=|\s++(?!["']?-))"""
    rf"""(?P<value>(?(quote)[^"']*+["']|{_WORD}))"""
)
_P_OPTION = r"-p(?:threads?|ipe|ie|edantic|rint[0f]?|rune|ath|erm)(?![^\s-])"
"""Those of compilers and `find`."""
_SHORT_PASSWORD = (
    rf"(?<!\S)(?:(sshpass )-p ?|(-u ?\w\S*+ )?(?!{_P_OPTION})-p(?(2)|(?=[A-Z'\"]|[a-z]++\d|\d++[A-Za-z]))){_WORD}"
)
"""MySQL's `-pSECRET`. It follows the user's name, or else looks unlike a word and unlike `-p8080`."""
_CHOICE = r"[^\W_]{1,11}|[a-z_.-]*/[a-z\d_./:-]*"
"""A word or a path, which after a vague name is no credential: `-DSORT_KEY=name`, `--with-auth tests/unit`."""
_SERVICES = """
    SSH_AGENT_PID GPG_AGENT_INFO DBUS_SESSION_BUS_ADDRESS DOCKER_HOST CONTAINER_HOST DISPLAY WAYLAND_DISPLAY XAUTHORITY
    TMUX TMUX_PANE STY XDG_RUNTIME_DIR WSL_INTEROP VSCODE_IPC_HOOK_CLI VSCODE_GIT_IPC_HANDLE GIT_ASKPASS SSH_ASKPASS
    BASH_ENV OP_SESSION BW_SESSION
"""


def shareable_environment(more: Collection[str] = ()) -> dict[str, str]:
    """This process's environment without the harness's own credentials, or any variable that repeats one."""
    environment = dict(os.environ)
    names = [name for name in environment if name in KEY_VARIABLES or name in more or re.match(_OWN, name)]
    keys = [key for key in map(environment.pop, names) if len(key) >= _SHORTEST_KEY]
    return {name: value for name, value in environment.items() if not any(key in value for key in keys)}


def without_secret_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that look like credentials or lead to services, and with none left in an option or URL."""
    kept, services = {}, _SERVICES.split()
    for name, whole in environment.items():
        value = _without_secret_options(whole)
        if name.startswith("GIT_CONFIG_KEY_"):  # git stops if either half of a pair is missing
            kept[name] = "removed.key" if _is_secret_value(without_credentials(value)) else value
        elif name.startswith("GIT_CONFIG_VALUE_"):
            setting = re.sub(r"\..*\.", ".", environment.get(name.replace("VALUE", "KEY"), ""))  # without its URL
            kept[name] = "" if _is_secret_value(value) or _is_secret_setting(f"{setting}={value}") else value
        elif not (_is_secret_value(value) or name in services or _is_secret(name, value)):
            kept[name] = value
    return {name: without_credentials(value) for name, value in kept.items()}


def without_secret_settings(text: str) -> str:
    """A file of settings, such as git's or npm's, without the lines that hold tokens and passwords."""
    lines = r"(?:.*\\\r?\n)*.*"  # a backslash continues one
    return re.sub(lines, lambda line: "" if _is_secret_setting(line[0]) else line[0], without_credentials(text))


def holds_secret(text: str) -> bool:
    """Whether a script, or settings in any format, plainly have a credential in them."""
    assigned = re.findall(r"""\b(\w++)["']?[ \t]*+[=:][ \t]*+["']?[^\s"'$]""", text)
    has_value = re.search(rf"{_SECRET_VALUE}|/t/[\w-]+/", text) or without_credentials(text) != text  # conda has /t/
    return bool(has_value) or any(re.search(_SECRET_NAME, name.upper()) for name in assigned)


def may_hold_secret(text: str) -> bool:
    """For settings that a tool can do without, a doubt is enough."""
    return holds_secret(text) or bool(re.search(r"(?i)token|passw|secret|auth|key", text))


def is_same_secret(given: str, expected: str) -> bool:
    from hmac import compare_digest  # it loads OpenSSL

    return compare_digest(given.encode(), expected.encode())


def _is_secret(name: str, value: str) -> bool:
    """Whether the name says so. A switch or a folder is none all the same: `DISABLE_WEBHOOK`, `HOST_PWD`."""
    if not re.search(_SECRET_NAME, name := name.upper()):
        return False
    return not (_is_switch_or_folder(value) or re.fullmatch(_ABOUT_SECRET, f"{name}={value}"))


def _is_secret_value(value: str) -> bool:
    return bool(re.search(f"{_SECRET_VALUE}|{_SECRET_FIELD}", value))


def _is_switch_or_folder(value: str) -> bool:
    is_switch = value.lower() in ("true", "false", "on", "off", "0", "1")
    return is_switch or (os.path.isabs(value) and os.path.isdir(value))


def _is_secret_setting(line: str) -> bool:
    name, equals, value = map(str.strip, re.sub(r"^@[\w.-]+:", "", line).partition("="))  # npm's scopes have any name
    is_list = value.startswith("[")  # it may go on over more lines, as uv's `cache-keys` does
    is_named = re.search(_SECRET_SETTING, name) or (_is_secret(re.sub(r"\W", "_", name), value) and not is_list)
    if value.startswith("{"):  # a table has settings of its own, and one with a source is named after a package
        is_named = holds_secret(value) or (is_named and not re.search(r"\b(path|git|version)\s*=", value))
    is_heading = name.startswith("[")  # without it, its settings would join the section before
    return bool((equals and is_named) or (re.search(_SECRET_VALUE, line) and not is_heading))


def _without_secret_options(words: str) -> str:
    if "-" not in words:
        return words
    words = re.sub(_OPTION, lambda found: "" if _is_secret_option(found["name"], found["value"]) else found[0], words)
    return re.sub(_SHORT_PASSWORD, r"\1\2", words) if "-p" in words else words


def _is_secret_option(name: str, value: str) -> bool:
    """The last word of its name tells. Java cannot read the certificates that it trusts without their password."""
    name = re.sub(r"[.:-]|(?<=[a-z])(?=[A-Z])", "_", name).upper()
    if re.search("^NO_|(^|_)MAX_|TRUST_STORE_PASSWORD", name) or os.path.isfile(value) or _is_switch_or_folder(value):
        return False
    if re.search("(^|_)(KEYS?|O?AUTH|TOKENS)$", name) and not re.search("API|ACCESS|SECRET|PRIVATE", name):
        return not re.fullmatch(_CHOICE, value)
    return _is_secret(f"_{name.rpartition('_')[2]}", value) or bool(re.search("AC(CESS|COUNT)KEY$|^SONAR_LOGIN$", name))
