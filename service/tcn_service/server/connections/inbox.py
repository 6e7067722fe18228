"""A socket's messages, on their way to its route."""

import asyncio
from collections import deque

from uvicorn._types import ASGIReceiveEvent


class Inbox:
    """What uvicorn uses of `asyncio.Queue`, for one reader, at a third of the cost."""

    __slots__ = ("_messages", "_reader")

    def __init__(self) -> None:
        self._messages: deque[ASGIReceiveEvent] = deque()
        self._reader: asyncio.Future[ASGIReceiveEvent] | None = None

    def empty(self) -> bool:
        return not self._messages

    def put_nowait(self, message: ASGIReceiveEvent) -> None:
        reader, self._reader = self._reader, None
        if reader and not reader.done():
            reader.set_result(message)
        else:
            self._messages.append(message)

    def get(self) -> asyncio.Future[ASGIReceiveEvent]:
        self._reader = reader = asyncio.get_running_loop().create_future()
        if self._messages:
            self.put_nowait(self._messages.popleft())
        return reader
