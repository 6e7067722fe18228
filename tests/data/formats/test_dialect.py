"""A header that is taken as evident is the one that weighing every reading would find."""

from contextlib import suppress

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.formats import dialect
from tcn_model.data.source import Source
from tests.data.samples import HEADER, ROWS, table
from tests.data.test_any_bytes import GUIDES, damaged


@pytest.mark.parametrize("separator", ",;\t")
def test_an_evident_header_agrees_with_the_full_search(separator, monkeypatch):
    random, clean = np.random.default_rng(0), table([HEADER, *ROWS], separator).encode()
    recognise, compared = dialect._evident_dialect, 0
    monkeypatch.setattr(dialect, "_evident_dialect", lambda *_: None)
    for _ in range(500):
        content, guide = damaged(clean, random), GUIDES[random.integers(len(GUIDES))]
        source, evident = Source.of_bytes("file", content), None
        with suppress(UnicodeError, DataError):
            evident = recognise(list(source.lines()), guide)
        if evident:
            assert evident == dialect.find_dialect(source, guide), content
            compared += 1
    assert compared > 50
