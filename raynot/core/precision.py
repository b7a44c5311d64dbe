"""Where bfloat16 pays: on hardware that multiplies it natively."""

import torch


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    low = precision == "bfloat16" or (precision == "auto" and native)
    return torch.bfloat16 if low else torch.float32
