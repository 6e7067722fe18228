"""Where commands write: results to standard output, everything else to standard error."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console

from tcn_model.errors import WriteError


@contextmanager
def writing_results() -> Iterator[None]:
    """Flush what is written to standard output, and name that as the place if it fails."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, and Typer ends quietly
        raise
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python would fail to flush it again as it exits
        raise WriteError(error.errno, error.strerror, "standard output") from None


class _Results(Console):
    @writing_results()
    def print(self, *objects: Any, **options: Any) -> None:
        super().print(*objects, **options)


# Markup and emoji are off because names from users' files must print as they are.
results = _Results(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


@writing_results()
def print_line(text: str) -> None:
    print(text)


def print_json(value: object) -> None:
    print_line(json.dumps(value, indent=2))
