"""Where commands write: results to standard output, everything else to standard error."""

import json

from rich.console import Console

# Markup and emoji are off because names from users' files must print as they are.
results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
