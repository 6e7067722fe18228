"""Requests that no stock client would send."""

import gzip
import json
import random
import struct
import zlib

import pytest

from tests.service.api.v2.calls import assert_error, framed

# Long JSON is read by another parser, which must accept and refuse the same things.
SIZES = pytest.mark.parametrize("padding", ["", " " * 2000], ids=["short", "long"])
GOOD = {"name": "sequences", "shape": [1, 2, 3], "datatype": "FP32", "data": [1, 2, 3, 4, 5, 6]}
LENGTHS = {"name": "lengths", "shape": [1], "datatype": "INT64", "data": [2]}
TEXT = json.dumps({"inputs": [GOOD]}).encode()


def brief(value):
    return f"{value!s:.30}"


def binary_input(size, **changes):
    sent = GOOD | {"parameters": {"binary_data_size": size}, **changes}
    return {field: value for field, value in sent.items() if field != "data"}


@SIZES
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"shape": [2, 3]}, "expected shape [batch, time, 3], got [2, 3]"),
        ({"shape": []}, "expected shape [batch, time, 3], got []"),
        ({"shape": [1, 2, 3, 1]}, "expected shape [batch, time, 3]"),
        ({"shape": [1, 0, 3], "data": []}, "shape[1]: Input should be greater than or equal to 1"),
        ({"shape": [-1, 2, 3]}, "inputs[0].shape[0]"),
        ({"shape": [1, 2.5, 3]}, "inputs[0].shape[1]"),
        ({"shape": [1, 10**30, 3]}, "inputs[0].shape[1]"),
        ({"shape": [1, 2**53, 3]}, "values for shape [1, 9007199254740992, 3], got 6"),
        ({"shape": [1] * 100}, "inputs[0].shape"),
        ({"datatype": "BOOL"}, "inputs[0].datatype"),
        ({"datatype": "BYTES"}, "expected FP32 or another type of number, got BYTES"),
        ({"datatype": "INT32", "data": [1, 2, 3, 4, 5, 6.5]}, "whole numbers for INT32, got 6.5"),
        ({"data": [1, 2, 3]}, "expected 6 values for shape [1, 2, 3], got 3"),
        ({"data": []}, "expected 6 values for shape [1, 2, 3], got 0"),
        ({"data": "123456"}, "expected data to be a list, got '123456'"),
        ({"data": None}, "got neither"),
        ({"data": [[[1, 4], [2, 5], [3, 6]]]}, "sequences[0]: expected a list of 2 for shape"),
        ({"data": [[[1, 2, 3, 4], [5, 6]]]}, "sequences[0][0]: expected a list of 3"),
        ({"data": [[[1, 2, 3], 4]]}, "sequences[0][1]: expected a list of 3 for shape"),
        ({"data": [1, 2, 3, 4, [5, 6]]}, "expected 6 values for shape [1, 2, 3], got 5"),
        ({"data": [1, 2, 3, 4, [5], 6]}, "[0][1][1] (channel 'y'): expected a number, got [5]"),
        ({"data": [1, 2, 3, 4, "5", 6]}, "[0][1][1] (channel 'y'): expected a number, got '5'"),
        ({"data": [1, 2, 3, 4, True, 6]}, "[0][1][1] (channel 'y'): expected a number, got True"),
        ({"data": [1, 2, 3, 4, None, 6]}, "[0][1][1] (channel 'y'): expected a number, got a gap"),
        ({"data": [1, 2, 3, 4, 1e39, 6]}, "[0][1][1] (channel 'y'): expected a finite number"),
        ({"data": [1, 2, 3, 4, 10**400, 6]}, "[0][1][1] (channel 'y'): expected a finite number"),
        ({"parameters": {"binary_data_size": 24}}, "got both"),
    ],
    ids=brief,
)
def test_a_bad_tensor_is_named(raw, changes, words, padding):
    content = json.dumps({"inputs": [GOOD | changes]}) + padding
    assert_error(raw.post("/pooled/infer", content=content), 400, words)


@SIZES
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": []}, "inputs: expected 'sequences', and optionally 'lengths', got []"),
        ({"inputs": [LENGTHS]}, "got ['lengths']"),
        ({"inputs": [GOOD, GOOD]}, "got ['sequences', 'sequences']"),
        ({"inputs": [3]}, "inputs[0]"),
        ({"inputs": GOOD}, "inputs: Input should be a valid list"),
        ({"inputs": [GOOD, LENGTHS | {"data": [3]}]}, "lengths[0]: expected a length from 1 to 2"),
        ({"inputs": [GOOD, LENGTHS | {"data": [0]}]}, "lengths[0]: expected a length from 1 to 2"),
        ({"inputs": [GOOD, LENGTHS | {"data": [2**63]}]}, "lengths[0]: expected a length"),
        ({"inputs": [GOOD, LENGTHS | {"data": [True]}]}, "lengths: expected whole numbers"),
        ({"inputs": [GOOD, LENGTHS | {"datatype": "FP32"}]}, "lengths: expected INT64 of shape"),
        ({"inputs": [GOOD, LENGTHS | {"shape": [2], "data": [1, 1]}]}, "of shape [1], one for"),
        ({"id": 7}, "id: Input should be a valid string"),
        ({"id": "\ud800"}, "id: "),
        ({"outputs": [{"name": "probabilities", "parameters": {"classification": -1}}]}, "classif"),
        ({"parameters": {"sequence_start": True}}, "expected a sequence_id other than 0"),
        ({"parameters": {"sequence_id": 0, "sequence_end": True}}, "expected a sequence_id"),
        ({"parameters": {"sequence_id": "", "offset": 0}}, "expected a sequence_id"),
        ({"parameters": {"sequence_id": -1}}, "sequence_id: expected a string, or a whole number"),
        ({"parameters": {"sequence_id": True}}, "sequence_id: expected a string, or a whole"),
        ({"parameters": {"sequence_id": "a" * 129}}, "at most 128 characters"),
        ({"parameters": {"sequence_id": 1, "sequence_start": "yes"}}, "parameters.sequence_start"),
        ({"parameters": {"sequenceId": 1}}, "got 'sequenceId' here"),
        ({"sequence_id": 1}, "in the request's parameters, got 'sequence_id' here"),
    ],
    ids=brief,
)
def test_a_bad_request_is_named(raw, changes, words, padding):
    content = json.dumps({"inputs": [GOOD]} | changes) + padding
    assert_error(raw.post("/pooled/infer", content=content), 400, words)


@pytest.mark.parametrize(
    ("sent", "size", "words"),
    [
        (binary_input(24), 20, "expected 24 bytes after the JSON, the sum of each input's"),
        (binary_input(24), 28, "expected 24 bytes after the JSON"),
        (binary_input(2**53), 24, "bytes after the JSON"),
        (binary_input(-24), 24, "binary_data_size: Input should be greater"),
        (binary_input(23), 23, "expected 24 bytes for FP32 of shape [1, 2, 3], got 23"),
        (binary_input(24, datatype="FP64"), 24, "expected 48 bytes for FP64"),
        (binary_input(24, shape=[10**5, 2**53, 3]), 24, "bytes for FP32 of shape"),
        (GOOD, 24, "expected 0 bytes after the JSON"),
    ],
    ids=brief,
)
def test_bytes_must_add_up(raw, sent, size, words):
    assert_error(raw.post("/pooled/infer", **framed({"inputs": [sent]}, bytes(size))), 400, words)


@pytest.mark.parametrize(
    ("time", "binary", "words"),
    [
        (2, b"\1\0\0\0a", "expected 2 strings for shape [1, 2]"),
        (2, b"\1\0\0\0a\1\0", "hold fewer"),
        (1, b"\1\0\0\0ab", "hold more"),
        (1, struct.pack("<I", 2**32 - 1) + b"a", "hold fewer"),
        (2**53, bytes(8), "hold fewer"),
        (2, b"\1\0\0\0a\1\0\0\0\xff", r"sequences[0][1]: expected UTF-8 text, got b'\xff'"),
    ],
    ids=brief,
)
def test_bad_strings_are_named(raw, time, binary, words):
    sent = binary_input(len(binary), shape=[1, time], datatype="BYTES")
    assert_error(raw.post("/tokens/infer", **framed({"inputs": [sent]}, binary)), 400, words)


