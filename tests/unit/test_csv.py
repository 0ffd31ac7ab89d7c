"""CSV parsing: dialects, layouts, column selection and error messages."""

import csv
import gzip
import io
import re
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddsift import InputError
from oddsift.readers.chunks import ReadOptions
from oddsift.readers.csv_rows import open_csv
from oddsift.readers.progress import ReadProgress
from oddsift.schema.labels import LabelEncoder
from oddsift.schema.model_input import CenterDigit, ImageInput, TableInput
from oddsift_trainer.config.preset_selection import ConfigRequest
from oddsift_trainer.data.input_inference import InputOverrides
from oddsift_trainer.data.training_set import read_training_set
from support import PART_COLUMNS, read_files

TABLE_MANIFEST = SimpleNamespace(
    input=TableInput(PART_COLUMNS, "kind"), label_encoder=LabelEncoder(("bolt", "nut"))
)
DIGIT_MANIFEST = SimpleNamespace(
    input=ImageInput((28, 28), "dark", CenterDigit(20)),
    label_encoder=LabelEncoder(tuple(range(10))),
)
BASE_CSV = "length,mass,clock rate,kind\n" + "40.5,12150.25,7,bolt\n9.125,2737,8,nut\n" * 2
ROWS, LABELS = [[40.5, 12150.25, 7], [9.125, 2737, 8]] * 2, ["bolt", "nut"] * 2
DECIMAL_COMMA_CSV = BASE_CSV.replace(",", ";").replace(".", ",")
VARIANTS = {
    "BOM and CRLF": ("\ufeff" + BASE_CSV.replace("\n", "\r\n")).encode(),
    "UTF-16 with tabs": BASE_CSV.replace(",", "\t").encode("utf-16"),
    "gzipped": gzip.compress(BASE_CSV.encode()),
    "decimal commas": DECIMAL_COMMA_CSV.encode(),
    "thousands": (
        "sep=;\n" + DECIMAL_COMMA_CSV.replace("12150", "12.150").replace("2737", "2.737")
    ).encode(),
    "quoted thousands": BASE_CSV.replace("12150.25", '"12,150.25"').encode(),
    "empty rows": BASE_CSV.replace("\n", "\n\n,,,\n").encode(),
    "titles": ("Line 4, 2026,,\nExported by,Kim\n\n" + BASE_CSV).encode(),
    "units": BASE_CSV.replace("kind\n", "kind\nmm,mg,Hz,\n").encode(),
    "spaces and trailing commas": BASE_CSV.replace(",", " , ").replace("\n", ",\n").encode(),
    "concatenated": (
        (BASE_CSV.splitlines(True)[0] + "".join(BASE_CSV.splitlines(True)[1:3])) * 2
    ).encode(),
    "letter case": BASE_CSV.upper().replace("CLOCK RATE", "Clock_Rate").encode(),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("csv") / "table.csv"


def read_for_training(path, columns=(), **options):
    return read_training_set(
        [path],
        ReadOptions(**options),
        InputOverrides(columns=columns),
        ReadProgress(),
        ConfigRequest(),
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_spreadsheet_variants_parse_to_the_same_rows(path, variant):
    path.write_bytes(VARIANTS[variant])
    result = read_files([path], TABLE_MANIFEST)
    assert (result.rows, result.labels, result.indices) == (ROWS, LABELS, [0, 1, 2, 3])
    assert not result.skipped
    input_spec, rows, labels, _ = read_for_training(path)
    assert input_spec.fingerprint == TABLE_MANIFEST.input.fingerprint
    assert (rows.tolist(), [label.lower() for label in labels]) == (ROWS, LABELS)


@given(
    st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 3, st.text('ab;,"\n')), min_size=1),
    st.permutations(range(4)),
    st.sampled_from([",.", ",,", ";.", ";,", "\t.", "\t,", "|."]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_columns_are_matched_by_name_in_any_dialect(path, rows, order, dialect, quoting):
    delimiter, decimal_mark = dialect
    cells = [
        [*(repr(value).replace(".", decimal_mark) for value in row[:3]), row[3]] for row in rows
    ]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([row[index] for index in order] for row in [(*PART_COLUMNS, "note"), *cells])
    path.write_bytes(text.getvalue().encode())
    result = read_files([path], TABLE_MANIFEST, decimal=decimal_mark)
    assert result.rows == [list(row[:3]) for row in rows]


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("Title\na,b\n1,2\n", ","),
        ("a;b;c\n1;2;3\n1;2\n", ";"),
        ("a\n1\n2\n", ","),
        ("1,5;2,5;7\n3,5;4,5\n", ";"),
        ("a, b\n" * 10 + "x;y\n" + "1;2\n" * 20, ";"),
        ("a|b\n1|x;y\n2|x;y\n", "|"),
        ("a;b\n1;'x'\n2;\"y|z\"\n", ";"),
    ],
    ids=["title", "short row", "one column", "decimal commas", "long title", "in cells", "quotes"],
)
def test_delimiter_is_detected_in_irregular_files(path, text, delimiter):
    path.write_text(text)
    with open_csv(path) as file:
        assert file.delimiter == delimiter


