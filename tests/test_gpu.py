"""The GPU path against the eager CPU path.

Where there is only torch: PYTHONPATH=. pytest --noconftest tests/test_gpu.py
"""

import io
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))
from gpu import GAMES, MODES, build

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DEVICE = "cuda"


def flat(solver):
    return torch.cat([weight.detach().flatten().cpu() for weight in solver.weights])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("game", GAMES)
def test_each_update_agrees_while_gamma_and_the_rate_change(game, mode):
    plain = build(game, "cpu", torch.float32, 16, 32)
    fast = build(game, DEVICE, torch.float32, 16, 32, **MODES[mode])
    for _ in range(21):  # Past the first change of basis, and too few after it to meet the next.
        plain.step(0.5)
    for step in range(16):
        for ours, theirs in zip(fast.moves, plain.moves, strict=True):
            fast.restore(plain.snapshot())
            before, batch, rate = flat(plain), plain.draw(step / 16), 1e-3 * (1 + step % 3)
            plain.update(theirs, batch, rate)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                fast.update(ours, type(batch)(*(field.to(DEVICE) for field in batch)), rate)
            assert (flat(fast) - flat(plain)).norm() < 0.1 * (flat(plain) - before).norm()


@pytest.mark.parametrize("game", GAMES)
def test_bfloat16_gradients_point_the_same_way(game):
    plain, low = (
        build(game, "cpu", torch.float32, 16, 256),
        build(game, DEVICE, torch.bfloat16, 16, 256),
    )
    for _ in range(10):
        plain.step(0.5)
    low.restore(plain.snapshot())
    batch = plain.draw(0.7)
    ours = low.gradient(low.moves[0], type(batch)(*(field.to(DEVICE) for field in batch)))
    assert torch.cosine_similarity(ours.cpu(), plain.gradient(plain.moves[0], batch), 0) > 0.99


@pytest.mark.parametrize("mode", ["eager", "graphs"])
@pytest.mark.parametrize("game", GAMES)
def test_no_step_waits_for_the_host_between_changes_of_basis(game, mode):
    solver = build(game, DEVICE, torch.bfloat16, 128, 32, **MODES[mode])
    for _ in range(21):
        solver.step(0.1)
    before = flat(solver)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(15):
            solver.step(step / 15)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(flat(solver), before)


@pytest.mark.parametrize("game", GAMES)
def test_a_gpu_state_carries_on_on_a_cpu(game):
    there, here = (
        build(game, DEVICE, torch.bfloat16, 16, 32),
        build(game, "cpu", torch.float32, 16, 32),
    )
    for _ in range(5):
        there.step(0.5)
    torch.save(there.snapshot(), saved := io.BytesIO())
    here.restore(torch.load(io.BytesIO(saved.getvalue()), "cpu", weights_only=True))
    assert_close(flat(here), flat(there), atol=0, rtol=0)
    here.step(0.5)
    assert flat(here).isfinite().all()
