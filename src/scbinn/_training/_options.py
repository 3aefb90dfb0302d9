from collections.abc import Sequence
from dataclasses import dataclass

import torch

from scbinn._messages import check_choice, check_count


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `BINN.train` that steer the loop, checked."""

    max_epochs: int
    patience: int | None
    batch_size: int | None
    lr: float
    weight_decay: float
    accelerator: str
    devices: int | str | Sequence[int]
    num_nodes: int
    strategy: str
    progress_bar: bool

    def __post_init__(self) -> None:
        check_count("max_epochs", self.max_epochs)
        check_count("num_nodes", self.num_nodes)
        for name, value, minimum in [("patience", self.patience, 1), ("batch_size", self.batch_size, 2)]:
            if value is not None:
                check_count(name, value, minimum)
        if not (self.lr > 0 and self.weight_decay >= 0):
            raise ValueError(f"lr={self.lr!r} must be positive, and weight_decay={self.weight_decay!r} not negative.")
        check_choice("accelerator", self.accelerator, ["auto", "cpu", "gpu", "cuda"])
        check_choice("strategy", self.strategy, ["auto", "ddp", "ddp_spawn", "ddp_fork", "ddp_notebook"])
        check_count("devices", self.n_devices)

    @property
    def on_gpu(self) -> bool:
        """Whether to use CUDA. Lightning's own "auto" would pick Apple's GPU, which has no sparse tensors."""
        return torch.cuda.is_available() if self.accelerator == "auto" else self.accelerator != "cpu"

    @property
    def n_devices(self) -> int:
        """The number of processes on one machine."""
        if self.devices in ("auto", -1):
            return torch.cuda.device_count() if self.on_gpu else 1
        return len(self.devices) if isinstance(self.devices, list | tuple) else self.devices  # type: ignore[return-value]

    @property
    def n_processes(self) -> int:
        """The number of processes in all."""
        return self.n_devices * self.num_nodes
