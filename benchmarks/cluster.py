"""Replicas, their store and their load balancer, as real processes on loopback.

The store and the balancer run on the configuration in `deploy/`. Tests use these too.
"""

from contextlib import suppress
from pathlib import Path

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from benchmarks.servers import Program, Service

DEPLOY = Path(__file__).parents[1] / "deploy"


class Store(Program):
    def __init__(self, folder: Path, *options: str, program: str = "redis-server") -> None:
        super().__init__(folder)
        self.url = f"redis://127.0.0.1:{self.port}"
        data = folder / f"store-{self.port}"
        data.mkdir()
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", data]
        self.command = [program, DEPLOY / "valkey.conf", *place, *options]

    def ask(self, *command: object) -> object:
        with Redis.from_url(self.url, protocol=2, retry=Retry(NoBackoff(), 0)) as client:
            return client.execute_command(*command)

    def _answers(self) -> bool:
        with suppress(RedisError):
            return self.ask("DBSIZE") is not None
        return False


class Replica(Service):
    def __init__(self, folder: Path, models: Path, store: Store | None, *options: object) -> None:
        super().__init__(folder, models, "--provider", "cpu", *options)
        if store:
            self.environment["TCN_STATE_URL"] = store.url


class Balancer(Program):
    def __init__(self, folder: Path, first: Replica, second: Replica) -> None:
        super().__init__(folder)
        self.command = ["haproxy", "-db", "-f", DEPLOY / "haproxy.cfg"]
        self.environment = {
            "LISTEN_ON": f"127.0.0.1:{self.port}",
            "FIRST_REPLICA": f"127.0.0.1:{first.port}",
            "SECOND_REPLICA": f"127.0.0.1:{second.port}",
        }
