"""Where the `harness` command starts."""

import gc


def main() -> None:
    gc.set_threshold(200_000)  # start-up makes many objects and little garbage, from its first import on
    from harness_core.cli import main as command

    command.main()


if __name__ == "__main__":
    main()
