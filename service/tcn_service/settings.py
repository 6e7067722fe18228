"""How a server runs. Each setting is an option of `tcn serve`, and the variable TCN_<OPTION>."""

import inspect
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from typer import BadParameter, Option

from tcn_model import TCNError
from tcn_model.cli.options import Provider, in_panel

PREFIX = "TCN"
KEYS_VARIABLE = f"{PREFIX}_API_KEYS"
HOW_TO_MAKE_A_KEY = "`openssl rand -hex 24` makes one"
_KEY = re.compile(r"[\w.~+/=-]{16,512}", re.ASCII)
_FORMS = {
    "allow_host": (r"[\w.*-]+", "a name with no port, such as models.example.com"),
    "allow_origin": (
        r"\*|[a-z][\w+.-]*://[^/*]+",
        "a scheme and host with no path, such as https://app.example.com",
    ),
}

_access = in_panel("Access")


def _limit(text: str, least: float = 1, most: float | None = None) -> Any:
    return Option(help=text, min=least, max=most, rich_help_panel="Limits")


class BadKeys(TCNError):
    """The keys that were given can't be used. The message never quotes one."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=f"{PREFIX}_", env_ignore_empty=True, enable_decoding=False, frozen=True
    )

    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000
    provider: Provider = "auto"
    workers: Annotated[int, Option(min=1, help="Processes. Several need --state-url.")] = 1
    threads: Annotated[
        int | None, Option(min=1, help="For a large batch. Default: a worker's share of the cores.")
    ] = None
    state_url: Annotated[
        str | None, Option(help="Keep streams in Valkey or Redis: redis://host:6379.")
    ] = Field(default=None, repr=False)
    drain_seconds: Annotated[
        int, Option(min=0, help="After SIGTERM: how long to go on serving while /readyz fails.")
    ] = 1
    access_log: Annotated[
        bool, Option("--access-log", help="Log every request, and not only failures.")
    ] = False

    api_key_file: Annotated[
        Path | None, _access(f"API keys, one a line. {KEYS_VARIABLE} takes them between commas.")
    ] = None
    api_keys: tuple[str, ...] = Field(default=(), repr=False)  # no option, which `ps` would show
    allow_anonymous: Annotated[
        bool, _access("Need no key beyond loopback.", "--allow-anonymous")
    ] = False
    allow_host: Annotated[
        list[str], _access("With no key: another name that clients use for this server.")
    ] = []
    allow_origin: Annotated[
        list[str], _access("A site whose pages may call: https://app.example.com.")
    ] = []

    stream_ttl: Annotated[float, _limit("A stream's idle seconds before expiry.", 0.1, 1e9)] = 600
    max_streams: Annotated[int, _limit("The most open streams.")] = 100_000
    max_stream_bytes: Annotated[int, _limit("For all open streams' steps.")] = 2**30
    max_window: Annotated[int, _limit("The longest window, in steps.")] = 100_000
    cache_bytes: Annotated[int, _limit("For each model's stream caches.", 0)] = 2**29
    max_body_bytes: Annotated[int, _limit("The largest body or frame.")] = 64 * 2**20
    max_pending_bytes: Annotated[
        int, _limit("For all the bodies, frames and replies that are held at once.")
    ] = 128 * 2**20
    max_queue_seconds: Annotated[float, _limit("Refuse work that would wait longer.", 0.001)] = 10
    max_connections: Annotated[int, _limit("The most connections, with WebSockets.")] = 20_000
    client_timeout: Annotated[
        float, _limit("Seconds that a client may stall while it sends or reads.")
    ] = 30

    @field_validator("api_keys", mode="before")
    @classmethod
    def _read_keys(cls, given: str | tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        """Take those in the variable, and those in the file, which may have comment lines."""
        listed = given.strip() if isinstance(given, str) else ",".join(given)
        entries = enumerate(listed.split(",") if listed else [], 1)
        found = {f"{KEYS_VARIABLE}, entry {number}": key.strip() for number, key in entries}
        if file := info.data.get("api_key_file"):
            lines = enumerate(
                map(str.strip, file.read_text("utf-8-sig", "replace").splitlines()), 1
            )
            in_file = {f"{file}, line {at}": key for at, key in lines if key and key[0] != "#"}
            if not in_file:
                raise BadKeys(
                    f"{file}: expected an API key on each line, got none; {HOW_TO_MAKE_A_KEY}"
                )
            found |= in_file
        for place, key in found.items():
            if not _KEY.fullmatch(key):
                raise BadKeys(
                    f"{place}: expected an API key of 16 to 512 letters, digits and -._~+/=, got "
                    f"{len(key)} characters that are not one; {HOW_TO_MAKE_A_KEY}"
                )
        return tuple(found.values())

    @field_validator(*_FORMS, mode="before")
    @classmethod
    def _split_at_commas(cls, given: str | list[str] | None, info: ValidationInfo) -> list[str]:
        name, text = (
            info.field_name or "",
            given if isinstance(given, str) else ",".join(given or ()),
        )
        items, (form, expected) = re.findall(r"[^,\s]+", text.lower()), _FORMS[name]
        for item in items:
            if not re.fullmatch(form, item):
                option = f"--{name.replace('_', '-')}"
                raise BadParameter(f"expected {expected}, got {item!r}", param_hint=option)
        return items

    @model_validator(mode="after")
    def _require_a_store_for_workers(self) -> Self:
        if self.workers > 1 and not self.state_url:
            raise BadParameter(
                "several workers need --state-url, since a stream kept in one worker's memory "
                "would be unknown to the others",
                param_hint="--workers",
            )
        return self


# What Typer sees: each setting that has an option, without pydantic-settings' own parameters.
Settings.__signature__ = inspect.Signature(
    [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=field.default,
            annotation=field.rebuild_annotation(),
        )
        for name, field in Settings.model_fields.items()
        if field.metadata
    ]
)
