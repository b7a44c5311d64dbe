"""Real tables, with default settings."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch

from raynot import InputError
from raynot.data.files import open_data
from raynot.evaluation.distance import EnergyDistance

DAY = "single-cell/full_cite_pcas_50_day_{}.npy"


@pytest.fixture(scope="module")
def cells(fit, public_data):
    return fit(public_data / DAY.format(2), public_data / DAY.format(4), {})


def test_single_cells_reach_a_third_of_the_linear_maps_distance(cells):
    assert cells.metrics["energy_distance"] <= cells.baselines["linear"] / 3


@pytest.mark.parametrize(
    "files",
    [
        ("cytof/Person1Day1_baseline.csv", "cytof/Person1Day2_baseline.csv"),
        ("wine/winequality-white.csv", "wine/winequality-red.csv"),
    ],
)
def test_small_tables_are_no_worse_than_the_linear_map(fit, public_data, files):
    result = fit(*(public_data / name for name in files), {})
    assert "is worse" not in result.verdict
    assert (
        result.metrics["energy_distance"] <= result.baselines["linear"] + result.baselines["floor"]
    )


def test_halfway_from_day_2_to_day_4_is_nearest_to_day_3(cells, public_data):
    day_2, day_3, day_4 = (np.load(public_data / DAY.format(day)) for day in (2, 3, 4))
    distance = EnergyDistance(torch.tensor(day_3) / 10)
    halfway = cells.model.mean(day_2, time=0.5)
    ours, *ends = (distance(torch.tensor(rows) / 10) for rows in (halfway, day_2, day_4))
    assert ours < min(ends)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("alltypes_tiny_pages.parquet", (7300, 8)),
        ("byte_stream_split.zstd.parquet", (300, 2)),
        ("int32_decimal.parquet", (24, 1)),
        ("moscot_temporal_tests.h5ad", (250, 1479)),
        ("int32_with_null_pages.parquet", "missing value"),
        ("list_columns.parquet", "lists of equally many numbers"),
        ("penguins.csv", "row 4, column bill_length_mm"),
    ],
)
def test_files_from_other_tools_are_read_or_refused_for_a_true_reason(public_data, name, expected):
    table = open_data(ExitStack(), public_data / "formats" / name, "")
    if isinstance(expected, tuple):
        assert table.rows().shape == expected
    else:
        with pytest.raises(InputError, match=expected):
            table.rows()
