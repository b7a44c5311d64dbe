"""The defaults that depend on the cost, on the data's size, or on other settings."""

import math

from raynot.config.conflicts import has_compiler, suits_expectile
from raynot.config.dotted import Settings
from raynot.config.job import WEIGHTS, Job, SolverSettings

PLENTY_OF_ROWS = 50_000
USUAL_STEPS, STEPS_PER_SECOND = 2000, 150
# Compiling takes up to half a minute, and saves about a third of each step.
COMPILE_FROM_SECONDS = 180
COMPILE_FROM_STEPS = 20_000


def tuned_defaults(draft: Job, shape: tuple[int, ...], rows: int) -> Settings:
    """`draft` holds the user's settings, and the schema's defaults for the rest."""
    solver = draft.solver
    tuned = for_images(draft, shape) if len(shape) == 3 else for_tables(draft, shape[0], rows)
    tuned |= {f"cost.{name}": value for name, value in WEIGHTS[draft.cost.kind].items()}
    if draft.cost.kind == "kernel":
        tuned["cost.ground"] = "euclidean"
    tuned["solver.batch_size"] = max(2 * draft.cluster.workers, tuned["solver.batch_size"])
    if solver.max_seconds:
        tuned["solver.steps"] = None
    return {"solver.compile": is_long(solver) and has_compiler()} | tuned


def for_images(draft: Job, shape: tuple[int, ...]) -> Settings:
    _, height, width = shape
    noise = height * width if draft.networks.form == "plain" else 32
    deterministic = draft.cost.kind == "strong" and draft.noise.dim == 0
    return {
        "networks.form": "unet",
        "networks.width": 24 if max(height, width) <= 32 else 32,
        "noise.dim": 0 if draft.cost.kind == "strong" else noise,
        "solver.method": "maximin",
        "solver.steps": 6000,
        "solver.inner_steps": 1,
        "solver.batch_size": 32,
        "solver.draws": 1 if deterministic else 2,
        "solver.learning_rate": 2e-3,
        "solver.betas": (0.0, 0.95),
        "solver.potential_pace": 1.0,
        "solver.marginal_weight": 4.0,
        "solver.expectile_weight": 1.6,
        "solver.compile": False,  # On a CPU, compiled convolutions are the slower.
        "checkpoints.every_seconds": 30.0,
    }


def for_tables(draft: Job, dim: int, rows: int) -> Settings:
    # Few rows are soon learned by heart, so they get a shorter and gentler run.
    plenty = min(1.0, rows / PLENTY_OF_ROWS)
    if plays_expectile(draft):
        return for_expectile(draft.solver, dim, rows, plenty)
    tuned = for_maximin(draft, dim, plenty == 1)
    return tuned | {"solver.steps": shortened(tuned["solver.steps"], plenty)}


def shortened(steps: int, plenty: float) -> int:
    return max(600, int(round(steps * plenty**0.5, -2)))


def plays_expectile(draft: Job) -> bool:
    solver, given = draft.solver, draft.solver.model_fields_set
    if "method" in given:
        return solver.method == "expectile"
    return suits_expectile(draft) and ("inner_steps" not in given or solver.inner_steps == 1)


