"""The contract that both stores keep."""

import asyncio
from contextlib import AsyncExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tcn_model.spec import Description
from tcn_service.problems import NotFound, TooManyStreams
from tcn_service.streams.fleet import Fleet
from tcn_service.streams.state import key_of
from tests.linear_models import write_linear_model
from tests.service.in_process import InProcess

STEP = np.ones((1, 1), np.float32)
CLASSES = "low", "high"
SIZE = 4 * 23 + 8  # of a stream with a window of 23
OWNERS = "0a", "0b", "0c"


@pytest.fixture
def play(state_url, tmp_path):
    """Runs a scenario on an empty store, from two replicas; or in memory, twice from one."""

    async def run(scenario, takes, settings):
        description = Description(classes=CLASSES, **takes)
        rows = len(takes.get("channels") or takes["vocabulary"])
        path = write_linear_model(tmp_path / "m.onnx", description, np.ones((rows, 2)), "mean")
        async with AsyncExitStack() as stack:
            replicas = [
                await stack.enter_async_context(InProcess(path, state_url=state_url, **settings))
                for _ in range(2 if state_url else 1)
            ]
            await scenario(replicas[0], replicas[-1])

    def play(scenario, takes=None, **settings):
        asyncio.run(run(scenario, takes or {"channels": ["x"]}, settings))

    return play


async def sweep_all(store):
    sweeps = [await store.sweep()]
    while not sweeps[-1].is_complete:
        sweeps.append(await store.sweep())
    return sweeps


async def open_until_refused(replica, owner, **options):
    for count in range(1000):
        try:
            await replica.open(f"more-{count}", owner=owner, **options)
        except TooManyStreams:
            return count
    raise AssertionError("there is no limit")


@pytest.mark.parametrize("has_tokens", [True, False], ids=["tokens", "channels"])
def test_every_replica_reads_the_last_window_however_it_was_chunked(play, has_tokens):
    random, words = np.random.default_rng(0), list("?abcdefgh")
    codes = random.integers(9, size=(600,) if has_tokens else (600, 3))
    signal = np.array(words)[codes] if has_tokens else np.float32(codes)

    async def scenario(*views):
        for window, start, base in [(1, 0, 0), (7, 0, 0), (7, 3, 0), (7, 40, 2**52), (50, 77, 0)]:
            history, end = (
                codes[:start][-window:] if has_tokens else signal[:start][-window:],
                start,
            )
            await views[0].open("a", base + start, history, window=window)
            for turn, size in enumerate([1, 1, window, 2, window + 1, *random.integers(1, 20, 12)]):
                view = views[turn % 3 % 2]
                status = await view.fleet.describe("a", with_history=True)
                assert status["offset"] == base + end
                assert_array_equal(
                    np.array(status["history"], signal.dtype), signal[:end][-window:]
                )
                await view.append("a", signal[end : end + size].tolist())
                end += int(size)
            await views[1].fleet.close("a")

    play(scenario, {"vocabulary": words} if has_tokens else {"channels": list("xyz")})


def test_no_two_names_and_ids_have_one_key():
    pairs = [("a", "b:c"), ("a:b", "c"), ("1:a", "b"), ("a", "1:a:b"), ("a", "0a/b"), ("a:0a", "b")]
    assert len({key_of(*pair) for pair in pairs}) == len(pairs)


def test_appends_renew_a_stream_and_its_model_and_sweeps_stay_small(play):
    async def scenario(here, there):
        await asyncio.gather(*(here.open(str(at)) for at in range(1200)))
        await here.open("live")
        for _ in range(11):
            await asyncio.sleep(0.2)
            await here.append("live", STEP)
        with pytest.raises(NotFound):
            await here.append("0", STEP)
        assert (await there.fleet.describe("live"))["offset"] == 11
        sweeps = await sweep_all(there.store)
        assert (sum(sweep.expired for sweep in sweeps), sweeps[-1].open) == (1200, 1)
        assert len(sweeps) > 2
        await there.fleet.close("live")
        await there.store.sweep()
        assert await there.store.model_file("m", here.model.version) == here.model.content
        await asyncio.sleep(2)
        await there.store.sweep()
        assert await there.store.model_file("m", here.model.version) is None

    play(scenario, stream_ttl=2)


@pytest.mark.parametrize("limit", [{"max_streams": 2}, {"max_stream_bytes": 250}])
def test_a_limit_holds_across_replicas_and_refuses_only_new_streams(play, limit):
    async def scenario(here, there):
        await here.open("first", window=23)
        await there.open("second", window=23)
        with pytest.raises(TooManyStreams, match=next(iter(limit)).replace("_", "-")):
            await here.open("third", window=23)
        await here.append("first", STEP.repeat(99, axis=0))
        await there.fleet.close("first")
        await here.open("third", window=23)

    play(scenario, **limit)


def test_a_trace_counts_until_the_next_append(play):
    async def scenario(here, there):
        await here.open("first", window=23)
        with pytest.raises(TooManyStreams):
            await here.append("first", STEP.repeat(19, axis=0), every=1)  # 8 bytes a point
        assert (await here.append("first", STEP.repeat(18, axis=0), every=1))["offset"] == 18
        with pytest.raises(TooManyStreams):
            await there.open("second", window=23)
        await here.append("first", STEP)
        await there.open("second", window=23)

    play(scenario, max_stream_bytes=250)


@pytest.mark.parametrize("limit", [{"max_streams": 60}, {"max_stream_bytes": 60 * SIZE}])
def test_no_keys_can_take_the_share_that_is_kept_for_another(play, limit):
    async def scenario(here, there):
        views = here, there, here
        taken = [
            await open_until_refused(view, owner, window=23)
            for view, owner in zip(views, OWNERS, strict=True)
        ]
        assert taken == [40, 10, 10]
        for count in range(35):
            await Fleet(there.streams, "m", OWNERS[0]).close(f"more-{count}")
        assert await open_until_refused(there, OWNERS[1], window=23) == 40

    play(scenario, api_keys=tuple(16 * letter for letter in "abc"), **limit)
