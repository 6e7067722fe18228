"""Only files whose cost is bounded are read on the event loop."""

import pytest

from tcn_service.api.wire.uploads import is_quick_to_read
from tests.data.samples import as_npz


@pytest.mark.parametrize(
    ("content", "is_quick"),
    [
        (b"x,y\n" + b"0.5,1.5\n" * 500, True),
        (b"x,y\n" + b"0.5,1.5\n" * 50_000, False),
        (b"1," * 4000 + b"\n", False),
        (b"1," * 200 + b"\n1" * 9000, False),
        (b'{"x": 1}\n', False),
        (as_npz(X=[0.0]), False),
    ],
    ids=["short", "long", "wide", "uneven", "records", "archive"],
)
def test_only_a_short_narrow_table_is_quick(content, is_quick):
    assert is_quick_to_read(content) == is_quick
