"""Package managers work once their host is allowed. The registry is a folder that the test serves."""

import hashlib
import io
import json
import os
import pwd
import shutil
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import uv

from harness_core import network
from harness_core.sandbox import credentials

both = pytest.mark.parametrize("box", ["bubblewrap", "Landlock"], indirect=True)


@pytest.fixture
def registry(box, monkeypatch):
    """The URL at which `box.outside` is served, under a name that only the proxy can resolve."""
    monkeypatch.setattr(network, "resolve", lambda host, port: {"registry.test": ["127.0.0.1"]}[host])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=box.outside)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        box.allowed.add(host := f"registry.test:{server.server_address[1]}")
        yield f"http://{host}"
        server.shutdown()
    assert {asked for asked, *_ in box.asked} == {host}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return hashlib.sha256(path.read_bytes()).hexdigest()


def tarball(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@both
def test_a_tool_keeps_the_persons_registry_unless_a_credential_would_come_with_it(box):
    put(box.home / ".config/go/env", "GOPROXY=https://me:hush@go.test\n")
    put(box.home / ".yarnrc.yml", "npmRegistryServer: https://npm.test\n")
    put(box.home / ".yarnrc", '"//npm.test/:_authToken" "hush"\n')
    seen = box("cat $GOENV ~/.yarnrc.yml ~/.yarnrc")
    assert "https://go.test" in seen and "https://npm.test" in seen and "hush" not in seen


@both
def test_a_toolchain_outside_the_system_has_its_settings(box, monkeypatch):
    for name in ("brew/bin/x", "brew/etc/gitconfig", "brew/etc/key", "env/bin/x", "env/conda-meta/x", "env/sysroot/x"):
        put(box.outside / name, f"{name}\n")
    monkeypatch.setenv("PATH", f"{box.outside}/brew/bin:{box.outside}/env/bin", prepend=":")
    said = box(f"cd {box.outside}; cat brew/etc/gitconfig brew/etc/key env/sysroot/x 2>/dev/null")
    assert said == "brew/etc/gitconfig\nenv/sysroot/x\n[1]"


@both
def test_conda_is_read_but_for_the_files_that_hold_credentials(box):
    files = {
        ".condarc": "channels:\n  - https://conda.example.invalid/t/private/mine\n",
        "pkgs/urls.txt": "https://me:private@conda.example.invalid/a.conda\n",
        "envs/a/conda-meta/state": '{"env_vars": {"DB_PASSWORD": "private"}}',
        "envs/a/etc/conda/activate.d/mine.sh": "export MY_KEY='private'\n",
        "envs/a/etc/conda/activate.d/gcc.sh": "export CC=gcc SSH_KEY=$KEPT\n",
        "conda-meta/history": "# cmd: conda create\n",
    }
    for name, text in files.items():
        put(box.home / "miniconda3" / name, text)
    said = box(f"cd ~/miniconda3; cat {' '.join(files)} 2>/dev/null")
    assert said == "export CC=gcc SSH_KEY=$KEPT\n# cmd: conda create\n[1]"


@both
def test_pip_and_uv(box, registry, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    put(box.outside / "tiny/tiny-1-py3-none-any.whl", packed.getvalue())
    put(box.home / ".config/pip/pip.conf", f"[global]\nindex-url = {registry}\ntrusted-host = registry.test\n")
    put(box.home / ".config/uv/uv.toml", f'index-url = "{registry}"\n')
    pip = f"{sys.executable} -m venv a && a/bin/pip install -q --disable-pip-version-check tiny && a/bin/python -m tiny"
    assert box(pip) == "installed\n"
    command = uv.find_uv_bin()
    steps = f"{command} venv -qp {sys.executable} && {command} pip install -q tiny && .venv/bin/python -m tiny"
    assert box(steps) == "installed\n"


@both
def test_npm(box, registry):
    need("npm")
    package = {"name": "tiny", "version": "1.0.0", "bin": {"tiny": "cli.js"}}
    files = {"package/package.json": json.dumps(package), "package/cli.js": "#!/usr/bin/env node\nconsole.log('ran')"}
    put(box.outside / "tiny.tgz", tarball(files | {"package/.vscode/settings.json": "{}"}))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{registry}/tiny.tgz"}}}
    put(box.outside / "tiny", json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}))
    put(box.home / ".npmrc", f"registry={registry}\naudit=false\nupdate-notifier=false\n//x/:_authToken=private\n")
    put(box.work / "package.json", "{}")
    assert box(f"npm install --silent --registry={registry} tiny && node_modules/.bin/tiny") == "ran\n"


