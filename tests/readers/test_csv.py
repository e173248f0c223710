import gc
import gzip
import pickle

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from opened import cut_short, opened, values_of

from chunkpca.errors import BudgetError, InputError, MismatchError, OptionError, StoreError

CLEAN = "a,b,kind\n1.5,-2,x\n3.25,40,y\n0.1,6,x\n"
BODY = CLEAN.partition("\n")[2]
X = [[1.5, -2], [3.25, 40], [0.1, 6]]


@pytest.fixture
def table(tmp_path):
    def table(text, name="t.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return opened(tmp_path / name, **options)

    return table


@pytest.mark.parametrize("name", ["iris.csv", "wine.csv"])
def test_real_files_read_as_pandas_reads_them(realdata, name):
    data, truth = opened(realdata / name), pd.read_csv(realdata / name)
    assert_array_equal(values_of(data), truth.iloc[:, :-1])
    assert_array_equal(data.labels.feature, truth.columns[:-1])
    assert_array_equal(data.labels[truth.columns[-1]], truth.iloc[:, -1])
    assert "sample" not in data.labels.coords
    assert truth.columns[-1] in data.notes[0]


SAVED = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "My plants\n\n" + CLEAN,
    "padded title": "My plants,,\n,,\n" + CLEAN,
    "comments": "# made by hand, today\n# 2 runs\n" + CLEAN,
    "empty rows": CLEAN.replace("y\n", "y\n\n,,\n  \n") + ",,\n",
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "index": ",a,b,kind\n0,1.5,-2,x\n1,3.25,40,y\n2,0.1,6,x\n",
    "R row names": '"a","b","kind"\n"r",1.5,-2,"x"\n"s",3.25,40,"y"\n"t",0.1,6,"x"\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(table, form):
    data = table(SAVED[form])
    assert_array_equal(values_of(data), X)
    assert_array_equal(data.labels.feature, ["a", "b"])
    assert_array_equal(data.labels.kind, ["x", "y", "x"])
    assert ("sample" in data.labels.indexes) == (form in ("index", "R row names"))


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "1.5,-2\n3.25,40\n0.1,6",
        "1,5;-2\n3,25;40\n0,1;6\n",
        ",0,1\n0,1.5,-2\n1,3.25,40\n2,0.1,6\n",
        "land,old,2000\nx,1.5,-2\ny,3.25,40\nz,0.1,6\n",
    ],
)
def test_a_first_row_of_numbers(table, text):
    assert_array_equal(values_of(table(text)), X)


def test_years_as_titles(table):
    data = table("land,1990,2000,2010\nx,3,1,2\ny,5,9,4\n")
    assert_array_equal(data.labels.feature, ["1990", "2000", "2010"])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_wide_table_with_quoted_titles(table, separator):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 300))).add_prefix("a, b ")
    data = table(frame.to_csv(sep=separator, decimal=".,"[separator == ";"], quoting=2))
    assert_array_equal(values_of(data), frame)
    assert_array_equal(data.labels.feature, frame.columns)
    with pytest.raises(BudgetError, match="301 columns"):
        table(frame.to_csv(), memory=1 << 20)


def test_gaps_keep_their_rows(table):
    data = table("a,b\nNA,1\n2,\nNA,NA\n,\n#N/A,4\n")
    assert_array_equal(values_of(data), [[np.nan, 1], [2, np.nan], [np.nan] * 2, [np.nan, 4]])


