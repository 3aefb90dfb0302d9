from collections.abc import Iterator
from contextlib import contextmanager

import torch

from scbinn.nn._kernels import one_job


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch on the CPU and on one device, and put the user's random state back afterwards."""
    gpus = [device.index or 0] if device is not None and device.type == "cuda" else []
    with one_job, torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield
