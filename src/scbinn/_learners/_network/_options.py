"""The arguments of `BINN.train`, checked. Their defaults are set here."""

import math
import multiprocessing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import torch

from scbinn._base.arguments import check_choice, check_count, check_share, for_json
from scbinn._tasks import ClassWeight

from ._callbacks import check_callback, check_logger

_EARLY_STOPPING_SHARE = 0.2
_EARLY_STOPPING_EPOCHS = 300
_TARGET_STEPS = 600
_MIN_EPOCHS = 10
MAX_EPOCHS = 150


def held_out_share(train_size: float | None, validation_size: float | None) -> float | None:
    """Return the `validation_size`, which scvi-tools' users give as what is left of a `train_size`."""
    if train_size is None:
        return validation_size
    if not isinstance(train_size, Real) or not 0 < train_size <= 1:
        raise ValueError(f"train_size={train_size!r} must be a share: above 0 and at most 1.")
    rest = round(1 - float(train_size), 12)
    if validation_size is not None and not math.isclose(validation_size, rest):
        raise ValueError(
            f"train_size={train_size} and validation_size={validation_size} must add up to 1, as no test set is kept "
            "here. For a test score, use sb.tl.cross_validate."
        )
    return rest


@dataclass(frozen=True)
class FitOptions:
    """What `BINN.train` takes, and two options for callers within the package.

    Attributes
    ----------
    keep_if_interrupted
        Whether an interrupt leaves the best weights so far, or is passed on.
    is_tested_later
        Whether other cases will test the network, so that significant interactions are reason enough to keep it.
    """

    max_epochs: int | None = None
    validation_size: float | None = None
    early_stopping: bool | None = None
    patience: int = 50
    batch_size: int | None = None
    lr: float = 0.01
    weight_decay: float = 0.01
    logit_penalty: float = 0.01
    class_weight: ClassWeight = "auto"
    n_top_features: int | Mapping[str, int] | None = None
    accelerator: str = "auto"
    devices: int | str | Sequence[int] = 1
    num_nodes: int = 1
    strategy: str = "auto"
    progress_bar: bool = True
    keep_if_interrupted: bool = True
    is_tested_later: bool = False
    callbacks: Sequence = field(default=(), repr=False)
    loggers: Sequence = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_count("patience", self.patience)
        check_count("num_nodes", self.num_nodes)
        check_share("validation_size", self.validation_share)
        check_choice("early_stopping", self.early_stopping, [None, True, False])
        if self.max_epochs is not None:
            check_count("max_epochs", self.max_epochs)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, minimum=2)
        limits = self.n_top_features.values() if isinstance(self.n_top_features, Mapping) else [self.n_top_features]
        for limit in limits:
            if limit is not None:
                check_count("n_top_features", limit)
        if not self.logit_penalty >= 0:
            raise ValueError(f"logit_penalty={self.logit_penalty!r} must not be negative.")
        if not (self.lr > 0 and self.weight_decay >= 0):
            raise ValueError(f"lr={self.lr!r} must be positive, and weight_decay={self.weight_decay!r} not negative.")
        check_choice("accelerator", self.accelerator, ["auto", "cpu", "gpu", "cuda"])
        if self.on_gpu and not torch.cuda.is_available():
            raise ValueError(f"accelerator={self.accelerator!r} needs CUDA, and torch finds none. Pass 'cpu'.")
        check_choice("strategy", self.strategy, ["auto", "ddp", "ddp_spawn", "ddp_fork", "ddp_notebook"])
        check_count("devices", self.n_devices)
        for callback in self.callbacks:
            check_callback(callback, validates=self.validation_share > 0)
        for logger in self.loggers:
            check_logger(logger)
        if self.is_watched and self.n_processes > 1:
            raise ValueError(
                "Callbacks and loggers follow one process. Pass devices=1, or read model.history after training."
            )

    @property
    def is_watched(self) -> bool:
        """Whether there are callbacks or loggers."""
        return bool(self.callbacks or self.loggers)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """What loggers record of the options."""
        names = ["batch_size", "lr", "weight_decay", "logit_penalty", "patience"]
        settings = {name: getattr(self, name) for name in names}
        return for_json(settings | {"validation_size": self.validation_share, "early_stopping": self.stops_early})

    @property
    def validation_share(self) -> float:
        """The share of cases to validate on."""
        if self.validation_size is not None:
            return self.validation_size
        return _EARLY_STOPPING_SHARE if self.early_stopping else 0

    @property
    def stops_early(self) -> bool:
        """Whether the validation loss decides when to stop."""
        return self.validation_share > 0 and self.early_stopping is not False

    @property
    def leaves_schedule_open(self) -> bool:
        """Whether the user has no say in the batches or the length of training."""
        is_given = self.max_epochs is not None or self.batch_size is not None
        return not (is_given or self.validation_share or self.n_processes > 1)

    def n_epochs(self, steps_per_epoch: int) -> int:
        """Return the most epochs to train."""
        if self.max_epochs is not None:
            return self.max_epochs
        if self.stops_early:
            return _EARLY_STOPPING_EPOCHS
        return min(max(-(-_TARGET_STEPS // steps_per_epoch), _MIN_EPOCHS), MAX_EPOCHS)

    @property
    def on_gpu(self) -> bool:
        """Whether to use CUDA, which "auto" does not choose until it is shown to be faster."""
        return self.accelerator in ("gpu", "cuda")

    @property
    def n_devices(self) -> int:
        """The number of processes on one machine."""
        if self.devices in ("auto", -1):
            return torch.cuda.device_count() if self.on_gpu else 1
        if isinstance(self.devices, list | tuple):
            return len(self.devices)
        return self.devices  # type: ignore[return-value]

    @property
    def n_processes(self) -> int:
        """The number of processes in all."""
        return self.n_devices * self.num_nodes

    @property
    def device(self) -> torch.device:
        """Where a lone process trains. Unless a GPU is named, the workers of many fits take one each in turn."""
        if not self.on_gpu:
            return torch.device("cpu")
        if isinstance(self.devices, list | tuple):
            return torch.device("cuda", self.devices[0])
        _, _, number = multiprocessing.current_process().name.rpartition("-")
        return torch.device("cuda", int(number) % torch.cuda.device_count() if number.isdigit() else 0)

    @property
    def device_bytes(self) -> float:
        """The free memory of the GPU, if there is one."""
        return torch.cuda.mem_get_info(self.device)[0] if self.on_gpu else math.inf
