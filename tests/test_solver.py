"""The optimiser, the linear start and the games, against independent answers."""

import numpy as np
import ot
import pytest
import torch
from conftest import small_solver
from torch.testing import assert_close

from raynot.config.conflicts import has_compiler
from raynot.core.gaussian import GaussianFit
from raynot.core.soap import Soap


def test_without_rotation_soap_is_adam():
    ours, theirs = torch.ones(4, 3, 2, 2), torch.ones(4, 3, 2, 2)
    soap, adam = Soap([ours], (0.8, 0.9), rotate=False), torch.optim.Adam([theirs], 0.1, (0.8, 0.9))
    for _ in range(30):
        theirs.grad = torch.randn_like(theirs)
        soap.step(soap.join([theirs.grad]), 0.1)
        adam.step()
    assert_close(ours, theirs)


def test_with_full_immediacy_soap_forgets_its_momentum():
    ours, theirs = torch.ones(4, 3), torch.ones(4, 3)
    soaps = Soap([ours], (0.5, 0.9), immediacy=1.0), Soap([theirs], (0.0, 0.9))
    for _ in range(15):
        gradient = torch.randn(12)
        soaps[0].step(gradient, 0.1 * (1 - 0.5 ** (soaps[0].count + 1)))
        soaps[1].step(gradient, 0.1)
    assert_close(ours, theirs)


def test_soap_finds_its_eigenvectors_often_at_first_and_then_seldom():
    soap, changes = Soap([torch.ones(3, 3)], (0.5, 0.9), refresh_every=(4, 32)), []
    for step in range(1, 400):
        before = soap.rotations[0].bases[0].clone()
        soap.step(torch.randn(9), 0.1)
        changes += [step] * (not torch.equal(before, soap.rotations[0].bases[0]))
    gaps = np.diff(changes).tolist()
    assert (changes[0], gaps[0], gaps[-1]) == (4, 4, 32)
    assert gaps == sorted(gaps)


def test_rotating_in_bfloat16_solves_a_skewed_regression_as_well():
    mixing = torch.logspace(0, -2, 128)[:, None] * torch.linalg.qr(torch.randn(128, 128)).Q
    goal, inputs = torch.randn(128, 128), torch.randn(200, 256, 128) @ mixing

    def error_after(**manner):
        weight = torch.zeros(128, 128)
        soap = Soap([weight], (0.9, 0.95), refresh_every=(4, 32), **manner)
        for step, x in enumerate(inputs):
            soap.step((x.T @ (x @ (weight - goal))).flatten(), 1 - step / 200)
        return (weight - goal).norm() / goal.norm()

    assert error_after(dtype=torch.bfloat16) < 1.1 * error_after() < error_after(rotate=False) / 2


def test_soap_solves_a_skewed_regression_that_stalls_adam():
    mixing = torch.logspace(0, -2, 8)[:, None] * torch.linalg.qr(torch.randn(8, 8)).Q
    goal = torch.randn(8, 8)

    def error_after(rotate):
        weight = torch.zeros(8, 8, requires_grad=True)
        soap = Soap([weight], (0.9, 0.95), rotate)
        for step in range(400):
            x = torch.randn(16, 8) @ mixing
            loss = (x @ (weight - goal) - 0.003 * torch.randn(16, 8)).square().sum()
            soap.step(torch.autograd.grad(loss, weight)[0].flatten(), 0.05 * (1 - step / 400))
        return (weight - goal).norm()

    assert error_after(rotate=True) < error_after(rotate=False) / 3


def centred(rows, mixing):
    sample = torch.randn(rows, len(mixing), dtype=torch.float64) @ mixing.double()
    return sample - sample.mean(0)


def test_linear_map_matches_pot():
    x, y = centred(20_000, torch.randn(4, 4)), centred(20_000, torch.randn(4, 4))
    expected, _ = ot.gaussian.empirical_bures_wasserstein_mapping(x.numpy(), y.numpy(), reg=0)
    np.testing.assert_allclose(GaussianFit.of(x, y).matrix, expected, atol=1e-3)


def test_linear_map_is_right_in_columns_a_million_times_smaller():
    units = torch.tensor([1, 1e-2, 1e-4, 1e-6])
    x, y = (centred(5000, (torch.eye(4) + 0.3 * torch.randn(4, 4)) * units) for _ in "xy")
    moved = x @ GaussianFit.of(x, y).matrix
    assert_close(torch.cov((moved / units).T), torch.cov((y / units).T), atol=1e-2, rtol=0)


