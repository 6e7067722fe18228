"""Replicas that share a store: when they race, and when the store fails in each of its ways."""

import asyncio
import json
import signal
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from websockets.sync.client import connect

from benchmarks.cluster import Store
from benchmarks.servers import free_port, wait_until
from tcn_model import TCNError
from tcn_service.problems import Conflict, NotFound, Overloaded
from tcn_service.streams.queue import Chunk
from tcn_service.streams.replies import reply_to
from tcn_service.streams.store import StoreLimits
from tcn_service.streams.valkey.store import ValkeyStore
from tests.processes import serving, system_program
from tests.service.checks import assert_answer, assert_problem
from tests.service.in_process import InProcess

LIMITS = StoreLimits(ttl=60, streams=100, bytes=10**9)
STEPS = np.random.default_rng(0).standard_normal((400, 3), np.float32)


@pytest.fixture
def case(case_named):
    return case_named("last")


@pytest.fixture
def play(case, empty_store):
    """Runs a scenario on two replicas, with stream "a" open and one step in."""

    async def play(scenario, url):
        async with AsyncExitStack() as stack:
            here, there = [
                await stack.enter_async_context(InProcess(case.path, state_url=one))
                for one in (url or empty_store.url, empty_store.url)
            ]
            await here.open("a")
            await here.append("a", STEPS[:1])
            await scenario(here, there)

    return lambda scenario, url=None: asyncio.run(play(scenario, url))


async def insist(call, *arguments):
    async with asyncio.timeout(30):
        while True:
            with suppress(Overloaded):
                return await call(*arguments)
            await asyncio.sleep(0.05)


def script_calls(store):
    return store.ask("INFO", "commandstats")["cmdstat_evalsha"]["calls"]


def test_replicas_take_turns_on_a_stream_and_never_trust_a_stale_cache(play, case):
    async def scenario(*replicas):
        random, end = np.random.default_rng(1), 1
        for size in random.integers(1, 9, 60).tolist():
            chunk, stated = STEPS[end : end + size], end if random.integers(2) else None
            reply = await replicas[random.integers(2)].append("a", chunk, stated)
            assert await replicas[random.integers(2)].append("a", chunk, end) == reply
            end += size
            assert_answer(reply, case.expected(STEPS[:end]))

    play(scenario)


def test_an_id_opened_again_elsewhere_at_the_same_offset_is_another_stream(play, case):
    async def scenario(here, there):
        await there.fleet.close("a")
        await there.open("a", offset=1, history=STEPS[5:6])
        assert_answer(await here.append("a", STEPS[6:7], 1), case.expected(STEPS[5:7]))
        await there.fleet.close("a")
        with pytest.raises(NotFound):
            await here.append("a", STEPS[6:7], 1)

    play(scenario)


