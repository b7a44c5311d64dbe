"""Time to an accurate map. All the usual parts take about four hours, on a quiet machine."""

import argparse
import json
from pathlib import Path

import steps
import versus_ott
import versus_recipe
from common import ROOT

USUAL = {
    "ott": versus_ott.race,
    "records": versus_ott.records,
    "weak": versus_recipe.race,
    "seeds": steps.stability,
    "rate": steps.rate,
    "precision": steps.precision,
}
PARTS = USUAL | {"search": versus_ott.search}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(USUAL))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--dims", type=int, nargs="+")
    parser.add_argument("--problems", nargs="+", choices=versus_recipe.PROBLEMS)
    parser.add_argument("--seconds", type=float, default=300.0, help="for each peer")
    parser.add_argument("--changes", type=json.loads, help="for `search`: a JSON list of settings")
    parser.add_argument("--record-seconds", type=float, default=1750.0)
    parser.add_argument("--record-rows", type=int, default=8_000_000)
    parser.add_argument("--peer-env", type=Path, default=ROOT / "build" / "ott-env")
    parser.add_argument("--picture", type=Path, default=ROOT / "build" / "error_against_time.png")
    options = parser.parse_args()
    options.picture.parent.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
