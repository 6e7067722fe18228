import asyncio
import shutil
import signal
from itertools import chain, pairwise, repeat
from uuid import uuid4

import httpx
import numpy as np
import pandas as pd
import pytest

from benchmarks.cluster import Replica
from benchmarks.servers import Service
from tcn_model import InputError
from tcn_service.client import AsyncClient, Client, Refused, Unreachable
from tests.service.checks import assert_answer


def chunks_of(steps, random, count):
    cuts = sorted(random.choice(range(1, len(steps)), count - 1, replace=False))
    return [steps[start:end] for start, end in pairwise([0, *cuts, len(steps)])]


def assert_batch_answer(answer, case, steps):
    expected = case.expected_at(steps, answer.offset, answer.offset - answer.start)
    assert_answer(answer.model_dump(), expected)


def lose(server, model, stream):
    assert httpx.delete(f"{server.url}/v1/models/{model}/streams/{stream.id}").status_code == 200


def busy_events(case, steps):
    """Rules under which this random network raises many."""
    answers = [case.expected_at(steps, end, len(steps)) for end in range(1, len(steps), 3)]
    on = float(np.median(answers, axis=0)[0]) + 2e-4
    return {"classes": [case.description.classes[0]], "on": on, "off": on, "min_steps": 2}


def test_a_stream_that_the_server_loses_goes_on_with_the_batch_answer(client, server, case):
    random, model = np.random.default_rng(0), case.path.stem
    window = client.model(model).window
    steps = case.signal(random, 2 * window + 20)
    with client.stream(model) as stream:
        for index, chunk in enumerate(chunks_of(steps, random, 8)):
            if index % 2 == 0:
                lose(server, model, stream)
            answer = stream.push((case.as_sent, case.as_json)[index % 3 == 0](chunk))
            assert answer.start == case.start_at(answer.offset, window)
            assert_batch_answer(answer, case, steps)
    assert stream.offset == len(steps)
    assert httpx.get(f"{server.url}/v1/models/{model}/streams/{stream.id}").status_code == 404


def test_killing_a_server_with_no_store_changes_no_answer_or_event(case_named, tmp_path):
    case, random = case_named("steps"), np.random.default_rng(1)
    steps = case.signal(random, 400)
    events = busy_events(case, steps)
    with (
        Service(tmp_path, case.path) as server,
        Client(server.ready().url, retry_for=120) as client,
    ):
        [batch] = client.predict("steps", [steps], events=events)
        raised = []
        with client.stream("steps", events=events) as stream:
            kills = 0
            for chunk in chunks_of(steps, random, 60):
                answer = stream.push(chunk)
                assert_batch_answer(answer, case, steps)
                raised += answer.events
                if answer.open_events and answer.offset > 150 * kills and kills < 2:
                    server.kill()
                    server.start()
                    kills += 1
    assert kills == 2
    assert len(raised) > 4
    assert [(one.type, one.start, one.end) for one in raised] == [
        (one.type, one.start, one.end) for one in batch.events
    ]


def test_a_stream_moves_to_the_new_model_if_its_own_went_with_the_server(case_named, tmp_path):
    old, new = case_named("pooled"), case_named("last")
    steps = old.signal(np.random.default_rng(2), 300)
    path = shutil.copy(old.path, tmp_path / "model.onnx")
    with Service(tmp_path, path) as server, Client(server.ready().url, retry_for=120) as client:
        stream = client.stream("model")
        before = stream.push(steps[:299])
        server.kill()
        shutil.copy(new.path, path)
        server.start()
        after = stream.push(steps[299:])
    assert (after.offset, after.version != before.version) == (300, True)
    assert_batch_answer(after, new, steps)


def test_lost_requests_and_replies_never_repeat_or_drop_a_step(network, case_named):
    case, random = case_named("pooled"), np.random.default_rng(3)
    steps = case.signal(random, 100)
    faults = [None, None, None, "lose the request", "lose the reply", "bad gateway"]
    network.faults = iter(random.choice(faults, 100))
    with Client(network.url) as client, client.stream("pooled") as stream:
        for chunk in chunks_of(steps, random, 10):
            assert_batch_answer(stream.push(chunk), case, steps)
    assert stream.offset == 100


