"""Opening many streams, and listing them."""

import time

import pytest

from tcn_service.api.wire.stream_schemas import OpenManyReply, StreamList
from tests.service.checks import assert_problem
from tests.service.streams.fleet.pumps import readings


@pytest.fixture
def fleet(client):
    """250 streams and no others, of which every 50th has a leak."""
    for stream in listed(client, limit=1000):
        client.delete(f"/pump/streams/{stream['stream']}")
    ids = [f"{'pé'[number % 2]}ump {number}" for number in range(250)]
    client.put("/pump/streams", json={"streams": [{"stream": one, "hop": 2} for one in ids]})
    for pattern in ("LL", "L"):  # which leaves them between hops
        chunks = [
            {"stream": one, "steps": readings("." * len(pattern) if number % 50 else pattern)}
            for number, one in enumerate(ids)
        ]
        client.post("/pump/streams", json={"chunks": chunks})
    return ids


def listed(client, **query):
    streams = []
    while True:
        response = client.get("/pump/streams", params=query)
        page = StreamList.model_validate_json(response.content, strict=True, extra="forbid")
        streams += response.json()["streams"]
        if page.next_cursor is None:
            return streams
        assert len(page.streams) == query.get("limit", 100)
        query["cursor"] = page.next_cursor


def ids_of(streams):
    return [one["stream"] for one in streams]


def test_pages_hold_every_stream_of_the_model_once_in_order(client, fleet):
    client.put("/pooled/streams/elsewhere")
    for limit in (7, 100, 250):
        assert ids_of(listed(client, limit=limit)) == sorted(fleet)
    client.delete(f"/pump/streams/{fleet[3]}")
    assert ids_of(listed(client)) == sorted(set(fleet) - {fleet[3]})


def test_a_list_finds_a_label_and_the_silent_devices(client, fleet):
    leaking = listed(client, label="leak", limit=2)
    assert ids_of(leaking) == sorted(fleet[::50])
    assert {one["open_events"][0]["label"] for one in leaking} == {"leak"}

    time.sleep(0.2)
    for one in fleet[:3]:
        client.post(f"/pump/streams/{one}", json={"steps": readings("J")})
    by_silence = sorted(listed(client), key=lambda one: one["idle_seconds"])
    assert set(ids_of(by_silence[:3])) == set(fleet[:3])
    silent = listed(client, min_idle_seconds=by_silence[3]["idle_seconds"] - 0.001)
    assert set(ids_of(silent)) >= set(fleet[3:])
    assert listed(client, min_idle_seconds=500) == listed(client, max_idle_seconds=0) == []
    assert ids_of(listed(client, label="jam", max_idle_seconds=500)) == sorted(fleet[:3])


def test_a_bad_query_is_refused(client):
    assert_problem(client.get("/unheard-of/streams"), 404, "no model")
    for query in ({"limit": 1001}, {"min_idle_seconds": -1}, {"max_idle_seconds": "nan"}):
        assert_problem(client.get("/pump/streams", params=query), 422, next(iter(query)))


def test_many_openings_each_succeed_or_fail_alone(client):
    streams = [
        {"stream": "many-a", "min_confidence": 0.5},
        {"stream": "many-b", "offset": 9, "history": readings("J")},
        {"stream": "many-a"},
        {"stream": "many-a", "hop": 3},
        {"stream": "many-c", "offset": 9, "history": [[1]]},
        {"stream": "a/b"},
        7,
    ]
    response = client.put("/pump/streams", json={"streams": streams})
    OpenManyReply.model_validate_json(response.content, strict=True, extra="forbid")
    results = response.json()["results"]
    outcomes = [one.get("status") or one["created"] for one in results]
    assert outcomes == [True, True, False, 409, 422, 422, 422]
    assert ids_of(results) == ["many-a", "many-b", "many-a", "many-a", "many-c", "a/b", None]
    assert (results[1]["offset"], results[1]["label"]) == (9, "jam")
    assert "many-b" in ids_of(listed(client, label="jam"))
    assert_problem(client.get("/pump/streams/many-c"), 404)
    assert_problem(client.put("/pump/streams", json={"streams": [{}] * 10_001}), 422, "10000")
