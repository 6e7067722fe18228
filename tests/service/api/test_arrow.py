"""`POST /streams` as Arrow, against the same request as JSON and against torch."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tcn_service.api.wire.arrow import MEDIA_TYPE
from tests.service.checks import assert_answer, assert_problem, id_of, open_stream

GOOD = {"stream": ["a"], "offset": [0], "x": [1.0]}


@pytest.fixture
def server(either_server):
    return either_server


def as_body(columns, **options):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=7)
    return sink.getvalue().to_pybytes()


def post(client, model, body, **query):
    headers = {"Content-Type": MEDIA_TYPE}
    return client.post(f"/{model}/streams", content=body, headers=headers, params=query)


def ask(client, model, columns, **query):
    response = post(client, model, as_body(columns), **query)
    assert response.headers["content-type"] == MEDIA_TYPE, response.text
    return pa.ipc.open_stream(response.content).read_all().to_pylist()


def test_interleaved_rows_in_any_column_order_get_the_batch_answer(client, case):
    name, random = case.path.stem, np.random.default_rng(0)
    window, channels = client.get(f"/{name}").json()["window"], case.description.channels
    signals = {id_of(open_stream(client, name)): case.signal(random, 200) for _ in range(5)}
    ends = dict.fromkeys(signals, 0)
    for turn in range(6):
        ids, offsets = random.choice(list(signals), 30).tolist(), []
        for id_ in ids:
            offsets.append(ends[id_])
            ends[id_] += 1
        steps = np.array([signals[id_][at] for id_, at in zip(ids, offsets, strict=True)])
        if channels:
            values = [pa.array(one, from_pandas=True) for one in np.float64(steps.T)]
            columns = dict(reversed(list(zip(channels, values, strict=True))))
        else:
            columns = {"token": case.as_sent(steps)}
        columns["stream"] = pa.array(ids).dictionary_encode() if turn % 2 else ids
        results = ask(client, name, columns | ({"offset": offsets} if turn % 3 else {}))
        assert [one["stream"] for one in results] == list(dict.fromkeys(ids))
        for one in results:
            id_, end = one["stream"], ends[one["stream"]]
            assert (one["status"], one["start"], one["offset"]) == (
                200,
                case.start_at(end, window),
                end,
            )
            assert_answer(one, case.expected_at(signals[id_], end, window))


def test_each_stream_succeeds_or_fails_alone_and_a_repeat_gets_its_reply(client, case_named):
    options = [{}, {"hop": 9}, {"events": {"on": 0.01}}, {}, {}, {}]
    ids = [id_of(open_stream(client, "single", **one)) for one in options]
    [channel] = case_named("single").description.channels
    rows = [(id_, at, 0.5) for id_ in ids[:3] for at in (0, 1)]
    rows += [(ids[3], 4, 1), (ids[4], 0, 1), (ids[4], 2, 1), (ids[5], 0, None), ("unopened", 0, 1)]
    columns = dict(zip(["stream", "offset", channel], zip(*rows, strict=True), strict=True))
    plain, between_hops, eventful, *refused = results = ask(client, "single", columns)
    assert (plain["offset"], plain["details"]) == (2, None)
    assert_answer(plain, case_named("single").expected(np.float32([[0.5], [0.5]])))
    assert (between_hops["offset"], between_hops["label"], between_hops["confidence"]) == (
        2,
        None,
        None,
    )
    assert json.loads(eventful["details"])["events"][0]["type"] == "start"
    assert [(one["status"], one["offset"]) for one in refused] == [
        (409, None),
        (422, None),
        (422, None),
        (404, None),
    ]
    assert json.loads(refused[0]["details"])["expected_offset"] == 0
    assert ask(client, "single", columns) == results
    after_hole = ask(client, "single", columns, hole="auto")[3]
    assert (after_hole["start"], after_hole["offset"]) == (4, 5)


def test_columns_that_are_not_the_models_refuse_the_chunk(client):
    [result] = ask(client, "last", {"stream": [id_of(open_stream(client, "last"))], "other": [1]})
    assert result["status"] == 422
    assert "got other" in json.loads(result["details"])["detail"]


def test_no_rows_get_no_answers(client):
    assert ask(client, "touchy", pa.table(GOOD).slice(0, 0)) == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not in Arrow's stream format"),
        (b"stream,x\na,1\n", "not in Arrow's stream format"),
        (as_body(GOOD)[:-30], "not in Arrow's stream format"),
        (as_body(GOOD, compression="zstd"), "uncompressed"),
        (as_body({"x": [1.0]}), "expected a column `stream`"),
        (as_body({"stream": ["a"]}), "a column for each channel"),
        (as_body(GOOD | {"stream": [1]}), "stream: expected text"),
        (as_body(GOOD | {"stream": ["a/b"]}), "stream[0]"),
        (as_body(GOOD | {"offset": [0.5]}), "offset: expected whole numbers"),
        (as_body(GOOD | {"offset": [-1]}), "offset: expected numbers from 0"),
        (as_body(GOOD | {"x": ["1"]}), "x: expected numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_cannot_be_read_is_refused_with_the_cause(client, body, words):
    assert_problem(post(client, "touchy", body), 422, words)


def test_no_damage_to_a_body_fails_the_server(client):
    random = np.random.default_rng(0)
    body = as_body(
        {
            "stream": pa.array(["a", "b"] * 5).dictionary_encode(),
            "offset": range(10),
            "x": np.ones(10),
        }
    )
    for _ in range(400):
        damaged = np.frombuffer(body, np.uint8).copy()
        damaged[random.integers(len(body), size=2)] = random.choice([0, 1, 127, 255], 2)
        assert post(client, "touchy", damaged.tobytes()).status_code in (200, 413, 422)
