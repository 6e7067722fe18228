"""One reference model, with every server and workload that is timed on it.

Each is made when a row first needs it, and is kept until the stage closes.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks.cluster import Store
from benchmarks.peers import exports
from benchmarks.peers.contest import Entrant
from benchmarks.peers.local import OurStream, StartUp, TractStream
from benchmarks.peers.servers import FastAPI, MLServer, Mosec, Peer, Triton, TritonSequences
from benchmarks.reference import Reference
from benchmarks.served import Carrier, Served
from benchmarks.servers import Program, Service
from benchmarks.workloads import CLIENTS, STREAMS, Paced, Workload

OURS = "tcn-service"
SERVERS = {"Triton": Triton, "mosec": Mosec, "MLServer": MLServer, "FastAPI": FastAPI}
LARGE_BATCH = 100  # sequences


class Stage(ExitStack):
    def __init__(
        self,
        reference: Reference,
        folder: Path,
        peers: Collection[str],
        environment_of: Callable[[str], Path],
        cores: list[int],
        export: str = "usual",
    ) -> None:
        """Servers run on the first of the two `cores`."""
        super().__init__()
        self.reference, self._folder, self._peers = reference, folder, peers
        self._environment_of, self._cores = environment_of, cores
        self._batch_export = partial(exports.for_batches, form=export)
        (folder / "models").mkdir(parents=True, exist_ok=True)
        self._batch_file, self._last_file, self._pooled_file = (
            reference.model_file(readout, folder / "models") for readout in reference.readouts
        )
        self._steps = reference.signals(STREAMS, 8, 1)
        self._start_peer = cache(self._start_peer)
        self._service_on_both = cache(self._service_on_both)
        self._our_streams = cache(self._our_streams)
        self._triton_streams = cache(self._triton_streams)

    def batches(self, clients: int) -> Iterator[Entrant]:
        groups = self.reference.signals(clients, 1, self.reference.length)
        yield Entrant(OURS, lambda: self._served(self._batch_file).batches(groups))
        yield from self._peers_batches(clients)

    def streams(self, carrier: Carrier) -> Iterator[Entrant]:
        yield Entrant(OURS, partial(self._our_streams, carrier))
        yield from self._sequence_batchers()

    def streams_together(self, arrow: bool = False) -> Iterator[Entrant]:
        yield Entrant(
            OURS, lambda: self._served(self._last_file).streams_together(self._steps, True, arrow)
        )
        yield from self._sequence_batchers()

    def lone_stream(self) -> Iterator[Entrant]:
        stream = self._last_file, self.reference.signals(1, 64, 1)[0], self._cores[0]

        def tract() -> TractStream:
            export = exports.for_tract(self.reference, self._folder)
            return TractStream(*stream, self._environment_of("tract"), export)

        yield Entrant(OURS, partial(OurStream, *stream))
        if "tract" in self._peers:
            yield Entrant("tract", tract)

    def full_windows(self) -> Iterator[Entrant]:
        """Each request brings a hop's steps, and so gets one answer."""
        hop = self.reference.length // 4
        hops = self.reference.signals(CLIENTS, 8, hop)

        def ours() -> Workload:
            return self._served(self._pooled_file).streams(hops, full=True, hop=hop).by_message()

        if self.reference.batch_readout != "last":
            yield Entrant(OURS, ours)
            yield from self._peers_batches(CLIENTS)

    def streams_beside_batches(self) -> Iterator[Entrant]:
        def ours() -> Paced:
            streams = self._our_streams("JSON")
            large = self.reference.signals(1, LARGE_BATCH, self.reference.length)
            return Paced(streams, 0.5, beside=self._served(self._batch_file).batches(large))

        yield Entrant(OURS, ours)

    def two_cores(self, large: bool = False, workers: int = 1) -> Iterator[Entrant]:
        """The load generator has to share the second core with the server."""
        shape = (1, LARGE_BATCH) if large else (CLIENTS, 1)
        groups = self.reference.signals(*shape, self.reference.length)

        def load(server: Program) -> Workload:
            return Served(server, self._batch_file).batches(groups, "npy" if large else "JSON")

        yield Entrant("two cores", lambda: load(self._service_on_both(workers)))
        yield Entrant("one core", lambda: load(self._service))

    def start_up(self) -> Iterator[Entrant]:
        def service() -> Program:
            return Service(self._folder, self._batch_file).on(self._cores[0])

        yield Entrant(OURS, partial(StartUp, service))

    @cached_property
    def _service(self) -> Program:
        return self._start(Service(self._folder, self._folder / "models").on(self._cores[0]))

    def _service_on_both(self, workers: int) -> Program:
        options = []
        if workers > 1:
            store = self._start(Store(self._folder).on(*self._cores))
            options = ["--workers", workers, "--state-url", store.url]
        return self._start(Service(self._folder, self._batch_file, *options).on(*self._cores))

    def _served(self, file: Path) -> Served:
        return Served(self._service, file)

    def _our_streams(self, carrier: Carrier) -> Workload:
        """With full windows, as streams have for most of their lives."""
        return self._served(self._last_file).streams(self._steps, carrier, full=True)

    def _peers_batches(self, clients: int) -> Iterator[Entrant]:
        groups = self.reference.signals(clients, 1, self.reference.length)

        def prepare(name: str, settings: dict[str, Any]) -> Workload:
            peer = self._start_peer(name, SERVERS[name], self._batch_export, **settings)
            return peer.batches(self._batch_file, groups)

        for name in filter(self._peers.__contains__, SERVERS):
            for settings in SERVERS[name].settings:
                yield Entrant(name, partial(prepare, name, settings), _worded(settings))

    def _sequence_batchers(self) -> Iterator[Entrant]:
        for settings in TritonSequences.settings if "Triton" in self._peers else ():
            yield Entrant("Triton", partial(self._triton_streams, **settings), _worded(settings))

    def _triton_streams(self, batch: int, tensors: str) -> Workload:
        peer = self._start_peer("Triton", TritonSequences, exports.for_streams, batch=batch)
        window = self._served(self._last_file).window
        return peer.streams(self._last_file, self._steps, window, tensors == "binary")

    def _start_peer(
        self, name: str, kind: type[Peer], export: Callable[..., Path], **settings: Any
    ) -> Any:
        environment, file = self._environment_of(name), export(self.reference, self._folder)
        return self._start(kind(self._folder, environment, file, **settings).on(self._cores[0]))

    def _start(self, program: Program) -> Any:
        return self.enter_context(program).ready()


def _worded(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())
