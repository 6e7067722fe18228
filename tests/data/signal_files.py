"""One recording, and a writer for each signal format."""

import datetime
import io
import wave
import zipfile

import edfio
import h5py
import numpy as np
import scipy.io
import soundfile

RATE = 100
COUNTS = np.random.default_rng(0).integers(-2000, 2000, (300, 2)).astype("<i2")


def as_wav(counts=COUNTS, rate=RATE):
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((counts.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(counts.tobytes())
    return content.getvalue()


def as_flac(counts=COUNTS, rate=RATE):
    soundfile.write(content := io.BytesIO(), counts, rate, format="FLAC")
    return content.getvalue()


def as_edf(bits=16, unit="mV", scale=1, rates=(RATE, RATE), annotations=None):
    signal, file = (edfio.EdfSignal, edfio.Edf) if bits == 16 else (edfio.BdfSignal, edfio.Bdf)
    signals = [
        signal(
            counts[:: RATE // rate] / 10 * scale,
            rate,
            label=name,
            physical_dimension=unit,
            physical_range=(-200 * scale, 200 * scale),
            digital_range=(-2000, 2000),
        )
        for name, counts, rate in zip(("I", "II"), COUNTS.T, rates, strict=True)
    ]
    made = file(
        signals,
        recording=edfio.Recording(startdate=datetime.date(2025, 3, 1)),
        annotations=annotations and [edfio.EdfAnnotation(*one) for one in annotations],
    )
    return made.to_bytes()


def write_wfdb(record, leads=("I", "II"), beats=()):
    """`beats` has each one's step and code, in MIT's format: 1 is N, and 5 is V."""
    lines = [f"{record.name}.dat 16 10/mV 16 0 0 0 0 {lead}" for lead in leads]
    record.with_suffix(".hea").write_text("\n".join([f"{record.name} 2 {RATE} 300", *lines, ""]))
    record.with_suffix(".dat").write_bytes(COUNTS.tobytes())
    if beats:
        steps, codes = np.array(beats).T
        words = np.append(codes << 10 | np.diff(steps, prepend=0), 0)
        record.with_suffix(".atr").write_bytes(words.astype("<u2").tobytes())


def as_mat(**variables):
    scipy.io.savemat(content := io.BytesIO(), variables, do_compression=True)
    return content.getvalue()


def as_mat_7_3(**variables):
    with h5py.File(content := io.BytesIO(), "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.atleast_2d(np.float64(values)).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    return b"MATLAB 7.3 MAT-file".ljust(512) + content.getvalue()[512:]


def as_xlsx(**sheets):
    """Sheets of rows, in which a tuple is a day since 1900, and text with # an error."""
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'

    def cell(value):
        if isinstance(value, tuple):
            return f'<c s="1"><v>{value[0]!r}</v></c>'
        if isinstance(value, str) and value.startswith("#"):
            return f'<c t="e"><v>{value}</v></c>'
        is_text = isinstance(value, str)
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"
        )

    listed = "".join(f'<sheet name="{name}" sheetId="1" r:id="{name}"/>' for name in sheets)
    linked = "".join(
        f'<Relationship Id="{name}" Type="{office}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    members = {
        "_rels/.rels": f'{links}<Relationship Id="a" Type="{office}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook {main} xmlns:r="{office}"><sheets>{listed}</sheets>'
        "</workbook>",
        "xl/_rels/workbook.xml.rels": f"{links}{linked}</Relationships>",
        "xl/styles.xml": f'<styleSheet {main}><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/>'
        "</cellXfs></styleSheet>",
    }
    for name, rows in sheets.items():
        cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        members[f"xl/worksheets/{name}.xml"] = (
            f"<worksheet {main}><sheetData>{cells}</sheetData></worksheet>"
        )
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()
