"""A sweep's front and importances, and an ablation's curves."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raynot.config.resolve import resolve
from raynot.config.space import PENALTY, Ablation, describe
from raynot.data.problems import Gaussians
from raynot.evaluation.pictures import EXACT, MOVED, SOURCE, TARGET, png
from raynot.study.summary import estimate, grouped
from raynot.study.trial import Trial

POINTS_BETWEEN = 16
WEIGHTS = ("gamma", "source_gamma", "epsilon")


def draw_front(trials: list[Trial], front: list[Trial], winners: list[Trial], fit: str) -> bytes:
    def place(chosen: list[Trial]) -> list[list[float]]:
        return [[t.metrics.get(name, np.nan) for t in chosen] for name in ("diversity", fit)]

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    panel = figure.subplots()
    finished = [trial for trial in trials if trial.result and trial.status == "finished"]
    if fit == "energy_distance":
        floor = max(trial.result.baselines["floor"] for trial in finished if trial.result)
        panel.axhspan(-floor, floor, color=TARGET, alpha=0.2, label="sampling noise")
        panel.set_yscale("symlog", linthresh=max(floor, 1e-300))
    panel.plot(*place(finished), "o", color=SOURCE, alpha=0.6, label="finished trials")
    panel.plot(*place(front), "o-", color=MOVED, label="best")
    for winner, point in zip(winners, zip(*place(winners), strict=True), strict=True):
        panel.annotate(f"trial {winner.number}", point, (5, 5), textcoords="offset points")
    panel.set(xlabel="diversity", ylabel=f"held-out {fit}")
    panel.legend()
    return png(figure)


def draw_importances(importances: dict[str, dict[str, float]]) -> bytes:
    figure = Figure(figsize=(5 * len(importances), 3), layout="constrained")
    panels = figure.subplots(1, len(importances), squeeze=False)[0]
    for panel, (objective, shares) in zip(panels, importances.items(), strict=True):
        panel.barh(list(shares)[::-1], list(shares.values())[::-1], color=SOURCE)
        panel.set(xlabel=f"importance to {objective}", xlim=(0, 1))
    return png(figure)


def draw_ablation(ablation: Ablation, trials: list[Trial]) -> bytes:
    """A panel for each metric, in a row for each value of `figure.rows`."""
    settings = ablation.figure
    apart = settings.lines
    if apart is None:
        varied = dict.fromkeys(key for _, choice in ablation.cases() for key in choice)
        apart = tuple(key for key in varied if key not in (settings.x, settings.rows))
    rows = grouped(trials, lambda trial: caption(trial, (settings.rows,) if settings.rows else ()))
    size = (3.6 * len(settings.metrics), 3.1 * len(rows) + 0.4)
    figure = Figure(figsize=size, layout="constrained")
    strips = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for strip, (title, in_row) in zip(strips, rows.items(), strict=True):
        strip.suptitle(title, parse_math=False)
        panels = strip.subplots(1, len(settings.metrics), squeeze=False, sharex=True)[0]
        for panel, metric in zip(panels, settings.metrics, strict=True):
            panel.set_ylabel(metric, parse_math=False)
            if not estimate(in_row, metric):
                panel.set_title("no run has this metric", fontsize="small")
            if settings.x is None:
                draw_arms(panel, in_row, metric)
            else:
                lines = grouped(in_row, lambda trial: caption(trial, apart))
                draw_lines(panel, lines, settings.x, metric, settings.log_x)
    legend = figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return png(figure)


def caption(trial: Trial, keys: tuple[str, ...]) -> str:
    return describe({key: trial.settings.get(key) for key in keys})


def draw_arms(panel: Axes, trials: list[Trial], metric: str) -> None:
    arms = grouped(trials, lambda trial: trial.label)
    draw_points(panel, dict(enumerate(arms.values())), metric, MOVED, "learned")
    exact = estimates(dict(enumerate(arms.values())), f"exact/{metric}")
    panel.plot(exact[0], exact[1], "_", color=EXACT, markersize=20, label="exact")
    panel.set_xticks(range(len(arms)), list(arms), rotation=30, ha="right", parse_math=False)


def draw_lines(panel: Axes, lines: dict[str, list[Trial]], x: str, metric: str, log: bool) -> None:
    places = []
    numeric = all(isinstance(position(t, x), float) for line in lines.values() for t in line)
    for index, (label, trials) in enumerate(lines.items()):
        colour = f"C{index % 10}"
        points = grouped(
            trials, lambda trial: position(trial, x) if numeric else str(position(trial, x))
        )
        places += list(points)
        draw_points(panel, points, metric, colour, f"{label} learned".strip())
        at, values = exact_curve(points, x, metric)
        style: dict[str, Any] = {"color": colour, "lw": 1, "label": f"{label} exact".strip()}
        if len(points) == 1 and values:  # An arm that this setting does not touch.
            panel.axhline(values[0], **style)
        elif values:
            panel.plot(at, values, **style)
    panel.set_xlabel(x, parse_math=False)
    sizes = [abs(place) for place in places if place and isinstance(place, float)]
    if not (log and sizes):
        return
    if all(isinstance(place, float) and place > 0 for place in places):
        panel.set_xscale("log")
    else:
        panel.set_xscale("symlog", linthresh=2 * min(sizes), linscale=1.5)
    panel.set_xticks(places, [f"{place:zg}" for place in places], rotation=45)
    panel.minorticks_off()


def draw_points(
    panel: Axes, points: dict[Any, list[Trial]], metric: str, colour: str, label: str
) -> None:
    at, means, spreads = estimates(points, metric)
    panel.errorbar(at, means, spreads, fmt="o", color=colour, capsize=3, label=label)


def estimates(points: dict[Any, list[Trial]], metric: str) -> tuple[list[Any], ...]:
    found = {at: value for at, trials in points.items() if (value := estimate(trials, metric))}
    return list(found), [e.mean for e in found.values()], [e.spread or 0 for e in found.values()]


def position(trial: Trial, x: str) -> float | str:
    if x == PENALTY:
        terms = resolve(trial.settings).cost.terms()
        return -terms.gamma / 2 if terms else 0.0
    value = trial.settings.get(x)
    return float(value) if isinstance(value, int | float) else str(value)


def exact_curve(points: dict[Any, list[Trial]], x: str, metric: str) -> tuple[list[Any], ...]:
    """The exact values at the learned points, and between them where there is a closed form."""
    at, values, _ = estimates(points, f"exact/{metric}")
    curve = dict(zip(at, values, strict=True))
    if x in (PENALTY, *(f"cost.{name}" for name in WEIGHTS)):
        for ends in pairwise(sorted(at)):
            curve |= dict(closed_form(points[ends[0]][0], x, metric, *ends))
    return sorted(curve), [curve[place] for place in sorted(curve)]


def closed_form(
    trial: Trial, x: str, metric: str, low: float, high: float
) -> Iterator[tuple[float, float]]:
    job = resolve(trial.settings)
    if not (isinstance(job.problem, Gaussians) and (terms := job.cost.terms())):
        return
    space = np.geomspace if low > 0 else np.linspace
    for place in space(low, high, POINTS_BETWEEN).tolist() if terms.is_quadratic else ():
        doubled = x == PENALTY or (x == "cost.gamma" and job.cost.kind == "variance_penalty")
        change = {"gamma": -2 * place} if doubled else {x.removeprefix("cost."): place}
        answer = job.problem.answer(replace(terms, **change), np.zeros((1, job.problem.uniforms)))
        if answer and metric in answer.values:
            yield place, answer.values[metric]