def test_gzip(table, tmp_path):
    assert_array_equal(values_of(table(gzip.compress(CLEAN.encode()), "t.TSV.GZ")), X)
    table(gzip.compress((CLEAN + BODY * 30000).encode()), "t.csv.gz")
    cut_short(tmp_path / "t.csv.gz", 20)
    with pytest.raises(StoreError, match=r"t\.csv\.gz"):
        opened(tmp_path / "t.csv.gz")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "\n1,oops,x\n", "Line 6 .* 'oops' in the column 'b'"),
        (CLEAN + '1,2,"two\nlines"\n' + BODY * 20000 + "oops,1,x", "Line 60007 .* 'oops'"),
        ("1.5,oops,3\n" + "4,5,6\n" * 3, "Line 1 .* 'oops'"),
        (CLEAN + "1,2\n", "Line 5 .* 2 fields, not 3"),
        (CLEAN + "1,2,x,4\n", "Line 5 .* 4 fields, not 3"),
        ('a,b\n"1,234",2\n"5,678",3\n', "Line 2 .* '1,234' .* thousands"),
        ("a;b\n1,5;2,5\n1.234;3,5\n", "Line 3 .* '1.234' .* decimal comma"),
        ("a,b\n5 cm,2\n6 cm,3\n", "Line 2 .* '5 cm'"),
        (CLEAN + "4.85,44,Total\n", "last row .* 'Total'"),
        ("a,b\n(5),2\n(6),3\n", r"Line 2 .* '\(5\)'"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\n", "no rows of numbers"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
    ids=range(13),
)
def test_faults_are_named(table, text, cause):
    with pytest.raises(InputError, match=cause):
        table(text, memory=16 << 20)


@pytest.mark.parametrize(("name", "step"), [("customer_id", 7), ("plantId", 7), ("n", 1)])
def test_an_id_is_refused_until_decided(table, name, step):
    text = f"{name},grid\n" + "".join(f"{100 + i * step},{i * i}\n" for i in range(9))
    with pytest.raises(InputError, match=f"'{name}' .* looks like an id"):
        table(text)
    assert_array_equal(table(text, exclude=[name]).labels[name], 100 + step * np.arange(9))
    assert values_of(table(text, columns=["grid", name]))[2].tolist() == [4, 100 + 2 * step]


def test_labels_keep_their_types_and_names_stay_names(table):
    name = "x\"); DROP TABLE t; --'*"
    text = 'day,zip,mode,"x""); DROP TABLE t; --\'*"\n2024-01-31,007,a,1\n2024-02-01,010,b,2\n'
    table(CLEAN, "it's a.csv")
    data = table(text, "it's [a]*.csv", columns=[name])
    assert_array_equal(data.labels.feature, [name])
    assert_array_equal(data.labels.day, np.array(["2024-01-31", "2024-02-01"], "M8[D]"))
    assert_array_equal(data.labels.zip, ["007", "010"])
    assert_array_equal(data.labels.mode_, ["a", "b"])
    with pytest.raises(OptionError, match=r"no column 'zap'.*'zip'"):
        table(text, exclude=["zap"])


def test_labels_beyond_the_budget(table):
    text = "a,essay\n" + "".join(f"0.5,{'word ' * 40}{i}\n" for i in range(5000))
    with pytest.raises(BudgetError, match="--exclude 'essay'"):
        table(text, memory=1 << 20)
    assert "Too large" in table(text, memory=1 << 20, exclude=["essay"]).notes[0]


def test_the_temporary_file_goes_with_the_data(table, tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        data = table(CLEAN)
        with pytest.raises(InputError):
            table(CLEAN + "oops,1,x")
    pickle.loads(pickle.dumps(data.arrays["data"]))
    gc.collect()
    assert len(list((tmp_path / "scratch").iterdir())) == 1
    del data
    assert not list((tmp_path / "scratch").iterdir())


def test_tables_join_in_the_given_order(table, tmp_path):
    table(SAVED["index"], "1.csv")
    table(SAVED["index"], "2.csv")
    data = opened(tmp_path)
    assert_array_equal(values_of(data), X + X)
    assert_array_equal(data.labels.kind, ["x", "y", "x"] * 2)
    table(SAVED["index"].replace(",b,", ",c,"), "3.csv")
    with pytest.raises(MismatchError, match=r"3\.csv .* columns: only one has b, c"):
        opened(tmp_path)
