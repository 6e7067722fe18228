"""Requests made up from /openapi.json get no 500, and no reply outside the description."""

import os

from tests.processes import TCN, run, serving
from tests.service.calls import client_of

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
]
KEY = "0123456789abcdef"
# Left to itself it would seldom name a model or a stream, and so would see little but 404s.
CONFIG = """
[parameters]
"path.name" = "{}"

[[operations]]
include-operation-id = "append"
parameters = {{ "path.stream" = "stays-open" }}
"""


def test_schemathesis_finds_nothing(light_models, tmp_path):
    """Set TCN_EXAMPLES for a longer search, and TCN_SEED for another."""
    examples, seed = os.environ.get("TCN_EXAMPLES"), os.environ.get("TCN_SEED", 0)
    with serving("serve", light_models, env=os.environ | {"TCN_API_KEYS": KEY}) as server:
        for model in ["last", "steps"] if examples else ["last"]:
            (tmp_path / "schemathesis.toml").write_text(CONFIG.format(model))
            with client_of(server, KEY) as client:
                client.put(f"/v1/models/{model}/streams/stays-open").raise_for_status()
            done = run(
                *(TCN.with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
                *("--header", f"Authorization: Bearer {KEY}", "--checks", ",".join(CHECKS)),
                *("--seed", seed, "--max-examples", examples or 10),
                *(() if examples else ("--phases", "examples,coverage,fuzzing")),
                cwd=tmp_path,
            )
            print(done.stdout)
