"""Settings that are each valid and cannot work together, with the reason why."""

import os
import shutil
from collections.abc import Iterator

from raynot.config.job import WEIGHTS, Job


def conflicts(job: Job, shape: tuple[int, ...] | None) -> Iterator[str]:
    """`shape` is that of one row or image, once it is known."""
    if shape and len(shape) == 3:
        yield from image_conflicts(job, shape)
    elif shape and job.networks.form == "unet":
        yield "networks.form=unet is for images."
    if job.solver.method == "expectile" and not suits_expectile(job):
        yield (
            "solver.method=expectile is for the strong quadratic cost, with noise.dim=0 and the "
            "default networks. Set solver.method=maximin."
        )
    yield from cost_conflicts(job)
    if job.cost.kind == "entropic":
        yield from entropic_conflicts(job)
    yield from solver_conflicts(job)
    if job.problem and (job.data.source or job.data.target):
        yield "Give either a built-in problem or a source and a target, not both."


def cost_conflicts(job: Job) -> Iterator[str]:
    cost = job.cost
    for name in ("gamma", "source_gamma", "epsilon"):
        if getattr(cost, name) > 0 and name not in WEIGHTS[cost.kind]:
            kinds = ", ".join(kind for kind, weights in WEIGHTS.items() if name in weights)
            yield f"cost.{name} has no effect on the {cost.kind} cost. It is for cost.kind {kinds}."
    fixed_ground = "euclidean" if cost.kind == "kernel" else "quadratic"
    if cost.kind != "strong" and cost.ground != fixed_ground:
        yield f"Only the strong cost can change its ground cost; {cost.kind} is {fixed_ground}."
    if cost.ground != "p_norm" and (cost.p, cost.power) != (2, 1):
        yield "cost.p and cost.power have no effect unless cost.ground is p_norm."
    if cost.kind == "kernel" and cost.gamma > 1:
        yield "The kernel cost needs cost.gamma ≤ 1: above that, spreading out pays without bound."
    if cost.gamma > 0 or cost.is_two_sided:
        if job.noise.dim == 0:
            yield "cost.gamma weighs the spread of draws, which needs noise, but noise.dim is 0."
        if job.solver.draws < 2:
            yield "cost.gamma weighs the spread of draws, so solver.draws must be at least 2."
    if cost.is_two_sided and job.networks.form != "residual":
        yield "stochastic_kantorovich trains three maps, which needs networks.form=residual."
    if job.networks.form == "flow" and cost.kind != "entropic":
        yield "networks.form=flow is for the entropic cost."


def image_conflicts(job: Job, shape: tuple[int, ...]) -> Iterator[str]:
    if job.cost.kind == "entropic":
        yield "The entropic cost needs a target with a density, and images have none."
    if job.cost.is_two_sided:
        yield "stochastic_kantorovich needs two more maps that start as noise, and is for tables."
    if job.solver.method == "expectile":
        yield "solver.method=expectile starts from a Gaussian fit, and is for tables."
    if job.networks.form in ("residual", "flow"):
        yield f"networks.form={job.networks.form} is for tables. Images take unet."
    if job.networks.form == "plain" and job.noise.dim not in (0, shape[1] * shape[2]):
        yield f"A plain U-Net's noise is a channel, so noise.dim must be {shape[1] * shape[2]}."


def entropic_conflicts(job: Job) -> Iterator[str]:
    if job.cost.epsilon == 0:
        yield "The entropic cost needs cost.epsilon > 0. At 0 it is the strong cost."
    if job.networks.form != "flow":
        yield "The entropic cost needs a map with an exact density: networks.form=flow."
    if job.solver.cuda_graphs:
        yield "The entropic map's determinant waits for the host, so no CUDA graph can hold it."
    if job.noise.kind != "normal":
        yield "The entropic plan has a density everywhere, so noise.kind must be normal."
    if job.problem and not job.problem.target_has_density:
        yield f"The entropic cost needs a target with a density, and {job.problem.kind} has none."


def solver_conflicts(job: Job) -> Iterator[str]:
    solver, workers = job.solver, job.cluster.workers
    if solver.method == "expectile" and solver.inner_steps > 1:
        yield "The expectile game has no solver.inner_steps. Set solver.method=maximin."
    if solver.expectile_weight > 0 and job.cost.is_two_sided:
        yield "solver.expectile_weight has no effect on the stochastic_kantorovich cost."
    if solver.anneal > 0 and (job.cost.kind != "weak" or job.noise.dim == 0 or solver.draws < 2):
        yield "solver.anneal raises γ for a while, so it needs the weak cost, noise and two draws."
    if job.networks.start == "noise" and job.noise.dim == 0:
        yield "networks.start is noise, but noise.dim is 0."
    if solver.ramp_start + solver.ramp > 1:
        yield "solver.ramp_start + solver.ramp is above 1, so the ramp would never end."
    if solver.batch_size < 2 * workers:
        yield f"solver.batch_size must give each of the {workers} workers at least 2 rows."
    if solver.sampling == "stratified" and solver.method == "maximin" and solver.marginal_weight:
        yield "Stratified rows would bias the marginal term. Set solver.sampling=rotating."
    if solver.compile and job.cluster.address is None and not has_compiler():
        yield "solver.compile needs a C++ compiler, and g++ was not found."


def suits_expectile(job: Job) -> bool:
    plain_cost = job.cost.kind == "strong" and job.cost.ground == "quadratic"
    return plain_cost and job.noise.dim == 0 and job.networks.form == "residual"


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None