def test_a_token_model_takes_only_tokens(raw):
    for changes, words in [
        ({}, "expected BYTES tokens or INT64 ids, got FP32"),
        ({"datatype": "INT64"}, "expected shape [batch, time], got [1, 2, 3]"),
        ({"datatype": "BYTES", "shape": [1, 6]}, "sequences[0][0]: expected a token string, got 1"),
    ]:
        assert_error(raw.post("/tokens/infer", json={"inputs": [GOOD | changes]}), 400, words)


@pytest.mark.parametrize("length", ["0", "-1", "many", "1e2", "9999", "9" * 5000], ids=brief)
def test_a_bad_header_length_is_named(raw, length):
    headers = {"Inference-Header-Content-Length": length}
    response = raw.post("/pooled/infer", content=TEXT, headers=headers)
    assert_error(response, 400, "Inference-Header-Content-Length: expected the length of the JSON")


@pytest.mark.parametrize(
    ("coding", "content", "status", "words"),
    [
        ("identity", b"", 400, "not valid JSON"),
        ("identity", TEXT + b"\xff" * 2000, 400, "not valid JSON"),
        ("identity", b"[]" + b" " * 2000, 400, "expected a JSON object with inputs"),
        ("identity", b'{"inputs":' * 50_000, 400, "nested far too deeply"),
        ("gzip", TEXT, 400, "the body is not gzip data"),
        ("gzip", zlib.compress(TEXT), 400, "the body is not gzip data"),
        ("gzip", gzip.compress(TEXT, mtime=0)[:-1], 400, "cut short"),
        ("deflate", zlib.compress(TEXT) + b"more", 400, "got 4 bytes more"),
        ("br", TEXT, 415, "expected gzip or deflate, got 'br'"),
    ],
    ids=brief,
)
def test_an_unreadable_body_is_named(raw, coding, content, status, words):
    response = raw.post("/pooled/infer", content=content, headers={"Content-Encoding": coding})
    assert_error(response, status, words)


def test_inflating_stops_at_the_body_limit(raw):
    """It is damaged only far past the limit, so inflating all of it would give another error."""
    packer = zlib.compressobj()
    first, more = (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    content = first + more * 200 + b"\xff" * 8
    response = raw.post("/pooled/infer", content=content, headers={"Content-Encoding": "deflate"})
    assert_error(response, 413, "the inflated body is larger than the limit of 67,108,864 bytes")


def test_a_request_past_a_limit_is_refused(raw):
    many = {"inputs": [GOOD | {"shape": [2**53, 2, 3]}]}
    assert_error(raw.post("/pooled/infer", json=many), 413, "100,000 sequences")
    # The reply is as long as the padding, however short the sequence.
    padded = binary_input(5_100_000, shape=[1, 1_700_000, 3], datatype="INT8")
    request = framed({"inputs": [padded, LENGTHS]}, bytes(5_100_000))
    assert_error(raw.post("/steps/infer", **request), 413, "5,000,000 probabilities")


def test_a_page_on_another_site_cannot_post_a_form(raw):
    origin = {"Origin": "http://elsewhere.example"}
    assert_error(raw.post("/pooled/infer", content=TEXT, headers=origin), 403)


def test_no_value_in_any_field_makes_the_server_fail(raw):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    odd = [None, True, -1, 0, 2**64, 1.5, float("nan"), "", "\ud800", "BYTES", [], [[]], {}, [{}]]
    stream = {"sequence_id": "odd", "sequence_start": True, "offset": 0, "window": 5}
    outputs = [{"name": "probabilities", "parameters": {"classification": 1, "binary_data": False}}]
    text = json.dumps(
        {"id": "a", "inputs": [GOOD, LENGTHS], "parameters": stream, "outputs": outputs}
    )
    draw, statuses = random.Random(0), set()
    for _ in range(400):
        body = json.loads(text)
        node, key = draw.choice(list(places(body)))
        node[key] = draw.choice(odd)
        content = json.dumps(body) + " " * draw.choice([0, 2000])
        statuses.add(raw.post("/pooled/infer", content=content).status_code)
    assert {200, 400} <= statuses <= {200, 400, 409, 413}
