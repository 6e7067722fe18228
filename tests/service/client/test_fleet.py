"""A push to many streams keeps every promise of a single push."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import httpx
import numpy as np
import orjson
import pandas as pd
import pytest

from tcn_model import InputError
from tcn_service.api.wire.arrow import MEDIA_TYPE
from tcn_service.client import AsyncClient, Client, PartlyRefused, Refused, Unreachable
from tests.service.client.test_streams import assert_batch_answer, busy_events, lose


@pytest.fixture
def pooled(case_named):
    return case_named("pooled")


def signals_of(case, count=3, length=20):
    random = np.random.default_rng(0)
    return [case.signal(random, length) for _ in range(count)]


def between(signals, start, end):
    return [steps[start:end] for steps in signals]


def assert_all(answers, case, signals, offset):
    for answer, steps in zip(answers, signals, strict=True):
        assert answer.offset == offset
        assert_batch_answer(answer, case, steps)


def test_streams_that_the_server_loses_go_on_with_the_batch_answer(client, server, case):
    model, signals = case.path.stem, signals_of(case, length=60)
    streams = [client.stream(model) for _ in signals]
    for turn, cuts in enumerate(
        pairwise([[0, 0, 0], [1, 9, 4], [30, 10, 5], [31, 50, 40], [60] * 3])
    ):
        form = case.as_json if turn == 2 else case.as_sent
        chunks = [form(steps[start:end]) for steps, start, end in zip(signals, *cuts, strict=True)]
        answers = client.push(streams, chunks)
        for answer, stream, steps, end in zip(answers, streams, signals, cuts[1], strict=True):
            assert (answer.stream, answer.offset, stream.offset) == (stream.id, end, end)
            assert_batch_answer(answer, case, steps)
        lose(server, model, streams[turn % 3])


def test_new_streams_cost_two_requests_and_arrays_travel_as_arrow(network, pooled):
    signals = signals_of(pooled, count=50)
    with Client(network.url) as client:
        streams = [client.stream("pooled", window=None) for _ in signals]
        assert_all(client.push(streams, np.stack(signals)), pooled, signals, 20)
        assert client.push([], []) == []
    assert [media_type for media_type, _ in network.seen] == ["application/json", MEDIA_TYPE]


@pytest.mark.parametrize("every", [None, 2])
def test_hops_events_and_traces_are_those_of_single_pushes(client, case_named, every):
    case = case_named("steps")
    [steps] = signals_of(case, count=1, length=120)
    options = [{"events": busy_events(case, steps)}, {"hop": 7}, {"min_confidence": 1.0}]
    together, alone = ([client.stream("steps", **one) for one in options] for _ in range(2))
    seen = set()
    for chunk in np.split(steps, 40):
        answers = client.push(together, [chunk] * 3, every=every)
        for answer, stream in zip(answers, alone, strict=True):
            single = stream.push(chunk, every=every)
            assert answer.label == single.label
            assert answer.probabilities == (
                single.probabilities and pytest.approx(single.probabilities, abs=1e-5)
            )
            assert [one.start for one in answer.events] == [one.start for one in single.events]
            assert (answer.trace and answer.trace.offsets) == (
                single.trace and single.trace.offsets
            )
            seen |= {(bool(answer.events), bool(answer.probabilities))}
    assert len(seen) == 3


def test_channels_go_by_name_and_lost_steps_are_gaps(client, case_named):
    case = case_named("gaps")
    signals = signals_of(case)
    signals[1][10:14] = np.nan
    names = case.description.channels
    streams = [client.stream("gaps", channels=one, window=30) for one in (None, names[::-1], None)]
    first, second, third = between(signals, 0, 10)
    frame = pd.DataFrame(third, columns=names).iloc[:, ::-1]
    assert_all(client.push(streams, [first, second[:, ::-1], frame]), case, signals, 10)
    chunks = [signals[0][10:], signals[1][14:, ::-1], signals[2][10:]]
    assert_all(client.push(streams, chunks, lost=[0, 4, 0]), case, signals, 20)


@pytest.mark.parametrize(
    ("bad", "error", "said"),
    [
        (np.full((2, 3), np.nan), Refused, "got a gap"),
        (np.full((2, 3), np.inf), InputError, "expected a finite"),
        (np.ones((2, 2)), Refused, "expected 3 channel values"),
        (np.ones((0, 3)), Refused, "at least one step"),
        (7, InputError, "expected a list of steps"),
    ],
)
def test_one_streams_fault_loses_no_other_answer(client, pooled, bad, error, said):
    signals = signals_of(pooled)
    streams = [client.stream("pooled") for _ in signals]
    with pytest.raises(PartlyRefused, match=f"1 of 3 .*{streams[1].id}.*{said}") as raised:
        client.push(streams, [signals[0][:10], bad, signals[2][:10]])
    assert isinstance(raised.value.results[1], error)
    assert_all(raised.value.results[::2], pooled, signals[::2], 10)
    rest = [signals[0][10:], signals[1], signals[2][10:]]
    assert_all(client.push(streams, rest), pooled, signals, 20)


def test_a_stream_that_is_closed_or_cannot_open_fails_alone(client, pooled):
    signals = signals_of(pooled)
    streams = [client.stream("pooled"), client.stream("pooled", hop=-1), client.stream("pooled")]
    streams[0].close()
    with pytest.raises(PartlyRefused, match=r"2 of 3 .* is closed") as raised:
        client.push(streams, signals)
    assert raised.value.results[1].status == 422
    assert_all(raised.value.results[2:], pooled, signals[2:], 20)


def test_streams_and_chunks_that_do_not_belong_together_are_refused(client, server):
    one, steps = client.stream("pooled"), np.ones((1, 3))
    for other in (client.stream("last"), Client(server.url).stream("pooled")):
        with pytest.raises(InputError, match="of this client, and of one model"):
            client.push([one, other], [steps, steps])
    with pytest.raises(InputError, match="different streams"):
        client.push([one, client.stream("pooled", one.id)], [steps, steps])
    with pytest.raises(InputError, match="chunks: expected 1, one for each stream, got 2"):
        client.push([one], [steps, steps])


@pytest.mark.parametrize("faults", [["lose the reply"], [None, "lose the request"]])
def test_a_push_that_is_cut_short_takes_nothing(network, server, pooled, faults):
    signals = signals_of(pooled)
    with Client(network.url, retry_for=0) as client:
        streams = [client.stream("pooled") for _ in signals]
        client.push(streams, between(signals, 0, 10))
        lose(server, "pooled", streams[2])
        network.faults = iter(faults)
        with pytest.raises(Unreachable):
            client.push(streams, np.ones((3, 7, 3)))
    with Client(network.url) as client:
        streams = [client.stream("pooled", stream.id) for stream in streams]
        assert_all(client.push(streams, between(signals, 10, 20)), pooled, signals, 20)


def test_a_stream_that_the_store_took_back_to_its_start_is_brought_forward(client, server, pooled):
    signals = signals_of(pooled)
    streams = [client.stream("pooled") for _ in signals]
    client.push(streams, between(signals, 0, 10))
    lose(server, "pooled", streams[1])
    httpx.put(f"{server.url}/v1/models/pooled/streams/{streams[1].id}").raise_for_status()
    assert_all(client.push(streams, between(signals, 10, 20)), pooled, signals, 20)


@pytest.mark.parametrize("retry_for", [0, 60])
def test_only_the_chunks_that_met_an_overload_are_sent_again(network, pooled, retry_for):
    def overload_the_last(method, path, content, headers):
        del network.real.request
        chunks = orjson.loads(content)["chunks"]
        results = network.real.post(path, json={"chunks": chunks[:-1]}).json()["results"]
        return httpx.Response(200, json={"results": [*results, {"status": 503, "detail": "busy"}]})

    signals = signals_of(pooled)
    rest = [steps.tolist() for steps in between(signals, 10, 20)]
    with Client(network.url, retry_for=retry_for) as client:
        streams = [client.stream("pooled") for _ in signals]
        client.push(streams, between(signals, 0, 10))
        network.real.request = overload_the_last
        if retry_for:
            assert_all(client.push(streams, rest), pooled, signals, 20)
            assert len(orjson.loads(network.seen[-1][1])["chunks"]) == 1
        else:
            with pytest.raises(PartlyRefused, match="busy"):
                client.push(streams, rest)
            assert [stream.offset for stream in streams] == [20, 20, 10]


def test_threads_that_share_streams_in_any_order_take_turns(client):
    streams = [client.stream("pooled") for _ in range(20)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(client.push, [streams, streams[::-1]] * 10, np.ones((20, 20, 1, 3))))
    assert {stream.offset for stream in streams} == {20}


def test_async_pushes_of_one_stream_and_of_many_keep_their_order(network, pooled):
    signals = signals_of(pooled, count=2)
    network.faults = iter([None, "lose the reply", "bad gateway"])

    async def play():
        async with AsyncClient(network.url) as client:
            first, second = streams = [client.stream("pooled") for _ in signals]
            pushes = [
                first.push(signals[0][:5]),
                client.push(streams, np.ones((2, 1, 3))),
                client.push(streams, [signals[0][5:10], signals[1][:5]]),
                second.push(signals[1][5:10]),
                client.push(streams, between(signals, 10, 20)),
            ]
            tasks = list(map(asyncio.create_task, pushes))
            await asyncio.sleep(0)
            tasks.pop(1).cancel()
            return (await asyncio.gather(*tasks))[-1]

    assert_all(asyncio.run(play()), pooled, signals, 20)
