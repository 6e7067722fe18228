"""The `tcn` program."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from tcn_service.cli import commands  # in here, since Ctrl-C may come while it loads

        commands.main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
