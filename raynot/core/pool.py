"""The training rows of one side, from which batches are taken."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raynot.core.sampling import Cells

MOST_OF_DEVICE_MEMORY = 0.1
ROWS_TO_FIT_CELLS = 4096
VALUES_PER_PASS = 2**20


def as_points(rows: Tensor) -> Tensor:
    """Images are stored as bytes, and learned in [−1, 1]."""
    return rows / 127.5 - 1 if rows.dtype == torch.uint8 else rows


@dataclass(frozen=True)
class Pool:
    rows: Tensor
    chosen: Tensor | None = None  # the numbers of the rows that may be taken, if not all

    def __len__(self) -> int:
        return len(self.rows if self.chosen is None else self.chosen)

    def on(self, device: torch.device) -> "Pool":
        """Held on the device if it fits with ease, so that no step waits for the host."""
        if device.type != "cuda":
            return self
        if self.rows.nbytes > MOST_OF_DEVICE_MEMORY * torch.cuda.mem_get_info(device)[1]:
            return self
        return Pool(self.rows.to(device), None if self.chosen is None else self.chosen.to(device))

    def take(self, numbers: Tensor) -> Tensor:
        """Those rows, on the device of `numbers`."""
        here = numbers.to(self.rows.device)
        here = here if self.chosen is None else self.chosen.index_select(0, here)
        return as_points(self.rows.index_select(0, here).to(numbers.device))

    def first(self, count: int, device: torch.device) -> Tensor:
        return self.take(torch.arange(min(count, len(self)), device=device))

    def along_a_curve(self) -> "Pool":
        """The same rows, in an order in which neighbours are mostly close in space."""
        device, step = self.rows.device, max(1, VALUES_PER_PASS // self.rows[0].numel())
        cells = Cells(self.first(min(max(step, 64), ROWS_TO_FIT_CELLS), device).flatten(1))
        numbers = torch.arange(len(self), dtype=torch.int32, device=device)
        codes = torch.cat([cells.of(self.take(part).flatten(1)) for part in numbers.split(step)])
        # NumPy sorts short integers in linear time, and in less memory than torch.
        order = torch.from_numpy(codes.cpu().numpy().argsort(kind="stable")).int().to(device)
        return Pool(self.rows, order if self.chosen is None else self.chosen[order])

    def bounds(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest value of each coordinate."""
        if self.rows.dtype == torch.uint8:
            return -torch.ones(self.rows.shape[1:]), torch.ones(self.rows.shape[1:])
        return self.rows.amin(0), self.rows.amax(0)
