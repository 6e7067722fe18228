"""Rows read as they arrive give the same steps however they are written, or cut by the pipe."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tcn_model import DataError
from tcn_model.data.guide import Guide
from tcn_model.data.live.lines import LONGEST_LINE
from tcn_model.data.live.rows import LiveReader
from tcn_model.data.names import numbered_channels
from tcn_model.spec import Description, Reading

STEPS = np.array([[0.5, -2], [3, 4.25], [1000, 6]], np.float32)
SPELLINGS = {
    "bare": "0.5,-2\n3,4.25\n1e3,6",
    "header": "x,y\n0.5,-2\n3,4.25\n1000,6\n",
    "other order": "Y, label, X\n-2, a, 0.5\n4.25, a, 3\n6, b, 1000\n",
    "Excel": "\ufeffsep=;\r\nx;y\r\n0,5;-2\r\n3;4,25\r\n\r\n1.000;6\r\n",
    "old Mac": "x\ty\r0.5\t\u22122\r3\t4.25\r1000\t6\r",
    "spaces": "# x y\n 0.5  -2\n3 4.25\n# restarted\n1000 6\n",
    "title and units": "Logger\ntime,x,y\ns,m,m\n0,0.5,-2\n1,3,4.25\n2,1000,6\n",
    "header again": "x,y\n0.5,-2\n\ufeffx,y\n3,4.25\nx,y\n1000,6\n",
    "empty rows": ",\nx,y\n,\n0.5,-2\n,\n3,4.25\n1000,6\n,\n",
    "numbered title": "Run 3 of 12\nx,y\n#started\n0.5,-2\n3,4.25\n1000,6\n",
    "title and no header": "Logger\n0.5,-2\n3,4.25\n1000,6\n",
    "quoted": '"note","x","y"\n"a,b","0.5","-2"\n"","3","4.25"\nc,1000,6\n',
    "ends with a comma": "0.5,-2,\n3,4.25,\n1000,6,\n",
    "tail of a log": "2027-01-01 10:00,0.5,-2\n2027-01-01 10:01,3,4.25\n2027-01-02,1000,6",
    "objects": '{"y": -2, "x": 0.5}\n{"x": 3, "y": 4.25, "more": 1}\n{"x": 1000, "y": "6"}\n',
    "lists": "[0.5, -2]\n[3, 4.25]\n[1000, 6]\n",
}


class Trickle(io.BytesIO):
    def read1(self, _):
        return super().read1(1)


def arrivals(
    content, pipe=io.BytesIO, columns=(), chosen=None, encoding="utf-8", tell=len, **model
):
    description = Description(classes=("a", "b"), **({"channels": ("x", "y")} | model))
    guide = Guide(chosen=chosen or Reading(), encoding=encoding).for_model(description)
    content = content.encode(encoding) if isinstance(content, str) else content
    return LiveReader(guide, description.gaps, columns, tell).read(pipe(content))


def steps_of(*arguments, **options):
    return np.concatenate([one.steps for one in arrivals(*arguments, **options)])


@pytest.mark.parametrize("pipe", [io.BytesIO, Trickle])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_steps(spelling, pipe):
    assert_array_equal(steps_of(SPELLINGS[spelling], pipe), STEPS)


def test_channels_come_in_the_order_of_training():
    assert steps_of("V,v\n1,2\n", channels=("v", "V")).tolist() == [[2, 1]]
    turned = {"channels": numbered_channels(2), "reading": Reading(channels=("2", "1"))}
    assert steps_of("1.5,2\n", **turned).tolist() == [[2, 1.5]]


def test_options_say_what_the_rows_do_not():
    rows = "7,-2,0.5\n8,4.25,3\n9,6,1000\n"
    assert_array_equal(steps_of(rows, columns=["n", "y", "x"]), STEPS)
    assert_array_equal(steps_of(f"n,b,a\n{rows}", chosen=Reading(channels=("a", "b"))), STEPS)
    assert_array_equal(steps_of(SPELLINGS["Excel"], Trickle, encoding="utf-16"), STEPS)


def test_a_model_with_unnamed_channels_takes_the_columns_that_have_no_other_role():
    rows = ",time,u,v,label\n0,0,0.5,-2,1\n1,1,3,4.25,1\n2,2,1000,6,0\n"
    assert_array_equal(steps_of(rows, channels=numbered_channels(2)), STEPS)


@pytest.mark.parametrize(
    ("header", "first"),
    [("0,1,2,3", []), ("Sensor 1,Sensor 2,Sensor 3,Sensor 4", []), ("0,1,2,4", [[0, 1, 2, 4]])],
)
def test_a_header_with_numbers_in_it_is_no_step(header, first):
    steps = steps_of(f"{header}\n0.5,1.5,2.5,3.5\n", channels=numbered_channels(4))
    assert steps.tolist() == [*first, [0.5, 1.5, 2.5, 3.5]]


@pytest.mark.parametrize("pipe", [io.BytesIO, Trickle])
@pytest.mark.parametrize("header", ["x,y,z\n", ""])
def test_gaps_reach_a_model_that_takes_them_even_in_the_first_rows(header, pipe):
    rows = "NA,,\n1,,\n1,2,3\n#N/A,2,3\nNA,,\n"
    gap = np.nan
    expected = [[gap] * 3, [1, gap, gap], [1, 2, 3], [gap, 2, 3], [gap] * 3]
    assert_array_equal(steps_of(header + rows, pipe, channels=tuple("xyz"), gaps=True), expected)


def test_it_says_what_it_skipped_and_what_divides_the_rows():
    told = []
    rows = "device,x,y\n-,m,m\na,1,2\n#7,3,4\n"
    assert [one.id for one in arrivals(rows, tell=told.append)] == ["a", "#7"]
    assert ["line 2" in told[0], "'device'" in told[1]] == [True, True]


def test_a_row_that_is_far_too_short_is_refused_at_once():
    pipe = Trickle(b"1,2\n3,4\n")
    with pytest.raises(DataError, match="line 1"):
        next(arrivals("", lambda _: pipe, channels=numbered_channels(12)))
    assert pipe.read() == b"3,4\n"


@pytest.mark.parametrize(
    ("reading", "text"),
    [
        (Reading(split="words"), "go # on\ngo\n"),
        (Reading(tokens="event"), "time,event\n1,go\n2,#\n3,on\n4,go\n"),
        (Reading(tokens="event"), "go\n#\non\ngo\n"),
        (Reading(tokens="text", split="words"), '{"text": "go #"}\n{"text": "on go"}\n'),
    ],
)
def test_tokens_are_split_as_in_training(reading, text):
    tokens = steps_of(text, channels=None, vocabulary=("?", "go"), reading=reading)
    assert tokens.tolist() == ["go", "#", "on", "go"]


@pytest.mark.parametrize("pipe", [io.BytesIO, Trickle])
@pytest.mark.parametrize(
    ("content", "good_rows", "words"),
    [
        ("1,2\n3\n", 1, "line 2: expected 2 columns, got 1"),
        ("x,y\r\n1,2\r\n\r\n3,\r\n", 1, "line 4: y: it has a gap"),
        ("1,2\n3,4\ninf,1\n", 2, "line 3: column 1: expected a finite"),
        ("x,y\n1,2\n#DIV/0!,4\n", 1, "line 3: x: expected a number"),
        ("x,y\n#DIV/0!,4\n1,2\n", 0, "line 2: x: expected a number"),
        ("x,y\nNA,NA\n1,2\n", 0, "line 2: x: it has a gap"),
        ("1,2\n3,\nx,1\n", 1, "line 2"),
        (b"1,2\n\xff,3\n", 1, "line 2: it is not utf-8"),
        ("[1,2]\n[3,\n", 1, "line 2: expected JSON"),
        ("0,1,2\n", 0, "--columns"),
        ("pump,1,2\n", 0, "--columns"),
        ("x,z\n1,2\n", 0, "'y' is missing"),
        ("x;y\n1,234;2\n", 0, "--decimal"),
        ("words\n", 0, "expected rows of 2 numbers"),
        ("only\nwords\n", 0, "expected rows of 2 numbers"),
    ],
)
def test_a_fault_is_named_after_the_rows_before_it(content, good_rows, words, pipe):
    taken = []
    with pytest.raises(DataError, match=words):
        taken.extend(len(one.steps) for one in arrivals(content, pipe))
    assert sum(taken) == good_rows


def test_an_endless_line_is_refused():
    with pytest.raises(DataError, match="characters in a line"):
        steps_of("1" * 2 * LONGEST_LINE)
