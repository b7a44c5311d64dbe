"""Files as people save them give the clean file's numbers, or a message with the cause."""

from contextlib import ExitStack

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse
import torch
from conftest import bent_pair, write_csv

from raynot import InputError
from raynot.data import table
from raynot.data.files import open_data
from raynot.data.prepare import prepare
from raynot.data.settings import DataSettings

CLEAN = [[1.5, -2.0], [3.25, 400.0], [0.0, 6.5]]
SAVED = {
    "plain": "a,b\n1.5,-2\n3.25,400\n0,6.5\n",
    "no header": "1.5,-2\n3.25,400\n0,6.5\n",
    "semicolons": '"a";"b"\n1.5;-2\n3.25;400\n0;6.5\n',
    "tabs": "a\tb\n1.5\t-2\n3.25\t4e2\n0\t6.5",
    "decimal commas": "a;b\n1,5;-2\n3,25;400\n0;6,5\n",
    "decimal commas, no header": "1,5;-2,0\n3,25;400,0\n0,0;6,5\n",
    "windows": "\ufeffa,b\r\n1.5,-2\r\n3.25,400\r\n0,6.5\r\n",
    "mixed line endings": "a,b\r\n1.5,-2\n3.25,400\r\n0,6.5\n",
    "a line of spaces": "a,b\n1.5,-2\n  \n3.25,400\n0,6.5\n",
    "spaces": " a , b\n 1.5 , -2\n3.25, 400\n0 ,6.5\n",
    "empty rows": "a,b\n\n1.5,-2\n,\n3.25,400\n0,6.5\n\n",
    "title": "Results\n\na,b\n1.5,-2\n3.25,400\n0,6.5\n",
    "padded title": "Results,\n,\na,b\n1.5,-2\n3.25,400\n0,6.5\n",
    "trailing delimiter": "a,b,\n1.5,-2,\n3.25,400,\n0,6.5,\n",
    "pandas index": ",a,b\n0,1.5,-2\n1,3.25,400\n2,0,6.5\n",
    "pandas numbered": "0,1\n1.5,-2\n3.25,400\n0,6.5\n",
    "pandas numbered, with index": ",0,1\n0,1.5,-2\n1,3.25,400\n2,0,6.5\n",
    "years as names": "site,2019,2020\nx,1.5,-2\ny,3.25,400\nz,0,6.5\n",
    "ids and text": "cell_id,a,b,site\n7,1.5,-2,north\n8,3.25,400,#2\n9,0,6.5,south\n",
}
REFUSED = {
    "a,b\n1,2\n3,\n5,6\n": "missing value.*row 2, column b",
    "a,b\n1,2\n#N/A,3\n5,6\n": "missing value.*row 2, column a",
    "a,b\n1,2\n3,inf\n5,6\n": "inf in row 2, column b",
    "a,b\n1,2\n3,4o\n5,6\n": "column b, row 2: '4o'",
    'a,b\n1,"1,234"\n3,"2,500"\n': "column b, row 1: '1,234'",
    "a;b\n1,5;1.234\n3,5;2\n": "column b, row 1: '1.234'",
    "a,b\n1,5%\n3,7%\n": "column b, row 1: '5%'",
    "1,2\n3,4\n6,7,8\n8,9,1\n1,2,3\n": "missing value.*row 1, column 3",
    "a,a\n1,2\n3,4\n": "more than one column named 'a'",
    "who,b\nann,1\nbo,2\nTotal,3\n": "last row .* 'Total'",
    '"a"\t"b"\n"1"\t0.5\t0.2\n"2"\t0.1\t0.3\n': "a cell shorter than its rows",
    'a,b\n1,x\n2,"open\n3,y\n4,z\n5,w\n': "quote",
    "s0,0.6,0.2\ns1,0.1,0.3\ns2,0.4,0.5\n": "not clear whether the first row",
    "400,410,420\n0.1,0.2,0.3\n0.4,0.5,0.6\n": "not clear whether the first row",
    ",0.2,0.1\n0.3,0.4,0.5\n0.6,0.7,0.8\n": "missing value.*row 1, column 1",
    "x\n0,637\n1,165\n2,5\n": "one with decimal commas",
    "a,b\n": "no rows",
    "": "is empty",
    "a b\n1 2\n3 4\n": "commas, semicolons or tabs",
}


