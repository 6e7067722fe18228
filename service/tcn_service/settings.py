"""How a server runs. `tcn serve` fills these from its options and the environment."""

from dataclasses import dataclass, field

from tcn_model.engine.provider import ProviderChoice


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    provider: ProviderChoice = "auto"
    workers: int = 1
    threads: int | None = None
    state_url: str | None = field(default=None, repr=False)  # without one, streams stay in memory
    stream_ttl: float = 600  # seconds since the last append
    max_streams: int = 100_000
    max_stream_bytes: int = 2**30  # for the steps of all open streams
    max_window: int = 100_000  # steps; a model's own window is always allowed
    max_body_bytes: int = 64 * 2**20
    cache_bytes: int = 2**29  # for each model
    max_pending_bytes: int = 128 * 2**20
    max_queue_seconds: float = 10
    max_connections: int = 20_000
    client_timeout: float = 30  # seconds
    drain_seconds: int = 1
    access_log: bool = False
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    allow_anonymous: bool = False
    allow_host: tuple[str, ...] = ()
    allow_origin: tuple[str, ...] = ()