@pytest.mark.parametrize(("activation", "depth"), [("silu", 1), ("silu", 3), ("relu", 2)])
def test_expectile_gradient_matches_the_two_players_written_apart(activation, depth):
    solver = small_solver({"networks.activation": activation, "networks.depth": depth})
    for _ in range(30):
        solver.step(0.0)
    game, batch = solver.game, solver.draw(1.0)
    psi, phi = (game.maps[name].potential for name in ("to_target", "to_source"))

    def cost(x, y):
        return 0.5 * (x - y).square().sum(1)

    game.zero_grad()
    for own, other, x, y in ((psi, phi, batch.x, batch.y), (phi, psi, batch.y, batch.x)):

        def g(y, other=other):
            return 0.5 * y.square().sum(1) - other(y)

        x = x.clone().requires_grad_()
        moved = torch.autograd.grad(own(x).sum(), x, create_graph=True)[0]
        (cost(x, moved) - g(moved)).mean().backward(inputs=list(own.parameters()))
        moved = moved.detach()
        u = cost(x, moved) - g(moved) - cost(x, y) + g(y)
        loss = g(moved) - g(y) + game.expectile_weight * u.relu().square()
        loss.mean().backward(inputs=list(other.parameters()))

    expected = torch.cat([weight.grad.flatten() for weight in game.parameters()])
    assert expected.norm() > 0.01
    assert_close(solver.gradient(solver.moves[0], batch), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.skipif(not has_compiler(), reason="torch.compile needs a C++ compiler")
@pytest.mark.parametrize("kind", [pytest.param("strong", marks=pytest.mark.slow), "weak"])
def test_compiled_gradients_agree_with_eager_ones_while_gamma_ramps(kind):
    moving = {"solver.ramp": 1, "solver.marginal_growth": 4, "solver.anneal": 2 * (kind == "weak")}
    eager = small_solver({"cost.kind": kind} | moving)
    compiled = small_solver({"cost.kind": kind, "solver.compile": True} | moving)
    for progress in (0.2, 0.9):
        for _ in range(20):
            eager.step(0.5)
        compiled.restore(eager.snapshot())
        batch = eager.draw(progress)
        for plain, fast in zip(eager.moves, compiled.moves, strict=True):
            expected = eager.gradient(plain, batch)
            assert (compiled.gradient(fast, batch) - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.skipif(not has_compiler(), reason="torch.compile needs a C++ compiler")
def test_compiled_code_serves_another_gamma():
    weak = {"cost.kind": "weak", "solver.ramp": 1, "solver.marginal_growth": 4, "solver.anneal": 2}
    small_solver(weak | {"solver.compile": True}).step(0.5)
    eager, compiled = (small_solver(weak | {"cost.gamma": 3, "solver.compile": c}) for c in (0, 1))
    batch = eager.draw(0.9)
    with torch.compiler.set_stance("fail_on_recompile"):
        gradient = compiled.gradient(compiled.moves[0], batch)
    assert_close(gradient, eager.gradient(eager.moves[0], batch), atol=1e-4, rtol=1e-2)


def test_soap_treats_a_pointwise_convolution_as_the_matrix_that_it_is():
    matrix, kernel = torch.ones(4, 3), torch.ones(4, 3, 1, 1)
    optimizers = [Soap([weight], (0.8, 0.9)) for weight in (matrix, kernel)]
    for _ in range(45):
        gradient = torch.randn(4, 3)
        for soap, weight in zip(optimizers, (matrix, kernel), strict=True):
            soap.step(soap.join([gradient.view_as(weight)]), 0.1)
    assert_close(kernel.squeeze(), matrix)


def test_a_restored_solver_repeats_its_steps_exactly():
    solver = small_solver({"cost.kind": "weak"})
    for _ in range(25):
        solver.step(0.2)
    snapshot, randomness = solver.snapshot(), solver.generator.get_state()
    ends = []
    for _ in range(2):
        solver.restore(snapshot)
        solver.generator.set_state(randomness)
        for _ in range(25):
            solver.step(0.4)
        ends.append(solver.snapshot()["averaged"])
    assert_close(*ends, atol=0, rtol=0)