def as_table(data, role, matrix=None):
    return open_data(ExitStack(), data, role, matrix)


def read(tmp_path, text, name="table [1].csv"):
    (tmp_path / name).write_bytes(text.encode())
    return as_table(tmp_path / name, "the source")


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_numbers(tmp_path, form):
    assert read(tmp_path, SAVED[form]).rows().tolist() == CLEAN


@pytest.mark.parametrize("text", REFUSED)
def test_doubtful_files_are_refused_with_the_cause(tmp_path, text):
    with pytest.raises(InputError, match=REFUSED[text]):
        read(tmp_path, text).rows()


@pytest.mark.parametrize("name", ["x.npy", "x.parquet", "x.xlsx"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read(tmp_path, "a,b\n1,2\n", name)


def test_every_container_gives_the_same_rows(tmp_path):
    frame = pd.DataFrame(CLEAN, columns=["a", "b"], index=pd.Index([5, 3, 9], name="patient"))
    frame.to_parquet(tmp_path / "x.parquet")
    np.save(tmp_path / "x.npy", np.asfortranarray(CLEAN))
    files = [tmp_path / "x.parquet", str(tmp_path / "x.npy")]
    for data in [CLEAN, torch.tensor(CLEAN), frame, pd.DataFrame(CLEAN), *files]:
        assert as_table(data, "the source").rows().tolist() == CLEAN


def prepared(source, target, **settings):
    return prepare(as_table(source, "left"), as_table(target, "right"), DataSettings(**settings))


def test_columns_are_matched_by_name():
    x, y = (pd.DataFrame(side, columns=list("abc")) for side in bent_pair(100))
    data = prepared(x, y[list("cab")].assign(note="text"))
    np.testing.assert_array_equal(data.target.train, prepared(x, y).target.train)
    assert data.notes == ("Not used as features: 'note'.",)
    renamed = y.rename(columns={"c": "d"})
    with pytest.raises(InputError, match="only left has 'c'; only right has 'd'"):
        prepared(x, renamed)
    assert prepared(x, renamed, columns=["a", "b"]).dim == 2


def parts(split):
    return split.train, split.validation, split.test


def test_the_splits_share_no_row_and_lose_none():
    rows = np.arange(200.0)
    data = prepared(rows, rows)
    seen = data.scaling.restore_source(torch.tensor(np.concatenate(parts(data.source))))
    assert sorted(seen.round().flatten().tolist()) == rows.tolist()
    assert [len(part) for part in parts(data.source)] == [140, 30, 30]


def test_parquet_folders_embeddings_and_decimals(tmp_path):
    a, b = np.transpose(CLEAN)
    decimals = pa.table({"a": pa.array(a).cast(pa.decimal128(9, 2)), "b": b, "n": ["x"] * 3})
    for number in range(3):
        (tmp_path / f"folder/day={number}").mkdir(parents=True)
        pyarrow.parquet.write_table(
            decimals[number : number + 1], tmp_path / f"folder/day={number}/0.parquet"
        )
    (tmp_path / "folder/_SUCCESS").touch()
    assert as_table(tmp_path / "folder", "").rows().tolist() == CLEAN
    for kind in (pa.list_(pa.float32(), 2), pa.list_(pa.float64())):
        pyarrow.parquet.write_table(pa.table({"e": pa.array(CLEAN, kind)}), tmp_path / "e.parquet")
        assert as_table(tmp_path / "e.parquet", "").rows().tolist() == CLEAN
    with pytest.raises(InputError, match="lists of equally many numbers"):
        as_table(pa.table({"e": [[1.0], [2.0, 3.0]]}), "").rows()


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_anndata_from_any_matrix(tmp_path, form):
    clean = np.array(CLEAN)
    data = anndata.AnnData(
        form(clean), layers={"twice": form(2 * clean)}, obsm={"X_pca": clean[:, :1]}
    )
    data.write_h5ad(tmp_path / "x.h5ad")
    for given in (data, tmp_path / "x.h5ad"):
        for matrix, expected in (
            (None, clean),
            ("layers/twice", 2 * clean),
            ("X_pca", clean[:, :1]),
        ):
            np.testing.assert_array_equal(as_table(given, "", matrix).rows(), expected)
        with pytest.raises(InputError, match="needs one matrix 'counts'.*obsm/X_pca"):
            as_table(given, "", "counts")


def test_an_npz_of_several_arrays_needs_a_choice(tmp_path):
    np.savez(tmp_path / "x.npz", cells=CLEAN, labels=[1, 2, 3])
    assert as_table(tmp_path / "x.npz", "", "cells").rows().tolist() == CLEAN
    with pytest.raises(InputError, match="'cells', 'labels'. Choose one"):
        as_table(tmp_path / "x.npz", "")


@pytest.mark.parametrize(
    ("last", "message"),
    [("1,", "row 901, column b"), ("1,2,3", "row 901"), ('1,"2,5"', "column b, row 901")],
)
def test_a_fault_beyond_the_first_piece_is_found(tmp_path, monkeypatch, last, message):
    monkeypatch.setattr(table, "CELLS_PER_PIECE", 100)
    with pytest.raises(InputError, match=message):
        read(tmp_path, "a,b\n" + "1,2\n" * 900 + last).rows()


def test_the_size_of_the_pieces_changes_nothing(tmp_path, monkeypatch):
    files = [write_csv(tmp_path / f"{n}.csv", side) for n, side in enumerate(bent_pair(1000))]
    whole = prepared(*files)
    monkeypatch.setattr(table, "CELLS_PER_PIECE", 100)
    assert prepared(*files).fingerprint() == whole.fingerprint()


def experiment():
    """Each value names its row."""
    number = np.arange(240.0)
    arm, donor = np.resize(["control", "treated", "other"], 240), np.repeat([1, 2, 3, 4], 60)
    return pd.DataFrame({"n": number, "m": number % 7, "arm": arm, "donor": donor})


def test_one_table_splits_into_sides_and_a_held_out_group():
    groups = {"split_by": "arm", "source_group": "control", "target_group": "treated"}
    frame = experiment()
    frame.loc[2, "m"] = np.nan  # In neither side.
    data = prepared(frame, frame, **groups, test_by="donor", test_group=4.0)
    assert data.columns == ["n", "m"]
    for side, scaling, rest in (
        (data.source, data.scaling, 0),
        (data.target, data.scaling.reversed(), 1),
    ):
        train, validation, test = (
            scaling.restore_source(torch.tensor(part))[:, 0].round().tolist()
            for part in parts(side)
        )
        assert sorted(train + validation) == list(range(rest, 180, 3))
        assert sorted(test) == list(range(180 + rest, 240, 3))
    with pytest.raises(
        InputError, match="no row in left where arm is 'ctrl'.*'control', 'treated'"
    ):
        prepared(frame, frame, **groups | {"source_group": "ctrl"})


def test_labels_are_taken_as_typed_and_each_must_match(tmp_path):
    experiment().assign(arm=np.resize(["none", "10", "20", "5 mg"], 240)).to_csv(
        path := tmp_path / "x.csv"
    )
    groups = {"split_by": "arm", "source_group": "none"}
    assert (
        sum(map(len, parts(prepared(path, path, **groups, target_group=[10.0, "5 mg"]).target)))
        == 120
    )
    with pytest.raises(InputError, match="where arm is '30'"):
        prepared(path, path, **groups, target_group=[20, 30])


def test_rows_with_gaps_are_dropped_only_on_request():
    frame = experiment()
    frame.loc[[4, 9], "m"] = np.nan
    with pytest.raises(InputError, match="row 5, column m.*data.drop_missing"):
        prepared(frame, experiment())
    data = prepared(frame, experiment(), drop_missing=True)
    assert "Dropped 2 rows with missing values from left." in data.notes
    assert sum(map(len, parts(data.source))) == 238


def test_too_many_features_need_principal_components():
    wide = np.random.default_rng(0).normal(size=(30, 4097))
    with pytest.raises(InputError, match="At most 4,096 can be moved: data.pca"):
        prepared(wide, wide)
    assert prepared(wide, wide, pca=5).dim == 5
