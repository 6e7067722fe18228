"""A stream gives the graph's answers whichever plans its steps take, and takes the cheap ones."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tcn_model
from tcn_model.engine.batches import BatchRunner
from tcn_model.engine.caches import Caches
from tcn_model.engine.provider import CPU
from tcn_model.engine.selfcheck import run_plain
from tcn_model.engine.tape import STREAK, Tape
from tcn_model.streams.append import HOLES, Append, ChunkHeader
from tcn_model.streams.options import StreamOptions
from tcn_model.streams.stages import Status
from tests.architectures import CUDA_ON_CPU, pick
from tests.graphs import random_model

SILENT = StreamOptions(hop=2**50)  # only a chunk that insists is answered


class Player:
    """A stream of noise, which checks each answer against the file's own graph."""

    def __init__(self, model, plain, seed, options=SILENT):
        self.model, self.plain, self.options = model, plain, options
        self.random = np.random.default_rng(seed)
        self.steps, self.origin = model.reader.no_steps, 0
        self.window = model.table.choose_window(options.window)
        self.row = model.table.add(model.table.begin(options))

    def propose(self, size, every=0, is_answered=True, lost=0):
        steps = self.random.standard_normal((size, self.steps.shape[1]), np.float32)
        offset = len(self.steps) + lost
        return ChunkHeader(self.row, size, offset, every, HOLES["restart"], is_answered), steps

    def accept(self, chunk, steps, offsets, answers):
        if lost := chunk.offset - len(self.steps):
            self.steps, self.origin = np.pad(self.steps, [(0, lost), (0, 0)]), chunk.offset
        self.steps = np.concatenate([self.steps, steps])
        new = range(chunk.offset + 1, len(self.steps) + 1)
        wanted = {at for at in new if chunk.every and at % chunk.every == 0}
        assert offsets.tolist() == sorted(wanted | {new[-1]} if chunk.is_insistent else wanted)
        for at, answer in list(zip(offsets, answers, strict=True))[::-7]:
            expected = run_plain(self.plain, self.steps[max(self.origin, at - self.window) : at])
            assert_allclose(answer, np.atleast_2d(expected)[-1], atol=1e-4)

    def play(self, *arguments, **options):
        play_together({self: self.propose(*arguments, **options)})


def play_together(proposals, refused=(), meanwhile=None):
    model, (chunks, steps) = next(iter(proposals)).model, zip(*proposals.values(), strict=True)
    append = Append(model.table, model.engine, np.array(chunks), np.concatenate(steps))
    if meanwhile:
        meanwhile()
    append.run()
    for at, (player, proposal) in enumerate(proposals.items()):
        if player in refused:
            append.refuse(at)
        else:
            player.accept(*proposal, *append.answers_at(at))
    append.apply()


def players(content, count, provider=CPU, cache_bytes=2**22):
    model, plain = tcn_model.Model(content, provider, 1, cache_bytes), CPU.open(content)
    return [Player(model, plain, seed) for seed in range(count)]


@pytest.fixture
def calls(monkeypatch):
    """The name of each plan that runs."""
    names = []
    plans = {"tape": (Tape, "_load"), "batch": (BatchRunner, "run")}
    plans |= {name: (Caches, name) for name in ("lone_step", "step", "chunk", "clear")}
    for name, (kind, method) in plans.items():
        run = getattr(kind, method)

        def spy(*arguments, name=name, run=run):
            names.append(name)
            return run(*arguments)

        monkeypatch.setattr(kind, method, spy)
    return names