def test_of_racing_chunks_one_takes_an_offset_and_all_apply_without_one(play, case):
    async def scenario(here, there):
        await there.append("a", STEPS[1:2])
        await here.fleet.describe("a", False)
        rivals = here.append("a", STEPS[2:3], 2), there.append("a", STEPS[3:4], 2)
        outcomes = await asyncio.gather(*rivals, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {dict, Conflict}
        same = await asyncio.gather(*(one.append("a", STEPS[4:5], 3) for one in (here, there)))
        assert same[0] == same[1]
        replies = await asyncio.gather(
            *((here, there)[at % 2].append("a", STEPS[at : at + 1]) for at in range(5, 11))
        )
        assert sorted(reply["offset"] for reply in replies) == list(range(5, 11))
        held = (await there.fleet.describe("a", True))["history"]
        for at, reply in enumerate(replies, 5):
            assert_array_equal(held[reply["offset"] - 11], STEPS[at])
        assert_answer(max(replies, key=lambda reply: reply["offset"]), case.expected(held))

    play(scenario)


def test_a_batch_is_one_round_trip_whether_it_came_in_one_request_or_many(play, empty_store):
    async def scenario(here, _):
        streams = list(map(str, range(50)))
        await asyncio.gather(*map(here.open, streams))
        before = script_calls(empty_store)
        await here.append_many([Chunk(stream, STEPS[:1]) for stream in streams])
        assert script_calls(empty_store) == before + 1
        await asyncio.gather(*(here.append(stream, STEPS[1:2], 1) for stream in streams))
        assert script_calls(empty_store) == before + 2

    play(scenario)


def test_what_an_append_writes_does_not_grow_with_the_window(case_named, empty_store):
    async def bytes_logged(window):
        async with InProcess(case_named("pooled").path, state_url=empty_store.url) as replica:
            history = np.ones((window, 3), np.float32)
            await replica.open(stream := f"{window:09}", 10**6, history, window=window, hop=999)
            before = empty_store.ask("INFO", "persistence")["aof_current_size"]
            await replica.append(stream, STEPS[:1])
            return empty_store.ask("INFO", "persistence")["aof_current_size"] - before

    assert 0 < asyncio.run(bytes_logged(100_000)) <= asyncio.run(bytes_logged(4)) + 8


def test_taking_over_long_windows_reads_a_few_at_a_time_and_lets_others_by(case_named, empty_store):
    history, streams = np.tile(STEPS, (250, 1)), list(map(str, range(40)))  # 1.2 MB each

    async def scenario():
        path = case_named("pooled").path
        async with (
            InProcess(path, state_url=empty_store.url) as old,
            InProcess(path, state_url=empty_store.url) as new,
        ):
            await old.open("small")
            await old.open("0", len(history), history, window=len(history), hop=999)
            for stream in streams[1:]:
                for kind in ("stream", "steps"):
                    empty_store.ask(
                        "COPY", f"tcn:{kind}:6:pooled:0", f"tcn:{kind}:6:pooled:{stream}"
                    )
            taking = asyncio.create_task(
                new.append_many([Chunk(one, STEPS[:1]) for one in streams])
            )
            await asyncio.sleep(0.001)
            await new.append("small", STEPS[:1])
            assert len(new.store.directory.streams) < len(streams)
            assert {reply_to(chunk)["offset"] for chunk in await taking} == {len(history) + 1}
            assert script_calls(empty_store) > len(streams) / 4

    asyncio.run(scenario())


def crash(store):
    store.kill()
    store.start()
    store.ready()


@pytest.mark.parametrize("has_seen_it", [True, False], ids=["same replica", "another"])
def test_a_stream_that_a_crash_took_back_refuses_until_its_offset_is_stated(
    case, tmp_path, has_seen_it
):
    async def scenario(store):
        async with (
            InProcess(case.path, state_url=store.url) as here,
            InProcess(case.path, state_url=store.url) as there,
        ):
            await here.store.sweep()
            await here.open("a")
            await here.append("a", STEPS[:5])
            store.ask("SAVE")
            await here.append("a", STEPS[5:15])
            crash(store)
            replica = here if has_seen_it else there
            for offset in (None, 15, None):
                with pytest.raises(Conflict) as refusal:
                    await insist(replica.append, "a", STEPS[15:16], offset)
                assert refusal.value.members == {"expected_offset": 5}
            await replica.append("a", STEPS[5:15], 5)
            reply = await insist(here.append, "a", STEPS[15:16])
            assert_answer(reply, case.expected(STEPS[:16]))

    with Store(tmp_path, "--appendonly", "no", program=system_program("redis-server")) as store:
        asyncio.run(scenario(store.ready()))


def test_a_store_that_syncs_each_write_leaves_no_doubt_after_a_crash(play, case, empty_store):
    async def scenario(here, there):
        await here.store.sweep()
        crash(empty_store)
        assert_answer(await insist(there.append, "a", STEPS[1:2]), case.expected(STEPS[:2]))

    play(scenario)


def test_a_binary_socket_goes_on_after_a_loss_only_if_it_states_its_offset(case, tmp_path):
    options = {"program": system_program("redis-server")}
    with (
        Store(tmp_path, "--appendonly", "no", **options) as store,
        serving("serve", case.path, "--state-url", store.ready().url) as server,
    ):
        stream = f"{server.url}/v1/models/last/streams/a"
        httpx.put(stream, json={"offset": 2, "history": STEPS[:2].tolist()})
        store.ask("SAVE")
        crash(store)
        wait_until(lambda: httpx.get(stream).is_success)
        replies = []
        for query in ("", "?offset=7", "?offset=2"):
            with connect(f"{stream.replace('http', 'ws')}/ws{query}") as socket:
                socket.recv()
                socket.send(STEPS[2].tobytes())
                replies.append(json.loads(socket.recv()))
    assert [reply.get("expected_offset") for reply in replies] == [2, 2, None]
    assert_answer(replies[2], case.expected(STEPS[:3]))


def test_a_user_who_is_denied_a_command_is_told_what_to_allow(case, empty_store):
    async def scenario():
        url = empty_store.url.replace("//", "//tcn:secret@")
        async with InProcess(case.path, state_url=url) as replica:
            with pytest.raises(Overloaded, match=r"\+info"):
                await replica.open("a")
            empty_store.ask("ACL", "SETUSER", "tcn", "+info")
            await replica.open("a")
            assert (await replica.store.sweep()).open == 1

    empty_store.ask("ACL", "SETUSER", "tcn", "on", ">secret", "~*", "+@all", "-@dangerous")
    asyncio.run(scenario())


def test_a_stream_that_is_put_back_as_it_once_was_refuses_too(play, empty_store):
    async def scenario(here, there):
        dumps = {key: empty_store.ask("DUMP", key) for key in empty_store.ask("KEYS", "*:last:a")}
        await here.append("a", STEPS[1:3])
        for key, dump in dumps.items():
            empty_store.ask("RESTORE", key, 0, dump, "REPLACE")
        for replica in (here, there):
            with pytest.raises(Conflict, match="may have lost"):
                await replica.append("a", STEPS[3:4])

    play(scenario)


@asynccontextmanager
async def lossy_proxy(store, lose):
    """While `lose` is set, a command reaches the store, and its reply breaks the connection."""

    async def copy(reader, writer, may_lose):
        while (content := await reader.read(2**16)) and not (may_lose and lose.is_set()):
            writer.write(content)
        if content:
            lose.clear()
        writer.close()

    async def relay(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", store.port)
        await asyncio.gather(copy(client_reader, writer, False), copy(reader, client_writer, True))

    async with asyncio.TaskGroup() as relays:
        accept = lambda *ends: relays.create_task(relay(*ends))  # noqa: E731
        async with await asyncio.start_server(accept, "127.0.0.1", 0) as proxy:
            yield f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}?retry_on_timeout=true"


@pytest.mark.parametrize("stated", [1, None])
def test_a_chunk_whose_reply_was_lost_is_stored_once(case, empty_store, stated):
    async def scenario():
        lose = asyncio.Event()
        async with (
            lossy_proxy(empty_store, lose) as url,
            InProcess(case.path, state_url=url) as here,
        ):
            await here.open("a")
            await here.append("a", STEPS[:1])
            lose.set()
            with pytest.raises(Overloaded, match="may or may not"):
                await here.append("a", STEPS[1:3], stated)
            assert (await insist(here.append, "a", STEPS[1:3], 1))["offset"] == 3
            assert_answer(await here.append("a", STEPS[3:4], 3), case.expected(STEPS[:4]))

    asyncio.run(scenario())


@asynccontextmanager
async def one_address(stores):
    """Like a name in DNS: a new connection goes to the first store, and an old one stays put."""

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while content := await reader.read(2**16):
                writer.write(content)
        writer.close()

    async def relay(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", stores[0].port)
        await asyncio.gather(copy(client_reader, writer), copy(reader, client_writer))

    async with asyncio.TaskGroup() as relays:
        accept = lambda *ends: relays.create_task(relay(*ends))  # noqa: E731
        async with await asyncio.start_server(accept, "127.0.0.1", 0) as proxy:
            yield f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}?socket_timeout=1"


@pytest.mark.parametrize("fate", ["demoted", "cut off", "fenced", "frozen"])
def test_one_refusal_after_a_failover_leads_to_the_new_primary(case, empty_store, tmp_path, fate):
    def fail_over(old, new):
        written = old.ask("INFO", "replication")["master_repl_offset"]
        wait_until(lambda: new.ask("INFO", "replication")["master_repl_offset"] >= written)
        new.ask("REPLICAOF", "NO", "ONE")
        if fate == "demoted":
            old.ask("REPLICAOF", "127.0.0.1", new.port)
        elif fate == "cut off":
            old.ask("CONFIG", "SET", "replica-serve-stale-data", "no")
            old.ask("REPLICAOF", "127.0.0.1", free_port())
        elif fate == "fenced":
            old.ask("CONFIG", "SET", "min-replicas-to-write", 1)
        else:
            old.ask("CLIENT", "PAUSE", 30_000)

    async def scenario(stores):
        async with one_address(stores) as url, InProcess(case.path, state_url=url) as here:
            await here.open("a")
            await asyncio.gather(here.open("b"), here.append("a", STEPS[:1]))  # two connections
            fail_over(*stores)
            stores.reverse()
            with pytest.raises(Overloaded):
                await here.append("a", STEPS[1:2], 1)
            await asyncio.sleep(1)  # as Retry-After says
            _, reply = await asyncio.gather(here.open("c"), here.append("a", STEPS[1:2], 1))
            assert_answer(reply, case.expected(STEPS[:2]))
            with pytest.raises(Conflict, match="failed over"):  # the copy may have lagged
                await here.append("b", STEPS[:1])

    empty_store.ask("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    following = ["--replicaof", "127.0.0.1", empty_store.port]
    with Store(tmp_path, *following, program=system_program("redis-server")) as standby:
        wait_until(lambda: standby.ready().ask("INFO", "replication")["master_link_status"] == "up")
        asyncio.run(scenario([empty_store, standby]))


def test_a_frozen_store_gives_refusals_and_may_apply_a_chunk_late(play, case, empty_store):
    async def scenario(here, _):
        empty_store.process.send_signal(signal.SIGSTOP)
        async with asyncio.timeout(10):  # one timeout for each, in turn, would be 25 seconds
            waiting = [here.append("a", STEPS[1:2], 1) for _ in range(50)]
            refusals = await asyncio.gather(*waiting, return_exceptions=True)
        assert {type(refusal) for refusal in refusals} == {Overloaded}
        empty_store.process.send_signal(signal.SIGCONT)
        assert (await insist(here.append, "a", STEPS[1:2], 1))["offset"] == 2
        assert_answer(await here.append("a", STEPS[2:3]), case.expected(STEPS[:3]))

    play(scenario, f"{empty_store.url}?socket_timeout=0.5")


def test_a_full_store_refuses_writes_whole_and_can_still_be_read_and_emptied(
    play, case, empty_store
):
    async def scenario(here, there):
        await here.open("b")
        empty_store.ask("CONFIG", "SET", "maxmemory", 1)
        for refused in (here.append("a", 9 + STEPS[1:2]), here.open("c")):
            with pytest.raises(Overloaded, match="out of memory"):
                await refused
        assert (await there.fleet.describe("a", False))["offset"] == 1
        assert await there.fleet.close("b")
        empty_store.ask("CONFIG", "SET", "maxmemory", 0)
        await there.append("a", STEPS[1:2])
        assert_answer(await here.append("a", STEPS[2:3]), case.expected(STEPS[:3]))

    play(scenario)


def test_steps_that_the_store_evicted_never_come_back_as_zeros(play, empty_store):
    async def scenario(here, there):
        assert empty_store.ask("DEL", "tcn:steps:4:last:a")
        await here.append("a", STEPS[1:2])
        with pytest.raises(NotFound):
            await there.append("a", STEPS[2:3])

    play(scenario)


def test_only_streams_suffer_an_outage_and_no_password_is_logged(case, tmp_path):
    password, body = "hunter2-hunter2", {"offset": 0, "steps": STEPS[:2].tolist()}
    store = Store(tmp_path, "--requirepass", password, program=system_program("redis-server"))
    store.url = store.url.replace("//", f"//:{password}@")
    with (
        serving("serve", case.path, "--state-url", store.url) as server,  # before the store is up
        httpx.Client(base_url=f"{server.url}/v1/models/last") as client,
        store,
    ):
        wait_until(lambda: client.put("/streams/a").is_success)
        store.kill()
        for refusal in (client.post("/streams/a", json=body), client.put("/streams/b")):
            assert_problem(refusal, 503, "store")
            assert refusal.headers["retry-after"]
            assert password not in refusal.text
        assert client.post("/predict", json={"sequences": [body["steps"]]}).is_success
        assert httpx.get(f"{server.url}/readyz").is_success
        store.start()  # with the streams from its log, and none of the scripts
        wait_until(lambda: client.post("/streams/a", json=body).is_success)
        assert_answer(client.get("/streams/a").json(), case.expected(STEPS[:2]))
        log = server.log.read_text()
    assert "The store of streams failed" in log
    assert password not in log


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@127.0.0.1",
        "redis://hunter2:1#x@127.0.0.1",
        "redis://?hunter2=1",
        "redis://127.0.0.1/hunter2",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(TCNError, match="--state-url: expected redis://") as refusal:
        ValkeyStore(url, LIMITS)
    assert "hunter2" not in str(refusal.value)


def test_a_replica_stops_at_any_point_of_its_chores(play):
    async def run_for(replica, turns):
        async with replica.running():
            for _ in range(turns):
                await asyncio.sleep(0)

    async def scenario(here, _):
        for turns in range(60):
            async with asyncio.timeout(10):
                await run_for(here, turns)

    play(scenario)
