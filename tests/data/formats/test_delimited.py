"""A table as people save it gives the same result as a clean one, or names what is ambiguous."""

import csv
import io
import re
from datetime import datetime, timedelta

import numpy as np
import pytest

from tcn_model import DataError
from tests.data.samples import HEADER, ROWS, assert_is_the_sample, labels_of, table

CLEAN = table([HEADER, *ROWS])


def with_numbers(spell, separator=";"):
    rows = [[id_, time, spell(x), spell(y), label] for id_, time, x, y, label in ROWS]
    return table([HEADER, *rows], separator)


def all_quoted(text):
    file = io.StringIO()
    csv.writer(file, quoting=csv.QUOTE_ALL).writerows(csv.reader(text.splitlines(), delimiter=";"))
    return file.getvalue()


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\nb,0", "\n\n,,,,\n  \n,\nb,0") + ",,,,\n\n",
    "title": "Pump test, 3 May\n\n" + CLEAN,
    "padded title": "Pump test;;;;\nRate;100;;;\n;;;;\n" + CLEAN.replace(",", ";"),
    "comments": "# made by a logger\n# x, y\n" + CLEAN,
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "units": CLEAN.replace("label\n", "label\n,s,m/s²,m/s²,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": all_quoted(with_numbers(str)).replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "decimal comma": with_numbers(lambda number: str(number).replace(".", ",")),
    "quoted decimal comma": all_quoted(with_numbers(german)),
    "thousands points": with_numbers(german),
    "thousands commas": with_numbers("{:,.2f}".format),
    "thousands spaces": with_numbers(lambda number: german(number).replace(".", "\xa0")),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "R": table([HEADER, *([f'"{at}"', *row] for at, row in enumerate(ROWS, 1))]),
    "R, trailing": table([[*HEADER, ""], *([at, *row, ""] for at, row in enumerate(ROWS, 1))]),
    "pandas": table([["", *HEADER], *([at, *row] for at, row in enumerate(ROWS))]),
    "reversed": table([HEADER, *ROWS[::-1]]),
    "interleaved": table([HEADER, *sorted(ROWS, key=lambda row: row[1])]),
    "label case": CLEAN.replace("walk", "Walk.", 1),
    "label once": table([HEADER, *([*row[:-1], "" if row[1] else row[-1]] for row in ROWS)]),
    "a note": table([[*HEADER, "note"], *([*row, '"see\nbelow"'] for row in ROWS)]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_table_as_people_save_it(read, name):
    assert_is_the_sample(read(SPELLINGS[name]))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%f+02:00",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y %H:%M",
        "%s",
    ],
)
def test_shuffled_rows_are_ordered_by_any_spelling_of_time(read, spelling):
    start = datetime(2023, 12, 30, 23)
    rows = [
        [id_, f"{start + timedelta(hours=12 * time + 1):{spelling}}", *rest]
        for id_, time, *rest in ROWS
    ]
    shuffled = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]
    assert_is_the_sample(read(table([HEADER, *shuffled], ";")))


def test_a_date_and_a_clock_add_up_and_a_lone_clock_passes_midnight(read):
    both = "date,time,x\n2024-01-02,00:00:01,3.5\n2024-01-01,23:59:59,2.5\n"
    assert read(both).sequences[0].tolist() == [[2.5], [3.5]]
    assert read("time,x\n23:59:59,2.5\n00:00:01,3.5\n").sequences[0].tolist() == [[2.5], [3.5]]


def test_dates_that_could_be_in_two_orders_need_the_option(read):
    text = "date,x\n01/02/2024,1.5\n02/01/2024,2.5\n"
    with pytest.raises(DataError, match="--dates day-first"):
        read(text)
    assert read(text, dates="day-first").sequences[0].tolist() == [[2.5], [1.5]]
    assert read(text, dates="month-first").sequences[0].tolist() == [[1.5], [2.5]]


def test_a_comma_that_could_mean_either_needs_the_option(read):
    text = "time;x\n0;1,250\n1;12,500\n"
    with pytest.raises(DataError, match=r"line 2, column 'x'.*--decimal comma"):
        read(text)
    assert read(text, decimal="comma").sequences[0].tolist() == [[1.25], [12.5]]
    assert read(text, decimal="point").sequences[0].tolist() == [[1250], [12500]]


@pytest.mark.parametrize("late", ["1.4", "1,4"])
def test_a_fraction_after_very_many_whole_numbers_is_kept(read, late):
    text = "x;y\n" + "1000;2000\n7;1\n" * 400_000 + f"{late};3\n"
    assert read(text).sequences[0][-1].tolist() == [np.float32(1.4), 3]


def test_one_column_of_decimal_commas_is_not_two(read):
    assert read("level\n1,5\n-2,25\n3\n").sequences[0].tolist() == [[1.5], [-2.25], [3]]


def test_spellings_of_a_label_are_one_class_but_short_codes_are_not(read):
    labels = ["1", "1.0", " 1", "é", "e\u0301", "a", "A", "none"]
    dataset = read(table([["label", "t1", "t2", "t3"], *([one, 0.5, 1, 2] for one in labels)]))
    assert labels_of(dataset) == ["1", "1", "1", "é", "é", "a", "A", "none"]


def test_repeated_times_and_holes_are_reported(read):
    holes, repeats = read(table([["time", "x"], *([t, 0.5] for t in (0, 1, 1, 2, 3, 90))])).warnings
    assert re.search(r"1 rows repeat the time.*line 4", repeats)
    assert re.search(r"lie in 1 hole.*line 7", holes)
    assert read(CLEAN).warnings == ()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,9,#DIV/0!,2,run", "line 13, column 'acc_x': expected a number, got '#DIV/0!'"),
        ("b,9,5 kg,2,run", "line 13, column 'acc_x': expected a number"),
        ("b,9,1,inf,run", "line 13, column 'acc_y': expected a finite number"),
        ('b,9,1,2,"run', "after line 11: a quote is never closed"),
        ("b,9,1,run", "line 13: expected 5 fields, as in the header, got 4"),
        ("b,9,1,5,2,run", "line 13: expected 5 fields, as in the header, got 6"),
        ("b,,1,2,run", "line 13, column 'time': expected a time"),
        (",9,1,2,run", "line 13, column 'id': the id is missing"),
        ("b,9,1,2,sit", "line 13: the label changes from 'run' to 'sit'"),
        ("e,0,1,2,", "line 13: the label is missing"),
    ],
)
def test_a_bad_row_is_placed_below_a_title_and_empty_rows(read, row, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read("Title\n\n" + CLEAN.replace("\nc,0", f"\n,,,,\n{row}\nc,0"))


def test_a_totals_row_is_not_a_sequence(read):
    with pytest.raises(DataError, match="line 4: this is a 'Total' row"):
        read("label,t1,t2,t3\na,1,2,3\nb,1,2,3\nTotal,2,4,6\n")


def test_r_row_numbers_beside_an_empty_column_are_not_guessed_at(read):
    with pytest.raises(DataError, match="one more field than the header"):
        read(table([["x", "y", "z"], *([row, 0.5, 1.5, ""] for row in range(1, 9))]))
