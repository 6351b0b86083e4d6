"""Tables of data, as programs and people save them."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ebm.io.tables.files import read_table, write_table

CLEAN = "rain,wind speed,café\n1,0.5,0\n0,,1\n1,-2.25,1\n"
VALUES = [[1, 0.5, 0], [0, np.nan, 1], [1, -2.25, 1]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def read(folder, text, **options):
    (folder / "data.csv").write_bytes(text.encode())
    return read_table(folder / "data.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ", ").rstrip(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",,", ",n/a,"),
        "Weather in May,,\n\n" + CLEAN,
        "sep=,\n" + CLEAN,
        "rain,wind speed,café\nTRUE,0.5,no\nfalse ,,Yes\nTrue,-2.25,YES\n",
        '"rain","wind speed","café"\n"1","0.5","0"\n"","",""\n"0","","1"\n"1","-2.25","1"\n',
    ],
)
def test_ordinary_variations_read_alike(text, folder):
    table = read(folder, text)
    assert table.names == ("rain", "wind speed", "café")
    np.testing.assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("0,1\n1,1\n", None, [[0, 1], [1, 1]]),
        ("1,0,1", None, [[1, 0, 1]]),
        ("1.0e+00  0.0e+00\n0.0e+00  2.0e+00\n", None, [[1, 0], [0, 2]]),
        ("TRUE,,0\nFALSE,1,0\n", None, [[1, np.nan, 0], [0, 1, 0]]),
        ("wind speed\n3\n1\n", ("wind speed",), [[3], [1]]),
        ("0,1,2\n1,0,1\n", ("0", "1", "2"), [[1, 0, 1]]),
        ('"7","3"\n1,0\n', ("7", "3"), [[1, 0]]),
        ('"a\nb",c\n1,0\n', ("a\nb", "c"), [[1, 0]]),
    ],
)
def test_the_header_is_optional(text, names, values, folder):
    table = read(folder, text)
    assert table.names == names
    np.testing.assert_array_equal(table.values, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: .*before any row"),
        ("a,b\n", "line 1: .*before any row"),
        ("a,b,c\n1,0,1\n\n1,0", "line 4: this row has 2 cells"),
        ("a,b\n1,0\n1,0,1\n", "line 3: this row has 3 cells"),
        ("a,b\n1,0,1\n", "line 2: this row has 3 cells"),
        ("a,a\n1,0\n", "line 1: 2 columns have the name 'a'"),
        ("a,b\n1,0\n,\n1,#DIV/0!\n", "line 4: column 'b' holds '#DIV/0!'"),
        ('a,b\n1,"1,200"\n', "line 2: column 'b' holds '1,200'"),
        ("a;b\n0,5;1.200\n", "line 2: .*'1.200' in a file with decimal commas"),
        ('a,b\n1,"0\n', "line 2: .*quotes"),
        ("1,o,0\n1,0,0\n", "line 1: .*names or values"),
        ("0,1,2\n2,1,1\n", "line 1: .*names or values"),
        ("id,a\n1,0\n2,1\n3,1\n", "column 'id': it counts the rows"),
        (",a\n7,0\n2,1\n", "column 'Unnamed: 0': it has no name"),
    ],
)
def test_unclear_text_is_refused_with_the_cause(text, message, folder):
    with pytest.raises(ValueError, match=rf"data\.csv, {message}"):
        read(folder, text)


def test_header_settles_an_unclear_first_row(folder):
    assert read(folder, "a,2019\n2,1\n", header=True).names == ("a", "2019")
    assert read(folder, "0,1,2\n2,1,1\n", header=False).values.tolist() == [[0, 1, 2], [2, 1, 1]]


def test_columns_are_selected_and_excluded_by_name(folder):
    text = "id,song,loud\n1,blues,0\n2,jazz,1\n3,rock,1\n"
    table = read(folder, text, columns=["loud", "id"])
    assert (table.names, table.values.tolist()) == (("loud", "id"), [[0, 1], [1, 2], [1, 3]])
    assert read(folder, text, exclude=["id", "Song"]).names == ("loud",)
    assert read(folder, "blues,0\njazz,1\n", exclude=[0]).values.tolist() == [[0], [1]]
    for options, message in (
        ({"exclude": "id"}, "exclude='song'"),
        ({"columns": ["lewd"]}, "none is named 'lewd'"),
        ({"columns": []}, "none is left"),
        ({"key": "train"}, "npz"),
    ):
        with pytest.raises(ValueError, match=message):
            read(folder, text, **options)


def test_compressed_text_reads(folder):
    (folder / "data.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    np.testing.assert_array_equal(read_table(folder / "data.csv.gz").values, VALUES)


@settings(max_examples=150)
@given(st.integers(0, len(CLEAN)), st.integers(0, 4), st.text(',;"\n\t \0\x0c1.x', max_size=4))
def test_any_edit_gives_numbers_or_names_the_file(folder, at, removed, inserted):
    try:
        table = read(folder, CLEAN[:at] + inserted + CLEAN[at + removed :])
    except ValueError as error:
        assert "data.csv, line" in str(error) or "data.csv, column" in str(error)
    else:
        assert table.values.dtype.kind in "biuf"


def test_images_are_flattened_and_keep_their_type(folder):
    images = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    np.savez_compressed(folder / "images.npz", x_test=images[:1], x_train=images, y_train=[0, 1])
    table = read_table(folder / "images.npz")
    np.testing.assert_array_equal(table.values, images.reshape(2, 6), strict=True)
    assert table.names is None
    assert read_table(folder / "images.npz", key="x_test", columns=[5, 0]).values.tolist() == [[5, 0]]


def test_bad_numpy_files_are_refused(folder):
    np.savez(folder / "two.npz", a=np.eye(2), b=np.ones(2), c=[["x"]])
    for key, message in (
        (None, r"\['a', 'b', 'c'\]; pick"),
        ("d", "no array 'd'"),
        ("b", "shape"),
        ("c", "type"),
    ):
        with pytest.raises(ValueError, match=message):
            read_table(folder / "two.npz", key=key)
    np.save(folder / "objects.npy", np.array([[{}]]))
    (folder / "cut.npz").write_bytes((folder / "two.npz").read_bytes()[:-30])
    (folder / "empty.npy").touch()
    for name in ("objects.npy", "cut.npz", "empty.npy"):
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            read_table(folder / name)


@pytest.mark.parametrize("name", ["out.npy", "out.npz", "out.csv", "out.TSV"])
@pytest.mark.parametrize("labels", [[1, 2, 3], [("v", 0), ("v", 1), "a;b"]])
def test_a_written_table_reads_back(name, labels, folder):
    states = np.array([[1, -1, 1], [-1, -1, 1]], dtype=np.int8)
    write_table(folder / name, states, labels)
    table = read_table(folder / name)
    assert table.names == (None if name == "out.npy" else tuple(map(str, labels)))
    np.testing.assert_array_equal(table.values, states)


@settings(max_examples=60)
@given(
    st.lists(st.text("=+-@'\t ,;\"a1é", max_size=4), min_size=1, max_size=3, unique=True),
    arrays(np.float64, (2, 3)),
)
def test_any_names_and_values_survive_csv_and_start_no_formula(folder, labels, values):
    values = values[:, : len(labels)]
    write_table(folder / "out.csv", values, labels)
    table = read_table(folder / "out.csv")
    assert table.names == tuple(labels)
    np.testing.assert_allclose(table.values, values, rtol=1e-11, atol=1e-300)
    with (folder / "out.csv").open(encoding="utf-8") as file:
        assert not any(cell[0] in "=+-@\t " for cell in next(csv.reader(file)))


def test_pandas_reads_a_written_csv(folder):
    write_table(folder / "out.csv", [[1, 0]], ["a", 2])
    assert pd.read_csv(folder / "out.csv").to_dict("list") == {"a": [1], "2": [0]}


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("out.xlsx", "ab", "must end in"),
        ("out.csv", "abc", "a column for each"),
        ("out.csv", [1, "1"], "name '1'"),
        ("out.csv", ["a\nb", "c"], "single line"),
    ],
)
def test_a_refused_table_leaves_no_file(name, labels, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        write_table(tmp_path / name, np.eye(2), labels)
    assert not list(tmp_path.iterdir())
