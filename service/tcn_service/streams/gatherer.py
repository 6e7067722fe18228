"""Gathers single steps from many requests and sockets, and appends them as one request would.

The work around a step costs several times its run through the model, and much of it is the same
for one step as for hundreds. As in the scheduler, a lot is whatever came during the last one.
"""

import asyncio
from typing import NamedTuple

from tcn_model import InputError, Model
from tcn_service.problems import Problem
from tcn_service.replies import Reply
from tcn_service.streams.appender import Appender
from tcn_service.streams.chunks import Chunk
from tcn_service.streams.state import StreamKey, StreamState
from tcn_service.streams.turns import Turns

_MOST_CLASSES = 256  # with more, a reply must first claim its room


class _Lot(NamedTuple):
    keys: list[StreamKey]
    chunks: list[Chunk]
    replies: list[asyncio.Future[Reply]]


def is_light(chunk: Chunk, state: StreamState) -> bool:
    """Whether this one step is sure to be cheap, and so won't hold up the others."""
    model = chunk.model
    return (
        state.cache is not None
        and state.version == model.version
        and chunk.offset in (None, state.offset)
        and state.options.hop == 1
        and len(model.classes) <= _MOST_CLASSES
        and (model.spec.readout != "pooled" or state.offset - state.origin < state.history.window)
    )


class Gatherer:
    def __init__(self, appender: Appender, turns: Turns) -> None:
        self._appender = appender
        self._turns = turns
        self._waiting: dict[Model, _Lot] = {}
        self._draining: dict[Model, asyncio.Task[None]] = {}

    def add(self, key: StreamKey, chunk: Chunk) -> asyncio.Future[Reply]:
        """Takes over the stream's turn. The chunk's one step is still unread."""
        model, reply = chunk.model, asyncio.get_running_loop().create_future()
        if (lot := self._waiting.get(model)) is None:
            lot = self._waiting[model] = _Lot([], [], [])
            if model not in self._draining:
                self._draining[model] = asyncio.create_task(self._drain(model))
        lot.keys.append(key)
        lot.chunks.append(chunk)
        lot.replies.append(reply)
        return reply

    async def _drain(self, model: Model) -> None:
        try:
            while lot := self._waiting.pop(model, None):
                try:
                    await self._append(_read(model, lot))
                except Exception as error:
                    for reply in lot.replies:
                        _settle(reply, error)
                finally:
                    self._turns.give_back(lot.keys)
        finally:
            del self._draining[model]

    async def _append(self, lot: _Lot) -> None:
        if len(lot.keys) == 1:
            _settle(lot.replies[0], await self._appender.append(lot.keys[0], lot.chunks[0]))
            return
        outcomes = await self._appender.append_distinct(lot.keys, lot.chunks)
        for reply, outcome in zip(lot.replies, outcomes, strict=True):
            _settle(reply, outcome)


def _read(model: Model, lot: _Lot) -> _Lot:
    """Those whose steps can be read. The others are refused."""
    try:
        steps = model.reader.read([chunk.sent[0] for chunk in lot.chunks])
    except InputError:
        return _read_each(model, lot)
    for chunk, step in zip(lot.chunks, steps[:, None], strict=True):
        chunk.steps = step
    return lot


def _read_each(model: Model, lot: _Lot) -> _Lot:
    good = _Lot([], [], [])
    for key, chunk, reply in zip(*lot, strict=True):
        try:
            chunk.steps = model.reader.read(chunk.sent)
        except InputError as error:
            _settle(reply, Problem(str(error)))
        else:
            good.keys.append(key)
            good.chunks.append(chunk)
            good.replies.append(reply)
    return good


def _settle(reply: asyncio.Future[Reply], outcome: Reply | Exception) -> None:
    if reply.done():
        return
    if isinstance(outcome, dict):
        reply.set_result(outcome)
    else:
        reply.set_exception(outcome)
