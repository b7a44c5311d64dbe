"""Pictures of a transport between images."""

import io

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

from raynot.core.transport import Transport

COLUMNS, DRAWS, MEAN_DRAWS = 16, 4, 32
MARGIN, SMALLEST_TILE = 56, 56


def sheet(rows: list[tuple[str, Tensor]]) -> bytes:
    """A PNG with a labelled strip for each set of images [n, C, H, W] in [−1, 1]."""
    framed = (functional.pad(images[:COLUMNS].float().cpu(), (1,) * 4) for _, images in rows)
    strips = [torch.cat(list(images), 2) for images in framed]
    grid = torch.cat([strip[:, :, : min(s.shape[2] for s in strips)] for strip in strips], 1)
    pixels = ((grid.clamp(-1, 1) + 1) * 127.5).round().byte().expand(3, -1, -1).movedim(0, 2)
    zoom = -(-SMALLEST_TILE // strips[0].shape[1])
    size = (zoom * pixels.shape[1], zoom * pixels.shape[0])
    page = Image.new("RGB", (MARGIN + size[0], size[1]), "white")
    page.paste(Image.fromarray(pixels.numpy()).resize(size, Image.Resampling.NEAREST), (MARGIN, 0))
    for index, (label, _) in enumerate(rows):
        ImageDraw.Draw(page).text((4, (index + 0.5) * size[1] / len(rows) - 6), label, "black")
    page.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def with_draws(x: Tensor, draws: Tensor) -> list[tuple[str, Tensor]]:
    return [("input", x), *(("draw", draw) for draw in draws.unbind(1))]


def draw_draws(transport: Transport, x: Tensor) -> bytes:
    """Several draws for each input, and their mean."""
    x = x[:COLUMNS]
    if transport.is_deterministic:
        return sheet(with_draws(x, transport.sample(x)))
    mean = ("mean", transport.mean(x, MEAN_DRAWS))
    return sheet([*with_draws(x, transport.sample(x, DRAWS)), mean])


def draw_beside_targets(transport: Transport, x: Tensor, y: Tensor) -> bytes:
    """Held-out inputs, where they go, and real targets, which are not paired with them."""
    count = min(2 * COLUMNS, len(x), len(y))
    sets = {"input": x[:count], "moved": transport.sample(x[:count])[:, 0], "target": y[:count]}
    starts = range(0, max(1, count - COLUMNS + 1), COLUMNS)
    return sheet([(label, images[at:]) for at in starts for label, images in sets.items()])