@settings(max_examples=500)
@given(st.integers(0, len(BASE_CSV)), st.integers(0, 40), st.text('\n\r\0",;.1eé -', max_size=5))
def test_corrupted_file_yields_finite_rows_or_input_error(path, offset, deleted_count, inserted):
    path.write_bytes((BASE_CSV[:offset] + inserted + BASE_CSV[offset + deleted_count :]).encode())
    assert np.isfinite(read_files([path], TABLE_MANIFEST).rows).all()
    with suppress(InputError):
        assert np.isfinite(read_for_training(path).rows).all()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.5,,3,nut", "line 2, 'mass': it is empty"),
        ("n/a,n/a,n/a,nut", "line 2, 'length': 'n/a' is not a number"),
        ("1.5,NaN,3,nut", "line 2, 'mass': 'NaN' is not a number"),
        ("1.5,1e999,3,nut", "line 2, 'mass': inf is not in"),
        ("1,5,2,3,nut", "line 2: it has 5 cells, and the table has 4"),
        ("1.5,2", "line 2: it has 2 cells"),
        ("1.5,2,3,screw", "line 2: unknown label 'screw'"),
    ],
)
def test_invalid_row_is_reported_and_other_rows_keep_their_indices(path, caplog, row, cause):
    path.write_text(BASE_CSV.replace("\n", f"\n{row}\n", 1))
    result = read_files([path], TABLE_MANIFEST)
    assert (result.rows, result.labels, result.indices) == (ROWS, LABELS, [1, 2, 3, 4])
    assert result.skipped == 1
    assert f"{path}, {cause}" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"length;mass;clock rate\n1.234;5;6\n", "'1.234' can mean 1.234 or 1234: pass --decimal"),
        (
            BASE_CSV.replace("mass", "weight").encode(),
            "no column 'mass'; there are 'length', 'weight'",
        ),
        (BASE_CSV.replace("kind", "Mass").encode(), "share one: 'mass', 'Mass'"),
        (b"1,2,4\n4,5,6\n", "needs a header row"),
        (BASE_CSV.replace("nut", '"nut', 1).encode(), "unmatched quotes from line 3"),
        (BASE_CSV.replace("nut", "écrou").encode("cp1252"), "not UTF-8"),
        (gzip.compress(b"1," * (1 << 23)), "line 1 has over 4,194,304 characters"),
        (gzip.compress(b'"\n",' * (1 << 21)), "line 1 has over 4,194,304 characters"),
        (b"1," * 200_000, "line 1 has over 100,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_its_cause(path, caplog, content, cause):
    path.write_bytes(content)
    assert read_files([path], TABLE_MANIFEST).rows == []
    assert cause in caplog.text


def test_training_excludes_id_counter_and_text_columns(path):
    header = ",Id,time,day,x,y,target,site,shift\n"
    rows = (f"{n},{n % 7},{9e8 + n:.0f},2026-01-02,{n % 3},2.5,.5,A,late\n" for n in range(30))
    path.write_text(header + "".join(rows))
    with pytest.raises(InputError, match="labels may be in 'site', 'shift': pass --label-column"):
        read_for_training(path)
    assert read_for_training(path, ignore_labels=True).input_spec == TableInput(
        ("x", "y", "target")
    )
    assert read_for_training(path, label_column="X").input_spec == TableInput(("y", "target"), "x")
    selected = read_for_training(path, ["y", "id"], label_column="shift")
    assert selected.input_spec == TableInput(("y", "Id"), "shift")


def test_label_columns_are_not_used_as_measurements(path):
    path.write_text("x,label,class\n1.5,0,2\n2.5,1,2\n")
    assert read_for_training(path, ignore_labels=True).input_spec == TableInput(("x",))
    assert read_for_training(path, label_column="class").input_spec == TableInput(("x",), "class")


def test_error_in_mid_file_reports_the_number_of_rows_read(path, caplog):
    path.write_bytes((BASE_CSV + "1.5,2,3,nut\n" * 9000).encode() + b"1.5,2,3,\xe9crou\n")
    result = read_files([path], TABLE_MANIFEST)
    assert f"`CSV UTF-8`; only its first {len(result.rows):,} rows were read" in caplog.text


def test_class_name_may_equal_a_label_column_name(path):
    path.write_text("x,y,kind\n1,2,target\n3,4,target\n5,6,clutter\n7,8,clutter\n")
    assert read_for_training(path).labels == ["target", "target", "clutter", "clutter"]


def test_labels_are_case_insensitive_except_single_letters(path):
    path.write_text("x,label\n1,cat\n2,Cat\n3,cat\n4,a\n5,A\n")
    assert read_for_training(path).labels == ["cat", "cat", "cat", "a", "A"]


PIXEL_NAMES = [f"pixel{n}" for n in range(784)]
LEXICOGRAPHIC_ORDER = np.argsort(PIXEL_NAMES)
LAYOUTS = {
    "Kaggle's": lambda x, y: (["label", *PIXEL_NAMES], np.c_[y, x], "%d"),
    "Kaggle's test set": lambda x, y: (PIXEL_NAMES, x, "%d"),
    "no header": lambda x, y: ([], np.c_[y, x], "%d"),
    "no header or labels": lambda x, y: ([], x, "%d"),
    "NumPy's, with labels last": lambda x, y: ([], np.c_[x, y], "%.18e"),
    "pandas'": lambda x, y: (["", *range(785)], np.c_[range(len(x)), y, x], "%d"),
    "in 0..1": lambda x, y: ([*PIXEL_NAMES, "y"], np.c_[x / 255, y], "%.6f"),
    "sorted as text": lambda x, y: (
        [*sorted(PIXEL_NAMES), "class"],
        np.c_[x[:, LEXICOGRAPHIC_ORDER], y],
        "%d",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pixel_rows_parse_with_or_without_header_and_labels(path, digits, labels, layout):
    pixels, expected_labels = digits[:40].reshape(-1, 784), labels[:40].tolist()
    header, table, number_format = LAYOUTS[layout](pixels, expected_labels)
    np.savetxt(path, table, number_format, ",", header=",".join(map(str, header)), comments="")
    expected_labels = expected_labels if table.shape[1] > 784 else [None] * 40
    scale = 255 if layout == "in 0..1" else 1

    result = read_files([path], DIGIT_MANIFEST)
    np.testing.assert_allclose(np.array(result.rows) * scale, pixels, atol=1e-3)
    assert [label and int(label) for label in result.labels] == expected_labels
    input_spec, rows, training_labels, _ = read_for_training(path)
    expected_spec = ImageInput((28, 28), "dark", CenterDigit(box=20, keeps_defects=True))
    assert (input_spec, training_labels) == (expected_spec, expected_labels)
    np.testing.assert_allclose(rows * scale, digits[:40].reshape(40, -1), atol=1e-3)


def test_out_of_range_pixel_rejects_its_row(path, caplog):
    path.write_text("".join(",".join([value] * 784) + "\n" for value in ("9", "256", "-1")))
    assert read_files([path], DIGIT_MANIFEST).indices == [0]
    assert re.search("line 2, 'column 1': 256 is not in 0..255", caplog.text)
