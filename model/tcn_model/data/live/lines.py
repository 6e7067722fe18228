"""Whole lines from a pipe, without waiting for more than is there."""

import codecs
import io
from collections.abc import Iterator

from tcn_model.errors import DataError

Line = tuple[int, str]  # its number, and its text

NAME = "standard input"
LONGEST_LINE = 2**20
_BYTES_AT_ONCE = 2**16


def arriving_lines(pipe: io.BufferedIOBase, encoding: str) -> Iterator[list[Line]]:
    """Each list has the lines with content that one read completed."""
    # A bad byte is kept, so that the error names its line and the lines before it still count.
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    unfinished, count = "", 0
    after_return = has_ended = False
    while not has_ended:
        has_ended = not (content := pipe.read1(_BYTES_AT_ONCE))
        text = decoder.decode(content, has_ended)
        # Python's own newline handling would hold a row that ends in CR until the next one came.
        fresh = text.removeprefix("\n") if after_return else text
        after_return = text.endswith("\r") if text else after_return
        whole = unfinished + fresh.replace("\r\n", "\n").replace("\r", "\n") + "\n" * has_ended
        *texts, unfinished = whole.replace("\ufeff", "").split("\n")
        yield [(number, line) for number, line in enumerate(texts, count + 1) if line.strip()]
        count += len(texts)
        if len(unfinished) > LONGEST_LINE:
            raise fault(count + 1, f"expected at most {LONGEST_LINE:,} characters in a line")


def fault(line: int, reason: str) -> DataError:
    return DataError(f"{NAME}, line {line}: {reason}")
