"""A running server's log: one JSON object a line, on standard error."""

import asyncio
import logging
import time
import traceback
from datetime import UTC, datetime

import orjson

MOST_REFUSALS_A_SECOND = 20

requests = logging.getLogger("tcn_service.requests")
refusals = logging.getLogger("tcn_service.refusals")


def configure(every_request: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("tcn_service").setLevel(logging.INFO)
    uvicorn = logging.getLogger("uvicorn.error")
    uvicorn.addFilter(_is_our_concern)
    uvicorn.addFilter(_Throttle())
    if not every_request:
        refusals.addFilter(_Throttle())


def without_message(error: BaseException) -> str:
    """An error's traceback. Its message may quote a client's data, so only its type is given."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}"


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[1]:
            line["error"] = without_message(record.exc_info[1])
        if skipped := getattr(record, "skipped", 0):
            line["skipped"] = skipped
        return orjson.dumps(line, option=orjson.OPT_UTC_Z).decode()


class _Throttle(logging.Filter):
    """Keeps a flood of bad requests from becoming a flood of lines."""

    def __init__(self) -> None:
        self._second = self._passed = self._skipped = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._passed = second, 0
        if self._passed >= MOST_REFUSALS_A_SECOND:
            self._skipped += 1
            return False
        self._passed += 1
        record.skipped, self._skipped = self._skipped, 0
        return True


def _is_our_concern(record: logging.LogRecord) -> bool:
    """A shutdown that cuts stalled requests short is no fault, nor is a frame of broken text."""
    error = record.exc_info and record.exc_info[1]
    harmless = isinstance(error, asyncio.CancelledError | UnicodeDecodeError)
    return not (harmless or record.getMessage().rstrip().endswith("CancelledError"))
