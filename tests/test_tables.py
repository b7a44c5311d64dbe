"""Files as people save them give the clean file's numbers, or a message with the cause."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import bent_pair

from raynot import InputError
from raynot.data.dataset import prepare
from raynot.data.files import as_table

CLEAN = [[1.5, -2.0], [3.25, 400.0], [0.0, 6.5]]
SAVED = {
    "plain": "a,b\n1.5,-2\n3.25,400\n0,6.5\n",
    "no header": "1.5,-2\n3.25,400\n0,6.5\n",
    "semicolons": '"a";"b"\n1.5;-2\n3.25;400\n0;6.5\n',
    "tabs": "a\tb\n1.5\t-2\n3.25\t4e2\n0\t6.5",
    "decimal commas": "a;b\n1,5;-2\n3,25;400\n0;6,5\n",
    "decimal commas, no header": "1,5;-2,0\n3,25;400,0\n0,0;6,5\n",
    "windows": "\ufeffa,b\r\n1.5,-2\r\n3.25,400\r\n0,6.5\r\n",
    "spaces": " a , b\n 1.5 , -2\n3.25, 400\n0 ,6.5\n",
    "empty rows": "a,b\n\n1.5,-2\n,\n3.25,400\n0,6.5\n\n",
    "title": "Results\n\na,b\n1.5,-2\n3.25,400\n0,6.5\n",
    "padded title": "Results,\n,\na,b\n1.5,-2\n3.25,400\n0,6.5\n",
    "trailing delimiter": "a,b,\n1.5,-2,\n3.25,400,\n0,6.5,\n",
    "pandas index": ",a,b\n0,1.5,-2\n1,3.25,400\n2,0,6.5\n",
    "pandas numbered": "0,1\n1.5,-2\n3.25,400\n0,6.5\n",
    "pandas numbered, with index": ",0,1\n0,1.5,-2\n1,3.25,400\n2,0,6.5\n",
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
    "a,b\n": "no rows",
    "": "is empty",
    "a b\n1 2\n3 4\n": "commas, semicolons or tabs",
}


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
    frame = pd.DataFrame(CLEAN, columns=["a", "b"], index=[5, 3, 9])
    frame.to_parquet(tmp_path / "x.parquet")
    np.save(tmp_path / "x.npy", np.asfortranarray(CLEAN))
    files = [tmp_path / "x.parquet", str(tmp_path / "x.npy")]
    for data in [CLEAN, torch.tensor(CLEAN), frame, pd.DataFrame(CLEAN), *files]:
        assert as_table(data, "the source").rows().tolist() == CLEAN


def prepared(source, target, columns=None):
    return prepare(as_table(source, "left"), as_table(target, "right"), columns, 0.15, 0)


def test_columns_are_matched_by_name():
    x, y = (pd.DataFrame(side, columns=list("abc")) for side in bent_pair(100))
    data = prepared(x, y[list("cab")].assign(note="text"))
    np.testing.assert_array_equal(data.target.train, prepared(x, y).target.train)
    assert data.left_out == ["note"]
    renamed = y.rename(columns={"c": "d"})
    with pytest.raises(InputError, match="only left has 'c'; only right has 'd'"):
        prepared(x, renamed)
    assert prepared(x, renamed, ["a", "b"]).dim == 2


def test_the_splits_share_no_row_and_lose_none():
    rows = np.arange(200.0)
    data = prepared(rows, rows)
    seen = data.scaling.restore_source(torch.tensor(np.concatenate(data.source)))
    assert sorted(seen.round().flatten().tolist()) == rows.tolist()
    assert [len(part) for part in data.source] == [140, 30, 30]