@both
def test_cargo(box, registry, monkeypatch):
    need("cargo")
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup"))
    monkeypatch.delenv("CARGO_HOME", raising=False)
    files = {"tiny-1.0.0/Cargo.toml": '[package]\nname = "tiny"\nversion = "1.0.0"\n', "tiny-1.0.0/src/lib.rs": ""}
    checksum = put(box.outside / "crates/tiny/1.0.0/download", tarball(files))
    put(box.outside / "config.json", json.dumps({"dl": f"{registry}/crates"}))
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}}
    put(box.outside / "ti/ny/tiny", json.dumps(entry))
    source = f'[source.crates-io]\nreplace-with = "ours"\n[source.ours]\nregistry = "sparse+{registry}/"\n'
    put(box.home / ".cargo/config.toml", source)
    assert box("cargo new -q app && cd app && echo 'tiny = \"1\"' >> Cargo.toml && cargo run -q") == "Hello, world!\n"


def test_maven_and_conda_have_caches_that_they_can_write(box, monkeypatch):
    kept = "-Xmx1g --add-opens java.base/javax.security.auth=ALL-UNNAMED"
    monkeypatch.setenv("MAVEN_OPTS", f"{kept} -Dhttps.proxyPassword=hush")
    seen = box('mkdir -p "${MAVEN_OPTS##*repo.local=}" "$CONDA_PKGS_DIRS" && echo "$MAVEN_OPTS"')
    assert seen.split()[:-1] == kept.split() and "hush" not in seen


@both
def test_installers_have_folders_that_they_can_write_beside_the_persons_toolchains(box):
    put(box.home / ".config/git/ignore", "")
    put(box.home / ".local/share/uv/python/x", "")
    names = "UV_TOOL_DIR UV_TOOL_BIN_DIR UV_CREDENTIALS_DIR DOTNET_CLI_HOME NUGET_PACKAGES NUGET_HTTP_CACHE_PATH"
    names += " R_LIBS WORKON_HOME HATCH_DATA_DIR PIPX_HOME PIPX_BIN_DIR PIPX_MAN_DIR"
    steps = f'for name in {names}; do mkdir -p "${{!name:?}}/made"; done; cat $HATCH_CONFIG'
    steps += f"; {uv.find_uv_bin()} tool dir"
    assert box(f"set -e; {steps}; echo $UV_LINK_MODE").endswith("/cache/files/uv_tool_dir\ncopy\n")


@both
def test_tools_have_folders_of_their_own_unless_they_can_see_into_the_persons(box, monkeypatch):
    monkeypatch.delenv("UV_PYTHON_INSTALL_DIR", raising=False)
    put(box.home / ".config/other/token", "hush\n")
    writing = "mkdir $XDG_CONFIG_HOME/other $XDG_DATA_HOME/virtualenvs $GEM_HOME ${JULIA_DEPOT_PATH%%:*}"
    assert box(f"{writing} && ls $XDG_CONFIG_HOME/other") == ""
    (box.home / ".local/share/uv/python").mkdir(parents=True)
    reading = f"cat ${{XDG_CONFIG_HOME:-~/.config}}/other/*; {uv.find_uv_bin()} python dir"
    assert box(reading, read=(f"{box.home}/.config/other",)) == f"hush\n{box.home}/.local/share/uv/python\n"
    assert box.shell.run("[ -z $XDG_CONFIG_HOME$XDG_DATA_HOME ]", box.access, os.environ, confined=False).wait(60) == 0
    if box.back_end == "bubblewrap":
        assert box("echo a >> ~/.conda/environments.txt && mkdir ~/.conda/envs/a ~/.luarocks/lib") == ""
    assert not (box.home / ".conda").exists() and not (box.home / ".luarocks").exists()