@pytest.mark.parametrize("fault", ["lose the request", "lose the reply", "bad gateway"])
def test_a_push_that_raises_takes_nothing(network, case_named, fault):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(4), 20)
    with Client(network.url, retry_for=0) as client, client.stream("pooled") as stream:
        stream.push(steps[:10])
        network.faults = iter([fault])
        with pytest.raises((Unreachable, Refused)):
            stream.push(np.ones((7, 3)))
        with pytest.raises(Refused, match="expected 3 channel values"):
            stream.push(np.ones((7, 2)))
        with pytest.raises(InputError, match=r"steps\[0\]\[0\]: expected a finite"):
            stream.push(np.full((1, 3), np.inf, np.float32))
        answer = stream.push(steps[10:])
    assert answer.offset == 20
    assert_batch_answer(answer, case, steps)


def test_a_chunk_that_was_stored_before_a_lasting_refusal_is_taken_back(network, case_named):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(4), 20)
    with Client(network.url, retry_for=0.05) as client, client.stream("pooled") as stream:
        stream.push(steps[:10])
        network.faults = chain(["lose the reply"], repeat("too many"))
        with pytest.raises(Refused, match="429"):
            stream.push(np.ones((7, 3)))
        network.faults = repeat(None)
        assert_batch_answer(stream.push(steps[10:]), case, steps)


def fail_after_storing(network, client, id_, steps):
    """Ten steps are taken; five more are stored with no reply, and the stream can't be closed."""
    with client.stream("pooled", id_) as stream:
        stream.push(steps[:10])
        network.faults = iter(["lose the reply", "lose the request"])
        with pytest.raises(Unreachable):
            stream.push(steps[10:15])


@pytest.mark.parametrize("resent", ["the same", "others", "others, after a hole", "after a loss"])
def test_a_push_that_raised_took_nothing_for_a_new_client_too(network, server, case_named, resent):
    case, id_ = case_named("pooled"), uuid4().hex
    steps = case.signal(np.random.default_rng(4), 18)
    with Client(network.url, retry_for=0) as client:
        fail_after_storing(network, client, id_, steps)
    if resent.startswith("others"):
        steps[10:] += 1
    lost = 5 * resent.endswith("hole")
    with Client(network.url) as client:
        stream = client.stream("pooled", id_)
        if resent == "after a loss":
            lose(server, "pooled", stream)
        with stream:
            assert stream.offset == 10
            answer = stream.push(steps[15:] if lost else steps[10:15], lost=lost)
    assert (answer.start, answer.offset) == ((15, 18) if lost else (0, 15))
    assert_batch_answer(answer, case, steps)


def test_a_doubt_gives_way_once_another_writer_has_gone_on(network, client, case_named):
    case, id_ = case_named("pooled"), uuid4().hex
    steps = case.signal(np.random.default_rng(4), 20)
    with Client(network.url, retry_for=0) as failing:
        fail_after_storing(network, failing, id_, steps)
        with_no_doubt = client.stream("pooled", id_).__enter__()  # as in a restarted process
        with_no_doubt.push(steps[with_no_doubt.offset : 17])
        with failing.stream("pooled", id_) as stream:
            answer = stream.push(steps[17:])
    assert answer.offset == 20
    assert_batch_answer(answer, case, steps)


def test_a_cancelled_push_took_nothing_for_the_next_stream(network, case_named):
    case, id_ = case_named("pooled"), uuid4().hex
    steps = case.signal(np.random.default_rng(4), 15)

    async def play():
        async with AsyncClient(network.url) as client:
            await (first := client.stream("pooled", id_)).push(steps[:10])
            network.faults = iter(["hold the reply"])
            push = asyncio.create_task(first.push(steps[10:]))
            assert await asyncio.to_thread(network.holding.wait, 60)
            push.cancel()
            await asyncio.wait([push])
            async with client.stream("pooled", id_) as second:
                return await second.push(steps[10:])

    answer = asyncio.run(play())
    assert answer.offset == 15
    assert_batch_answer(answer, case, steps)


