"""What tools are for, so that "I use uv" is found by "install". A small model would think of sunlight."""

from harness_core.search.terms import words

_TOOLS = {
    "install package dependency": "uv pip pipx pipenv poetry conda mamba pdm npm pnpm yarn bun cargo bundler composer "
    "maven gradle nuget brew homebrew apt dnf pacman nix",
    "venv virtualenv": "uv pipenv poetry conda mamba pdm",
    "test": "pytest unittest tox nox jest vitest mocha playwright cypress rspec junit phpunit",
    "lint format": "ruff flake8 pylint isort eslint prettier biome clippy rustfmt gofmt rubocop shellcheck",
    "typecheck annotation": "mypy pyright tsc",
    "commit merge branch": "git rebase squash jj mercurial",
    "build compile": "cmake bazel meson makefile maven gradle webpack vite esbuild",
    "container": "docker podman kubernetes k8s",
    "deploy": "kubernetes k8s helm terraform ansible heroku vercel netlify",
    "database sql": "postgres postgresql mysql mariadb sqlite duckdb",
    "migration": "alembic flyway liquibase",
    "editor": "vim neovim emacs vscode",
    "shell": "bash zsh powershell",
    "indent": "tabs",
}


def topics_of(text: str) -> list[str]:
    said = set(words(text))
    return [topic for topic, tools in _TOOLS.items() if not said.isdisjoint(tools.split())]
