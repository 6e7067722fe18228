"""The options of `tcn serve` and `tcn demo`. Each is also the variable TCN_<OPTION>."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from tcn_model.cli.options import Provider
from tcn_service.api.admission.keys import VARIABLE, read_keys
from tcn_service.settings import Settings

FROM_ENVIRONMENT = {"auto_envvar_prefix": "TCN"}


def _access(text: str) -> Any:
    return Option(help=text, rich_help_panel="Access")


def _limit(text: str, least: float = 1, most: float | None = None) -> Any:
    return Option(help=text, min=least, max=most, rich_help_panel="Limits")


def settings_from_options(
    host: Annotated[str, Option(help="The address to listen on.")] = Settings.host,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = Settings.port,
    provider: Provider = Settings.provider,
    workers: Annotated[
        int, Option(min=1, help="Processes. Several need --state-url.")
    ] = Settings.workers,
    threads: Annotated[
        int | None, Option(min=1, help="For a large batch. Default: a worker's share of the cores.")
    ] = Settings.threads,
    state_url: Annotated[
        str | None, Option(help="Keep streams in Valkey or Redis: redis://host:6379.")
    ] = Settings.state_url,
    drain_seconds: Annotated[
        int, Option(min=0, help="After SIGTERM: how long to go on serving while /readyz fails.")
    ] = Settings.drain_seconds,
    access_log: Annotated[
        bool, Option("--access-log", help="Log every request, and not only failures.")
    ] = Settings.access_log,
    api_key_file: Annotated[
        Path | None, _access(f"API keys, one a line. {VARIABLE} takes them between commas.")
    ] = None,
    allow_anonymous: Annotated[
        bool,
        Option(
            "--allow-anonymous",
            help="Need no key beyond loopback.",
            rich_help_panel="Access",
        ),
    ] = Settings.allow_anonymous,
    allow_host: Annotated[
        list[str] | None, _access("With no key: another name that clients use for this server.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, _access("A site whose pages may call: https://app.example.com.")
    ] = None,
    stream_ttl: Annotated[
        float, _limit("A stream's idle seconds before expiry.", 0.1, 1e9)
    ] = Settings.stream_ttl,
    max_streams: Annotated[int, _limit("The most open streams.")] = Settings.max_streams,
    max_stream_bytes: Annotated[
        int, _limit("For all open streams' steps.")
    ] = Settings.max_stream_bytes,
    max_window: Annotated[int, _limit("The longest window, in steps.")] = Settings.max_window,
    cache_bytes: Annotated[
        int, _limit("For each model's stream caches.", 0)
    ] = Settings.cache_bytes,
    max_body_bytes: Annotated[int, _limit("The largest body or frame.")] = Settings.max_body_bytes,
    max_pending_bytes: Annotated[
        int, _limit("For all the bodies, frames and replies that are held at once.")
    ] = Settings.max_pending_bytes,
    max_queue_seconds: Annotated[
        float, _limit("Refuse work that would wait longer.", 0.001)
    ] = Settings.max_queue_seconds,
    max_connections: Annotated[
        int, _limit("The most connections, with WebSockets.")
    ] = Settings.max_connections,
    client_timeout: Annotated[
        float, _limit("Seconds that a client may stall while it sends or reads.")
    ] = Settings.client_timeout,
) -> Settings:
    options = dict(locals())
    if workers > 1 and not state_url:
        raise BadParameter(
            "several workers need --state-url, since a stream kept in one worker's memory would "
            "be unknown to the others",
            param_hint="--workers",
        )
    options["api_keys"] = read_keys(options.pop("api_key_file"))
    options["allow_host"] = _listed(
        allow_host, "--allow-host", r"[\w.*-]+", "a name with no port, such as models.example.com"
    )
    options["allow_origin"] = _listed(
        allow_origin,
        "--allow-origin",
        r"\*|[a-z][\w+.-]*://[^/*]+",
        "a scheme and host with no path, such as https://app.example.com",
    )
    return Settings(**options)


def _listed(given: list[str] | None, option: str, form: str, expected: str) -> tuple[str, ...]:
    items = re.findall(r"[^,\s]+", ",".join(given or ()).lower())
    for item in items:
        if not re.fullmatch(form, item):
            raise BadParameter(f"expected {expected}, got {item!r}", param_hint=option)
    return tuple(items)