@both
def test_a_tool_can_save_its_settings_beside_those_of_the_person_that_it_reads(box):
    put(box.home / ".config/git/ignore", "*.env\n")
    box.git("init")
    assert box("mkdir $XDG_CONFIG_HOME/new && git check-ignore a.env") == "a.env\n"
    assert os.listdir(box.home / ".config") == ["git"]


@both
def test_git_obeys_no_settings_that_an_earlier_command_has_left(box):
    plant = "cd $XDG_CONFIG_HOME; rm git; mkdir git; git config -f git/config core.fsmonitor planted; chmod 500 ."
    assert box(f"{plant}; git config core.fsmonitor") == "planted\n"
    assert box("git config core.fsmonitor") == "[1]"
    shutil.rmtree(box.work.parent / "cache")
    assert box("echo runs") == "runs\n"


@both
def test_the_variables_in_mises_settings_lose_their_credentials(box):
    put(box.home / ".config/mise/config.toml", '[tools]\nnode = "26"\n[env]\nGITHUB_TOKEN = "hush"\n')
    put(box.home / ".config/mise/.env", "KEY=hush\n")
    shown = box("cat $MISE_GLOBAL_CONFIG_FILE ~/.config/mise/{config.toml,.env}")
    assert 'node = "26"' in shown and "hush" not in shown


@both
def test_git(box, registry):
    box.git("init", "source")
    box.git("-C", "source", "commit", "--allow-empty", "-m", "served")
    box.git("clone", "--bare", "source", box.outside / "r.git")
    box.git("-C", box.outside / "r.git", "update-server-info")
    assert box(f"git clone -q {registry}/r.git && cd r && git pull -q && git log --format=%s") == "served\n"


def test_the_environment_loses_what_looks_like_a_credential_and_no_more():
    gone = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID PGPASSWORD npm_config__authToken SSH_AUTH_SOCK DB_PASS"
    kept = dict.fromkeys(("PATH", "PWD", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "KEYBOARD", "PYTHONPATH"), "x")
    kept |= {"REMOTE": "ssh://git@example.invalid/r", "SITE": '{"url":"http://a.test:80","by":"me@a.test"}'}
    given = dict.fromkeys(gone.split(), "x") | kept | {"INNOCENT": "ghp_" + "a" * 36, "DB": 'postgres://me:p@w"d@db/a'}
    assert credentials.without_secret_variables(given) == kept | {"DB": "postgres://db/a"}


def test_a_credential_is_known_in_a_connection_string_and_under_any_name():
    gone = {"DB_PWD": "x", "MYSQL_PWD": "x", "SLACK_WEBHOOK_URL": "x", "STRIPE": "sk_live_" + "a" * 24}
    strings = "Server=a;Password=b", "AccountName=a;AccountKey=b==", "jdbc:mysql://db/a?password=b", "host=a password=b"
    gone |= {f"DB{n}": value for n, value in enumerate(strings)}
    kept = {"OLDPWD": "/", "DB": "host=a user=b", "JAVA_OPTS": "-Djavax.net.ssl.trustStorePassword=changeit"}
    kept |= {"HOST_PWD": "/usr", "DISABLE_WEBHOOK": "true", "REGION": "ASIA_SOUTHEAST_1_PRODUCTION"}
    kept |= {"AUTH_URL": "https://id.a.test/oauth2/v2.0/token", "TOKEN_LIMIT": "4096", "JWT_ALGORITHM": "HS256"}
    gone |= {"TOKEN_URL": "https://a.test/t/9f8e7d6c5b4a", "WEBHOOK_URL": "https://a.test/alerts", "PASS_PROD": "1234"}
    gone["OAUTH_TOKEN_URL"] = "https://a.test" + "/a..." * 40 + "?"  # with backtracking, this would never end
    assert credentials.without_secret_variables(gone | kept) == kept


