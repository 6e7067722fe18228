"""The `tcn` program."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from tcn_service import cli  # in here, since Ctrl-C may come while it loads

        cli.main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
