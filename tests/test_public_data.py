"""Real tables, with default settings."""

import pytest


def test_single_cells_reach_a_third_of_the_linear_maps_distance(fit, public_data):
    days = (public_data / f"single-cell/full_cite_pcas_50_day_{day}.npy" for day in (2, 4))
    result = fit(*days, {})
    assert result.metrics["energy_distance"] <= result.baselines["linear"] / 3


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