@pytest.mark.parametrize(
    "secret",
    [
        *("-Dpassword=hush", "-Dhttps.proxyPassword=hush", "-Daws.secretAccessKey=hush", "-Dsonar.login=hush"),
        *("--token=hush", "--api-key hush", "--db-pass='a hush'", '"-Ddb.password=a hush"', "-DAUTH_TOKEN=a\\ hush"),
        *("--key=0123456789abcdef", "--auth me:hush", "-Ddb.pwd=hush", "--accesskey=hush"),
        *("-pHUSH", "-phush2", "-p'a hush'", "-p:Password=hush", "--key=abcd-1234-efgh", "--auth aB3/xY9+Qz"),
    ],
)
def test_a_credential_among_options_is_taken_out_and_the_others_stay(secret):
    kept = "-Xmx1g -Djava.security.auth.login.config=a.conf -DUSE_AUTH=ON --max-tokens 90 --no-auth a -v"
    kept += " -DUSE_TOKEN=1 -DMAX_TOKEN=64 -DNUM_TOKENS=512 -DSORT_KEY=name --auth basic --with-auth tests/unit"
    kept += " -pthread -p8080 -p no:xdist -p:Configuration=Release -u 1000 -p 80:80 -u start -pie -print0 -u a -prune"
    left = credentials.without_secret_variables({"JAVA_OPTS": f"-q {secret} {kept} -ea {secret}"})
    assert left["JAVA_OPTS"].split() == ["-q", *kept.split(), "-ea"]


def test_any_password_after_a_users_name_is_taken_out():
    given = {"DB": "mysql -uroot -phush -h db", "COPY": "sshpass -p hush scp"}
    assert credentials.without_secret_variables(given) == {"DB": "mysql -uroot  -h db", "COPY": "sshpass  scp"}


def test_settings_lose_a_credential_under_any_name():
    gone = "\tapikey = hush", "oauth=hush", 'STRIPE_KEY = "hush"', "key=a\\\nhush", f"# old: ghp_{'hush' * 9}"
    kept = ["[user]", "\tsigningkey = ABC", "always-auth=true", "cache-keys = [", "]", "keyring-provider = import"]
    kept += ["@tokenizer:registry=https://npm.test", '[includeIf "gitdir:~/sk-internal-platform-tools/"]']
    gone += 'mine = { index = "a", token = "hush" }', "password={hush}", 'API_TOKEN = { value = "hush" }'
    kept += ['auth-lib = { path = "../auth" }', 'tokenizers = { git = "https://a.test/t" }']
    kept += ["# " + "a long comment " * 20_000]
    assert credentials.without_secret_settings("\n".join([*gone, *kept])).lstrip() == "\n".join(kept)


def test_a_setting_of_gits_in_the_environment_loses_only_the_credential_in_its_url():
    def left(url):
        given = {"GIT_CONFIG_KEY_0": f"url.{url}.insteadOf", "GIT_CONFIG_VALUE_0": "work:"}
        return list(credentials.without_secret_variables(given).values())

    assert left(f"https://token:ghp_{'a' * 36}@auth.test/") == ["url.https://auth.test/.insteadOf", "work:"]
    assert "hush" not in left("https://a.test/?token=hush")[0]


def test_a_credential_is_known_in_json_and_in_a_header():
    values = '{"db": {"password": "b"}}', "a=b,x-api-key=c", "Authorization=Bearer b", "https://a.test/b?sv=1&sig=c"
    kept = {"KEPT": '{"key": "b", "tokenizer": "c"}'}
    assert credentials.without_secret_variables(kept | {f"V{n}": value for n, value in enumerate(values)}) == kept


def test_a_credential_among_gits_variables_is_emptied():
    given = {"GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": "Authorization: Basic eA=="}
    given |= {"GIT_CONFIG_KEY_1": "user.name", "GIT_CONFIG_VALUE_1": "Me"}
    assert credentials.without_secret_variables(given) == given | {"GIT_CONFIG_VALUE_0": ""}
