"""Pictures of a transport and of its training."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from raynot.core.transport import Transport
from raynot.reference.answer import Answer
from raynot.reference.gaussian import Array

SOURCE, TARGET, MOVED, EXACT = "#4477aa", "#999999", "#ee7733", "#000000"
FAN_COLOURS = ("#0077bb", "#009988", "#cc3311", "#ee3377", "#ddaa33")
POINTS, ARROWS, FAN_DRAWS = 2000, 32, 200


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), dpi=100)
    return buffer.getvalue()


def draw_transport(
    transport: Transport,
    x: Tensor,
    y: Tensor,
    columns: Sequence[str] | None,
    answer: Answer | None,
) -> bytes:
    """Held-out rows x [n, D] and y [m, D], where x goes, and where it should go if known."""
    x, y = x[:POINTS], y[:POINTS]
    names = list(columns or (f"column {number + 1}" for number in range(x.shape[1])))
    draw = on_the_line if x.shape[1] == 1 else in_the_plane
    figure = draw(transport, x, y, names, answer)
    for panel in figure.axes:
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False)
    return png(figure)


def on_the_line(
    transport: Transport, x: Tensor, y: Tensor, names: list[str], answer: Answer | None
) -> Figure:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    laws, plan = figure.subplots(1, 2)
    moved = transport.sample(x)[:, 0]
    bins = np.histogram_bin_edges(torch.cat([x, y, moved]).numpy(), 60).tolist()
    laws.hist(y.numpy(), bins, density=True, color=TARGET, alpha=0.6, label="target")
    for rows, colour, label in ((x, SOURCE, "source"), (moved, MOVED, "moved source")):
        laws.hist(rows.numpy(), bins, density=True, color=colour, histtype="step", label=label)
    laws.set_title("Held-out samples")
    laws.set_xlabel(names[0], parse_math=False)

    dots(plan, torch.cat([x, moved], 1).numpy(), MOVED, "draws")
    ordered = x.sort(0).values[::4]
    plan.plot(ordered.numpy(), transport.mean(ordered).numpy(), color=SOURCE, label="mean")
    if answer and answer.points is not None and answer.means is not None:
        order = answer.points[:, 0].argsort()
        plan.plot(answer.points[order], answer.means[order], "--", color=EXACT, label="exact mean")
    plan.set(title="The plan", xlabel="source", ylabel="target")
    return figure


def in_the_plane(
    transport: Transport, x: Tensor, y: Tensor, names: list[str], answer: Answer | None
) -> Figure:
    flat, labels = projection(x, y, names)
    count = 3 if transport.is_deterministic else 4
    figure = Figure(figsize=(4.2 * count, 4.9), layout="constrained")
    panels = figure.subplots(1, count, sharex=True, sharey=True)
    for panel in panels:
        dots(panel, flat(y), TARGET, "target")
        panel.set_xlabel(labels[0], parse_math=False)
    panels[0].set_ylabel(labels[1], parse_math=False)

    few = len(x[:ARROWS].unique(dim=0)) < ARROWS / 2  # Atoms, which small dots would hide.
    dots(panels[0], flat(x), SOURCE, "source", size=40 if few else 6)
    panels[0].set_title("Held-out samples")
    dots(panels[1], flat(transport.sample(x)[:, 0]), MOVED, "moved source")
    panels[1].set_title("After transport")

    starts, exact_ends = x[:ARROWS], None
    if answer and answer.points is not None and answer.means is not None:
        starts = torch.tensor(answer.points[:ARROWS])
        exact_ends = torch.tensor(answer.means[:ARROWS])
    arrows(panels[2], flat(starts), flat(transport.mean(starts, 2048)), MOVED, "learned", 0.009)
    if exact_ends is not None:
        arrows(panels[2], flat(starts), flat(exact_ends), EXACT, "exact", 0.003)
    panels[2].set_title("From each point to its mean")

    if not transport.is_deterministic:
        distinct = x[:ARROWS].unique(dim=0)
        chosen = distinct[torch.linspace(0, len(distinct) - 1, len(FAN_COLOURS)).round().long()]
        fans = transport.sample(chosen, FAN_DRAWS)
        for start, fan, colour in zip(flat(chosen), fans, FAN_COLOURS, strict=True):
            dots(panels[3], flat(fan), colour, None)
            panels[3].scatter(*start, s=120, marker="*", color=colour, edgecolors=EXACT, zorder=3)
        panels[3].set_title("Draws for a few points (stars)")
    return figure


def projection(
    x: Tensor, y: Tensor, names: list[str]
) -> tuple[Callable[[Tensor], Array], list[str]]:
    """Two columns as they are; more, on the first two principal axes of both sides together."""
    if x.shape[1] == 2:
        return lambda rows: rows.double().numpy(), names
    both = torch.cat([x, y]).double()
    centre = both.mean(0)
    axes = torch.linalg.svd(both - centre, full_matrices=False).Vh[:2].T
    return lambda rows: ((rows - centre) @ axes).numpy(), ["principal axis 1", "principal axis 2"]


def dots(panel: Axes, points: Array, colour: str, label: str | None, size: float = 6) -> None:
    panel.scatter(points[:, 0], points[:, 1], s=size, color=colour, alpha=0.5, lw=0, label=label)


def arrows(panel: Axes, tails: Array, heads: Array, colour: str, label: str, width: float) -> None:
    to_scale: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1}
    panel.quiver(*tails.T, *(heads - tails).T, color=colour, label=label, width=width, **to_scale)


def draw_history(history: dict[int, float], kept_step: int, floor: float) -> bytes:
    """The validation energy distance by step."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    panel = figure.subplots()
    panel.plot(list(history), list(history.values()), ".-", color=MOVED, label="validation")
    panel.axhspan(-floor, floor, color=TARGET, alpha=0.3, label="sampling noise")
    panel.axvline(kept_step, color=SOURCE, linestyle="--", label="state kept")
    panel.set_yscale("symlog", linthresh=max(floor, 1e-300))
    panel.set(xlabel="step", ylabel="energy distance")
    panel.legend()
    return png(figure)
