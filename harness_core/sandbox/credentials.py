"""Keeping credentials, the harness's and the person's, out of what a program is given."""

import os
import re
from collections.abc import Collection, Mapping

from harness_core.ports.presets import KEY_VARIABLES

_OWN = r"HARNESS_\w*(KEY|TOKEN|SECRET|PASSWORD|DATABASE)|BRAVE_API_KEY$"
_SHORTEST_KEY = 12
"""A shorter value is a placeholder, such as "none", which other variables may hold by chance."""

_SECRET_NAME = (
    r"(^|_)(\w*(TOKEN|SECRET|PASSWORD|PASSWD|APIKEY)|KEY|PASS|PASSPHRASE|CREDENTIAL|AUTH|COOKIE|PAT|DSN|JWT)S?(_|$)"
    r"|_PWD?$|WEBHOOK(_URL)?$"
)
_SECRET_VALUE = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|\b(gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|A[KS]IA(?![_-])|AIza|eyJhbGci|npm_|hf_)[\w-]{16}"
)
_SECRET_FIELD = (
    r"(?i:((^|\s)(?!-)|[;?&,])[\w-]*(password|passwd|pwd|token|secret|(account|access|api)[_-]?key)=[^\s;&$]"
    r"|[?&](key|sig)=\w"
    r"""|(password|token|secret|(access|api|private)[_-]?key|auth)["']\s*:\s*["'][^"'$]"""
    r"""|authorization["']?\s*[:=]\s*["']?\w|bearer \w{8})"""
)
"""In a connection string, a URL's query, JSON or a header."""
_OPTION = (
    r"""(?<!\S)(?P<quote>["'])?(?:-D|--?)(?P<name>[\w.-]++)(?:=|\s++(?!["']?-))"""
    r"""(?P<value>(?(quote)[^"']*+["']|(?:"[^"]*+"|'[^']*+'|\\.|\S)++))"""
)
_SECRET_SETTING = r"(?im)^[^=\n]*(token|passw|secret|_auth|extraheader|smtppass|helper)[^=\n]*=(.*\\\r?\n)*.*$"
_USER_IN_URL = r"(?<=://)[^/\s@]*:[^/\s@]*@|(?<=https://)[^/\s@]+@"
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
        value = re.sub(_OPTION, _unless_secret, whole) if "-" in whole else whole
        has_secret_name = re.search(_SECRET_NAME, name.upper()) and not name.startswith("GIT_CONFIG_KEY_")
        is_secret = (has_secret_name and not _is_plain(value)) or re.search(f"{_SECRET_VALUE}|{_SECRET_FIELD}", value)
        is_dropped = bool(is_secret or name in services)
        if name.startswith("GIT_CONFIG_VALUE_"):
            key = environment.get(name.replace("VALUE", "KEY"), "")
            if is_dropped or re.match(_SECRET_SETTING, f"{key}="):
                value, is_dropped = "", False  # git stops at a key with no value
        if not is_dropped:
            kept[name] = re.sub(_USER_IN_URL, "", value) if "@" in value else value
    return kept


def _unless_secret(option: re.Match[str]) -> str:
    """The last word of its name tells. Java cannot read the certificates that it trusts without their password."""
    name = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", option["name"]).upper()
    last = f"_{name.rpartition('_')[2]}"
    is_named = re.search(_SECRET_NAME, last) or re.search("(ACCESSKEY|ACCOUNTKEY|^SONAR_LOGIN)$", name)
    is_harmless = re.search("^NO_|(^|_)MAX_|TRUST_STORE_PASSWORD", name) or os.path.isfile(option["value"])
    is_vague = re.search("(^|_)(KEYS?|AUTH|TOKENS)$", name) and not re.search("API|ACCESS|SECRET|PRIVATE", name)
    is_choice = is_vague and option["value"].isalnum() and len(option["value"]) < _SHORTEST_KEY  # `-DSORT_KEY=name`
    return "" if is_named and not (is_harmless or is_choice or _is_plain(option["value"])) else option[0]


def _is_plain(value: str) -> bool:
    """A switch or a folder is no credential, whatever its name: `DISABLE_WEBHOOK`, `HOST_PWD`."""
    is_switch = value.lower() in ("true", "false", "on", "off", "0", "1")
    return is_switch or (os.path.isabs(value) and os.path.isdir(value))


def is_same_secret(given: str, expected: str) -> bool:
    from hmac import compare_digest  # it loads OpenSSL

    return compare_digest(given.encode(), expected.encode())


def holds_secret(text: str) -> bool:
    """Whether a script, or settings in any format, plainly have a credential in them."""
    assigned = re.findall(r"""\b(\w++)["']?[ \t]*+[=:][ \t]*+["']?[^\s"'$]""", text)
    has_value = re.search(rf"{_SECRET_VALUE}|{_USER_IN_URL}|/t/[\w-]+/", text)  # the last is conda's form
    return bool(has_value) or any(re.search(_SECRET_NAME, name.upper()) for name in assigned)


def may_hold_secret(text: str) -> bool:
    """For settings that a tool can do without, a doubt is enough."""
    return holds_secret(text) or bool(re.search(r"(?i)token|passw|secret|auth|key", text))


def without_secret_settings(text: str) -> str:
    """A file of settings, such as git's or npm's, without its tokens and passwords."""
    return re.sub(_SECRET_SETTING, "", re.sub(_USER_IN_URL, "", text))