def for_expectile(solver: SolverSettings, dim: int, rows: int, plenty: float) -> Settings:
    given, usual = solver.model_fields_set, shortened(USUAL_STEPS, plenty)
    steps = expected_steps(solver, dim) or usual
    length = max(1.0, steps / USUAL_STEPS)
    rate = max(2e-3, 8e-3 * plenty) / length**0.25
    rate = solver.learning_rate if "learning_rate" in given else round(rate, 5)
    batch = min(max(128, 2 ** int(math.log2(rows / 100))), 1024)
    batch = solver.batch_size if "batch_size" in given else batch
    # The last steps keep a noise that goes as rate / batch, and that the average removes. Without
    # it, a run that meets each row many times learns the rows by heart.
    last_rate = 0.3 * batch / rows * min(1.0, steps * batch / rows / 50)
    width = min(max(128, 3 * dim * plenty), 384) + 64 * (length > 10 and dim * plenty > 8)
    return {
        "solver.method": "expectile",
        "solver.steps": usual,
        "solver.inner_steps": 1,
        "solver.batch_size": batch,
        "solver.batch_doublings": 0 if "batch_size" in given else (batch // 512).bit_length(),
        "solver.sampling": "stratified",
        "solver.draws": 1,
        "solver.expectile_weight": 0.1,
        "solver.learning_rate": rate,
        "solver.final_rate": round(min(0.5, last_rate / rate), 3),
        "solver.betas": (0.9, 0.95),
        "solver.immediacy": 0.3,
        "solver.refresh_every": (4, 128),
        "solver.averaging": 0.15,
        "solver.compile": False,  # It does not improve on the derivatives written by hand.
        "networks.width": 64 * round(width / 64),
    }


def expected_steps(solver: SolverSettings, dim: int) -> float | None:
    """Roughly, on a CPU. It must not be measured, or one job would get different settings."""
    per_second = STEPS_PER_SECOND * min(1.0, 64 / dim) ** 1.5
    return min(filter(None, (solver.steps, (solver.max_seconds or 0) * per_second)), default=None)


def for_maximin(draft: Job, dim: int, has_plenty: bool) -> Settings:
    kind = draft.cost.kind
    tuned: Settings = {
        "solver.method": "maximin",
        # Where steps are cheap, there are more: sharp modes take many.
        "solver.steps": 4000 if kind in ("weak", "kernel") else 2000,
        "solver.batch_size": 256,
        "solver.potential_pace": (0.1, 1.0),
        "noise.dim": 0 if kind == "strong" else min(max(dim, 4), 256),
        "networks.width": 256 if dim > 32 else 128,
    }
    if kind == "strong" and draft.noise.dim == 0:
        tuned["solver.draws"] = 1
    if kind == "kernel":
        tuned["solver.draws"] = 4
    if kind == "entropic":
        # The entropy leaves no false saddle points, so what limits accuracy is gradient noise.
        tuned |= {
            "networks.form": "flow",
            "networks.width": 128,
            "noise.dim": dim,
            "solver.inner_steps": 1,
            "solver.batch_size": 512 if dim > 8 else 256,
            "solver.learning_rate": 3e-3,
            "solver.averaging": 0.2,
        }
    if has_plenty:
        return tuned | with_plenty(draft, dim)
    if kind == "kernel" or draft.cost.ground != "quadratic":
        tuned["solver.marginal_weight"] = 20.0  # These potentials start from nothing, and late.
    return tuned


def with_plenty(draft: Job, dim: int) -> Settings:
    """A potential that learns early walls modes in, before mass has found its way between them."""
    unweighted = "gamma" in draft.cost.model_fields_set and draft.cost.gamma == 0
    match draft.cost.kind:
        case "weak" if not unweighted:
            # Begin soft and spread out, so that mass is shared among modes before they harden.
            return {
                "networks.start": "noise",
                "networks.depth": 4,
                "solver.draws": 4,
                "solver.sampling": "rotating",  # Noise in a mode's share goes into the value.
                "solver.averaging": 0.15,
                "solver.anneal": 2.0,
                "solver.marginal_weight": 2.0,
                "solver.marginal_growth": 6.0,
                "solver.marginal_detail": 0.05,
                "solver.potential_pace": (0.005, 0.2),
            }
        case "kernel":  # Its potential starts from nothing, and cannot wait.
            return {"solver.marginal_weight": 1.5}
        case "entropic":
            weight = 1.0 if dim > 8 else 5.0
            return {"solver.potential_pace": (0.01, 0.1), "solver.marginal_weight": weight}
        case "stochastic_kantorovich":
            return {"solver.potential_pace": (0.01, 0.1)}
    return {"solver.potential_pace": (0.01, 1.0)}


def is_long(solver: SolverSettings) -> bool:
    """Whether every limit that the user set leaves time for compiling to pay."""
    limits = ((solver.steps, COMPILE_FROM_STEPS), (solver.max_seconds, COMPILE_FROM_SECONDS))
    roomy = [limit >= enough for limit, enough in limits if limit]
    return bool(roomy) and all(roomy)