def test_a_frozen_store_never_doubles_a_chunk_in_a_reconnect_loop(
    empty_store, case_named, tmp_path
):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(4), 15)
    with (
        Replica(tmp_path, case.path, empty_store) as server,
        Client(server.ready().url, timeout=5, retry_for=0) as client,
    ):
        with client.stream("pooled", "pump-1") as stream:
            stream.push(steps[:10])
            empty_store.process.send_signal(signal.SIGSTOP)
            with pytest.raises((Refused, Unreachable)):
                stream.push(steps[10:])
        empty_store.process.send_signal(signal.SIGCONT)
        with Client(server.url) as again, again.stream("pooled", "pump-1") as stream:
            answer = stream.push(steps[10:])
    assert answer.offset == 15
    assert_batch_answer(answer, case, steps)


def test_steps_that_the_store_lost_never_join_a_hole(client, server, case_named):
    case = case_named("gaps")
    steps = case.signal(np.random.default_rng(5), 24)
    steps[10:14] = np.nan
    with client.stream("gaps", window=30) as stream:
        stream.push(steps[:10])
        lose(server, "gaps", stream)
        client.stream("gaps", stream.id, window=30).push(steps[:5])
        answer = stream.push(steps[14:], lost=4)
    assert (answer.hole.start, answer.hole.end) == (10, 14)
    assert_batch_answer(answer, case, steps)


def test_a_store_that_lost_its_last_writes_is_brought_forward(client, server, case_named):
    case = case_named("last")
    steps = case.signal(np.random.default_rng(5), 30)
    with client.stream("last") as stream:
        url = f"{server.url}/v1/models/last/streams/{stream.id}"
        stream.push(steps[:10])
        earlier = httpx.get(url, params={"history": True}).json()
        stream.push(steps[10:20])
        lose(server, "last", stream)
        httpx.put(url, json=earlier).raise_for_status()
        assert_batch_answer(stream.push(steps[20:]), case, steps)

        httpx.post(url, json={"steps": [[0, 0, 0]]})
        with pytest.raises(Refused, match="409"):  # another writer's steps are not overwritten
            stream.push(steps[:1])


@pytest.mark.parametrize(("model", "taken_as"), [("gaps", "gaps"), ("pooled", "restart")])
def test_a_hole_is_still_there_after_a_resume(client, server, case_named, model, taken_as):
    case = case_named(model)
    steps = case.signal(np.random.default_rng(6), 24)
    steps[10:14] = np.nan
    with client.stream(model, window=30) as stream:
        stream.push(steps[:10])
        assert stream.push(steps[14:20], lost=4).hole.taken_as == taken_as
        lose(server, model, stream)
        answer = stream.push(steps[20:])
    assert (answer.start, answer.offset) == (0 if taken_as == "gaps" else 14, 24)
    assert_batch_answer(answer, case, steps)


@pytest.mark.parametrize("id_", ["..", "é ?#%41"])
def test_a_second_client_takes_over_an_open_stream(client, server, case_named, id_):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(7), 40)
    client.stream("pooled", id_, window=12).push(steps[:20])
    with client.stream("pooled", id_) as second:
        assert second.offset == 20
        client.stream("pooled", id_).__enter__().close()
        answer = second.push(steps[20:25])
    assert (answer.stream, answer.start, answer.offset) == (id_, 13, 25)
    assert_batch_answer(answer, case, steps)
    with pytest.raises(InputError, match="closed"):
        second.push(steps)


def test_a_reused_buffer_and_a_data_frame_are_remembered_rightly(client, server, case_named):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(8), 12)
    buffer = steps[:4].copy()
    with client.stream("pooled") as stream:
        stream.push(buffer)
        buffer[:] = 9
        frame = pd.DataFrame(steps[4:8], columns=list("xyZ")).assign(t=pd.Timestamp(0))
        stream.push(frame[list("tZyx")][:2])
        stream.push([row for _, row in frame[list("yZtx")][2:].iterrows()])
        lose(server, "pooled", stream)
        assert_batch_answer(stream.push(steps[8:]), case, steps)


def test_async_pushes_keep_their_order_through_faults(network, case_named):
    case, random = case_named("last"), np.random.default_rng(9)
    steps = case.signal(random, 50)
    network.faults = iter([None, "lose the reply", None, "bad gateway"])

    async def play():
        async with AsyncClient(network.url) as client, client.stream("last") as stream:
            return await asyncio.gather(*map(stream.push, chunks_of(steps, random, 5)))

    answers = asyncio.run(play())
    assert answers[-1].offset == 50
    for answer in answers:
        assert_batch_answer(answer, case, steps)
