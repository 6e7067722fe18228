"""Signal formats and workbooks give their channels, in physical units and at their rates."""

import gzip
import io
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tcn_model import DataError
from tcn_model.data.files import read_content, read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading
from tests.data import samples
from tests.data.samples import guide_of_a_model, labels_of
from tests.data.signal_files import (
    COUNTS,
    RATE,
    as_edf,
    as_flac,
    as_mat,
    as_mat_7_3,
    as_wav,
    as_xlsx,
    write_wfdb,
)

LEADS = {"I": COUNTS[:, 0] / 10, "II": COUNTS[:, 1] / 10}
FILES = {
    "wav": (as_wav(), ("channel_0", "channel_1"), 2**15),
    "flac": (as_flac(), ("channel_0", "channel_1"), 2**15),
    "edf": (as_edf(), ("I", "II"), 10),
    "bdf": (as_edf(24), ("I", "II"), 10),
    "gzipped": (gzip.compress(as_edf()), ("I", "II"), 10),
    "mat": (as_mat(**LEADS, fs=RATE, rpm=1797), ("I", "II"), 10),
    "mat-struct": (as_mat(ecg={"leads": COUNTS.T, "Fs": RATE}), ("ecg_leads_0", "ecg_leads_1"), 1),
    "mat-timed": (as_mat(**LEADS, time_s=np.arange(300) / RATE), ("I", "II"), 10),
    "mat-7.3": (as_mat_7_3(**LEADS, sample_rate=RATE), ("I", "II"), 10),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_recording(read, name):
    content, channels, gain = FILES[name]
    for found in (read(content), read_content("a body", content, Guide(), 10**6)):
        assert (found.channels, found.sample_rate) == (channels, RATE)
        assert_allclose(found.sequences[0], COUNTS / gain, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", [*FILES, "xlsx"])
def test_a_damaged_file_gives_sound_data_or_a_clear_error(name):
    whole = FILES[name][0] if name in FILES else as_xlsx(a=[samples.HEADER, *samples.ROWS])
    random = np.random.default_rng(0)
    for _ in range(60):
        content = bytearray(whole[: random.choice([len(whole), random.integers(40, len(whole))])])
        content[random.integers(20, min(len(content), 800))] = random.choice(list(b"\0-19 \xff"))
        try:
            found = read_content("the file", bytes(content), Guide(), 10**6)
        except DataError as error:
            assert "the file" in str(error)  # noqa: PT017
        else:
            assert not np.isinf(found.sequences[0]).any()


def test_a_cut_off_edf_is_refused(read):
    with pytest.raises(DataError, match="Incomplete data record"):
        read(as_edf()[:-10])


def test_edf_annotations_label_intervals_and_signals_keep_their_own_rates(read):
    found = read(as_edf(rates=(100, 10), annotations=[(0.5, 1, "a"), (2, 0.25, "b")]))
    assert found.labels.codes.tolist() == [-1] * 50 + [0] * 100 + [-1] * 50 + [1] * 25 + [-1] * 75
    expected = np.column_stack([LEADS["I"], LEADS["II"][::10].repeat(10)])
    assert_allclose(found.sequences[0], expected, atol=1e-4)
    assert found.clocks[0].span(300)[0] == np.datetime64("2025-03-01", "s").astype(int)


def test_units_that_differ_by_a_prefix_are_converted_and_others_refused(read):
    model = guide_of_a_model(read(as_edf(annotations=[(0, 1, "a"), (1, 1, "b")])))
    assert_allclose(read(as_edf(unit="uV", scale=1000), model).sequences[0], COUNTS / 10, atol=1e-4)
    with pytest.raises(DataError, match=r"expected 'I' in mV.* got mmHg"):
        read(as_edf(unit="mmHg"), model)


def test_a_wfdb_record_is_read_by_any_of_its_files_and_its_leads_by_name(tmp_path):
    write_wfdb(tmp_path / "a", beats=[(30, 1), (130, 5), (250, 1)])
    write_wfdb(tmp_path / "b", leads=("II", "V5"))
    (tmp_path / "RECORDS").write_text("a\nb\n")
    for name in ("a", "a.hea", "a.dat", "a.atr"):
        found = read_files([tmp_path / name])
        assert (found.reading.units, found.sample_rate) == ({"I": "mV", "II": "mV"}, RATE)
        assert_allclose(found.sequences[0], COUNTS / 10, atol=1e-4)
    both = read_files([tmp_path], Guide(chosen=Reading(channels=("II",))))
    assert_allclose(np.hstack(both.sequences), COUNTS[:, ::-1] / 10, atol=1e-4)
    assert np.flatnonzero(both.labels.is_labelled()).tolist() == [30, 130, 250]
    assert (both.labels.counts(), both.labels_at_instants) == ({"N": 2, "V": 1}, True)
    with pytest.raises(DataError, match="header of a WFDB record"):
        read_content("a body", (tmp_path / "a.hea").read_bytes(), Guide(), 10**6)


def test_a_pattern_finds_a_variable_whose_name_differs_in_each_file(tmp_path):
    for number, label in enumerate(["inner", "outer"]):
        variables = {f"X{number}_DE_time": COUNTS[:, number], f"X{number}_FE_time": np.ones(7)}
        (tmp_path / f"{label}.mat").write_bytes(as_mat(**variables))
    found = read_files(
        [tmp_path], Guide(chosen=Reading(file_names="{label}", channels=("*DE_time",)))
    )
    for one in (found, read_files([tmp_path], guide_of_a_model(found))):
        assert (one.channels, labels_of(one)) == (("DE_time",), ["inner", "outer"])
        assert_allclose(np.hstack(one.sequences), COUNTS)


def test_matlab_arrays_of_sequences_read_as_numpys_do(read):
    found = read(as_mat(X=samples.padded(), y=np.array(samples.LABELS, object)))
    assert (found.lengths(), labels_of(found)) == ([5, 3, 4, 5], samples.LABELS)


def test_a_workbook_reads_as_its_csv_does(read):
    rows = [[row[0], (45_000 + row[1] / 1440,), *row[2:]] for row in samples.ROWS]
    sheet = [["Pump trials"], [], samples.HEADER, *rows]
    found = read(as_xlsx(empty=[], data=sheet))
    samples.assert_is_the_sample(found)
    assert found.sample_rate == pytest.approx(1 / 60, rel=1e-3)
    with pytest.raises(DataError, match="notes, data with --sheet"):
        read(as_xlsx(notes=[["a"]], data=sheet))
    assert read(as_xlsx(notes=[["a"]], data=sheet), sheet="data").reading.sheet == "data"
    sheet[4][2] = "#DIV/0!"
    with pytest.raises(DataError, match=r"line 5, column 'acc_x'.*#DIV/0!"):
        read(as_xlsx(data=sheet))


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", "x\n1\n")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(99)), "Portable Network Graphics"),
        (b"SQLite format 3\0" + bytes(range(99)), "SQLite"),
        (zipped(), "ZIP"),
        (COUNTS.tobytes(), ""),
    ],
)
def test_any_other_binary_file_is_named(read, content, kind):
    with pytest.raises(DataError, match=f"(?i)it is a binary file \\(.*{kind}"):
        read(content)


def test_a_missing_library_is_refused_with_the_extra_that_has_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(DataError, match=r"tcn-service\[signals\]"):
        read(FILES["mat"][0])


@pytest.mark.parametrize("write", [as_flac, lambda silence: as_mat(x=silence)])
def test_a_file_that_unpacks_past_the_limit_is_refused(write):
    with pytest.raises(DataError, match="unpacks to more than"):
        read_content("a body", write(np.zeros((10**6, 1), "<i2")), Guide(), 10**5)