@pytest.mark.parametrize("seed", range(48))
def test_no_mix_of_steps_chunks_silences_holes_and_failures_changes_an_answer(seed):
    random = np.random.default_rng(seed)
    provider = CUDA_ON_CPU if seed % 4 == 0 else CPU
    first, *others = players(random_model(random), 11, provider)
    model, kinds = first.model, ["alone", "alone", "chunk", "silent", "together", "together"]
    model.engine.stepper.pool["limit"] = min(
        [99, 4, 0][seed % 3], len(model.engine.stepper.slots) - 1
    )

    def open_more():
        others.extend(Player(model, first.plain, seed) for _ in range(random.integers(4)))

    for _ in range(16):
        match pick(random, *kinds, "failed", "hole", "closed", "shrunk"):
            case "alone":
                for _ in range(random.integers(STREAK, 4 * STREAK)):
                    first.play(1)
            case "chunk":
                first.play(
                    pick(random, 2, 9, 300), pick(random, 0, 1, 3), pick(random, True, False)
                )
            case "silent":
                for _ in range(random.integers(1, 4)):
                    first.play(pick(random, 1, 5, 70), is_answered=False)
            case "together":
                chosen = [first, *(one for one in others if random.random() < 0.8)]
                shapes = [
                    (pick(random, 1, 1, 4, 11), pick(random, 0, 2), random.random() < 0.7)
                    for _ in chosen
                ]
                proposals = {
                    one: one.propose(*its) for one, its in zip(chosen, shapes, strict=True)
                }
                play_together(proposals, chosen[1::4], open_more)
            case "failed":  # run, and then refused, so that other steps take their place
                play_together(
                    {first: first.propose(pick(random, 1, 1, 3), lost=pick(random, 0, 5))}, [first]
                )
                first.play(pick(random, 1, 3), is_answered=pick(random, True, False))
            case "hole":
                first.play(pick(random, 1, 6), is_answered=pick(random, True, False), lost=3)
            case "closed":
                model.table.remove(others.pop(0).row, model.engine)
            case "shrunk":
                model.engine.shrink_caches()
        first.play(1)


@pytest.mark.parametrize("name", ["last", "steps"])
def test_a_stream_on_its_own_takes_the_tape_and_streams_in_turn_do_not(case_named, name, calls):
    one, other = players(case_named(name).path.read_bytes(), 2)
    for _ in range(STREAK + 1):
        one.play(1)
    calls.clear()
    for _ in range(100):
        one.play(1)
    assert set(calls) == {"tape"}

    for turn in range(3 * STREAK):
        other.play(1)
        one.play(1)
        if turn == 0:
            calls.clear()
    assert set(calls) == {"lone_step"}


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_refused_step_leaves_no_trace_on_the_tape(case_named, is_answered):
    [player] = players(case_named("last").path.read_bytes(), 1)
    for position in range(20):
        for _ in range(STREAK + position):
            player.play(1)
        play_together({player: player.propose(1)}, refused=[player])
        player.play(1, is_answered=is_answered)
        player.play(1)


def test_threads_that_share_a_table_and_its_tape_keep_their_own_answers(case_named, calls):
    [first] = players(case_named("last").path.read_bytes(), 1)

    def play(seed):
        player = Player(first.model, first.plain, seed)
        for _ in range(200):
            player.play(1)
        first.model.table.remove(player.row, first.model.engine)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(play, range(18)))
    assert {"tape", "lone_step"} <= set(calls)


@pytest.mark.parametrize("name", ["last", "steps", "pooled"])
def test_steps_between_answers_run_together_at_the_next(case_named, name, calls):
    [player] = players(case_named(name).path.read_bytes(), 1)
    player.play(1)
    calls.clear()
    for _ in range(5):
        player.play(1, is_answered=False)
    assert calls == []
    player.play(1)
    assert calls == ["chunk"]


@pytest.mark.parametrize("name", ["last", "steps"])
def test_a_chunk_far_longer_than_the_window_takes_the_batch_plan(case_named, name, calls):
    [player] = players(case_named(name).path.read_bytes(), 1)
    calls.clear()
    player.play(20 * player.window, every=int(name == "steps"))
    assert calls == ["batch"]
    player.play(1)


@pytest.mark.parametrize("seed", range(12))
def test_a_step_of_many_streams_answers_each_from_its_own_past(seed):
    random = np.random.default_rng(seed)
    everyone = players(random_model(random), 60, cache_bytes=2**26)
    for turn in range(9):
        play_together({one: one.propose(random.integers(1, 2 if turn else 40)) for one in everyone})


def test_more_streams_than_slots_leave_the_cached_ones_their_caches(case_named, calls):
    everyone = players(case_named("last").path.read_bytes(), 24)
    everyone[0].model.engine.stepper.pool["limit"] = 20
    for turn in range(12):
        if turn == 2:
            calls.clear()
        for player in everyone:
            player.play(1)
    assert calls.count("lone_step") == 200


def test_the_table_keeps_each_history_as_it_grows_and_gives_its_memory_back(case_named):
    model, random = tcn_model.load(case_named("pooled").path, "cpu"), np.random.default_rng(0)
    table, live = model.table, {}
    for turn in range(600):
        if turn < 300 and random.random() < 0.8:
            options = StreamOptions(
                window=pick(random, 1, 7, 5000), events=pick(random, True, None)
            )
            steps = random.standard_normal((random.integers(12), 3), np.float32)
            live[table.add(table.begin(options, steps, len(steps)))] = options, steps
        elif len(live) > 3:
            table.remove(row := pick(random, *live), model.engine)
            del live[row]
        for row, (options, steps) in list(live.items())[:: 1 + len(live) // 8]:
            assert_array_equal(table.read(row, options).steps, steps[-options.window :])
    assert len(table) == 3
    assert len(table.columns.steps) < 2**18


def test_streams_that_come_and_go_take_each_others_room(case_named):
    table = tcn_model.load(case_named("pooled").path, "cpu").table
    stream = table.begin(StreamOptions(window=5000, events=True))
    rows = [table.add(stream) for _ in range(20)]
    steps = table.columns.steps
    for _ in range(200):
        table.remove(rows.pop(0), None)
        rows.append(table.add(stream))
    assert table.columns.steps is steps


def test_a_step_that_overflows_is_refused_even_between_answers(touchy_model):
    model = tcn_model.load(touchy_model, "cpu")
    row = model.table.add(model.table.begin(StreamOptions(hop=5)))
    statuses = []
    for value in [1, 1e15, 1, 1, 1, 1]:
        append = Append(
            model.table, model.engine, np.array([ChunkHeader(row, 1)]), np.float32([[value]])
        )
        append.run()
        append.apply()
        statuses += append.work["status"].tolist()
    assert statuses == [Status.TAKEN, Status.OVERFLOWED, *[Status.TAKEN] * 4]
    assert_allclose(append.answers[0], model.predict([np.ones((5, 1))])[0].values, atol=1e-4)


def test_a_history_that_overflows_refuses_one_chunk_and_then_restarts(touchy_model):
    model = tcn_model.load(touchy_model, "cpu")
    row = model.table.add(model.table.begin(StreamOptions(), np.float32([[1], [1e15]]), 2))
    for status in (Status.OVERFLOWED, Status.TAKEN):
        append = Append(
            model.table, model.engine, np.array([ChunkHeader(row, 1)]), np.float32([[1]])
        )
        append.run()
        append.apply()
        assert append.work["status"] == status
    assert (append.hole(0).taken_as, append.work["start"], append.rows["offset"]) == (
        "restart",
        2,
        3,
    )
    assert_allclose(append.answers[0], model.predict([np.ones((1, 1))])[0].values, atol=1e-4)


def test_a_stream_takes_a_hop_without_events_as_the_service_does(case_named):
    model = tcn_model.load(case_named("last").path, "cpu")
    steps = np.random.default_rng(0).standard_normal((3, 3))
    answer = model.stream(hop=5).push(steps)
    assert_allclose(answer.values, model.predict([steps])[0].values, atol=1e-4)
    copy = pickle.loads(pickle.dumps(answer))
    assert (copy.label, copy.offset, copy.warnings) == (answer.label, 3, [])


def test_a_window_beyond_any_memory_takes_room_only_as_it_fills(case_named, monkeypatch):
    monkeypatch.setattr("tcn_model.model._FIRST_ROOM", 4)
    model = tcn_model.load(case_named("pooled").path, "cpu")
    stream, steps = model.stream(10**15), np.random.default_rng(0).standard_normal((90, 3))
    for chunk in np.split(steps, [1, 2, 3, 4, 5, 6, 40, 41]):
        answer = stream.push(chunk)
        assert answer.start == 0
        assert_allclose(answer.values, model.predict([steps[: answer.offset]])[0].values, atol=1e-4)
