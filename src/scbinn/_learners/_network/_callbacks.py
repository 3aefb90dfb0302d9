"""Lightning's callbacks and loggers, served by the plain loop.

They are known by their methods and the names of their classes, so those of `lightning` and `pytorch_lightning` both do.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from scbinn._base.messages import described, examples

_VALIDATION_START = ["on_validation_start", "on_validation_epoch_start"]
_VALIDATION_END = ["on_validation_epoch_end", "on_validation_end"]
_HOOKS = [
    "setup",
    "on_fit_start",
    "on_train_start",
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_train_batch_end",
    *_VALIDATION_START,
    *_VALIDATION_END,
    "on_train_epoch_end",
    "on_train_end",
    "on_fit_end",
    "on_exception",
    "teardown",
]
_INSTEAD = {
    "Checkpoint": "Its checkpoints are pickles. Call model.save after training, which has kept the best weights.",
    "ProgressBar": "Pass progress_bar=True for scbinn's own.",
    "SubSampleLabels": "Pass class_weight='balanced' to even out the classes.",
}


def check_callback(callback: Any, *, validates: bool) -> None:
    """Refuse a callback of which any hook would never run."""
    name = type(callback).__name__
    kinds = {kind.__name__ for kind in type(callback).__mro__}
    if "Callback" not in kinds:
        raise TypeError(f"callbacks must be instances of Lightning's Callback, not {described(callback)}.")
    for kind, advice in _INSTEAD.items():
        if kind in kinds:
            raise ValueError(f"The callback {name} cannot be used. {advice}")
    hooks = _own_hooks(callback)
    unknown = [hook for hook in hooks if hook not in _HOOKS]
    if unknown:
        raise ValueError(
            f"The callback {name} has {examples(unknown)}, which would never run: scbinn has its own training loop. "
            f"That calls {examples(_HOOKS, len(_HOOKS))}."
        )
    # Unless told otherwise, Lightning's EarlyStopping checks at the end of each epoch, and not after validation.
    checks_each_epoch = getattr(callback, "_check_on_train_epoch_end", False) is not False
    idle = [hook for hook in hooks if hook.startswith("on_validation")]
    if idle and not validates and not checks_each_epoch:
        raise ValueError(
            f"The callback {name} has {examples(idle)}, which would never run, as nothing is held out. "
            "Pass validation_size=0.2."
        )


def check_logger(logger: Any) -> None:
    """Refuse what is not a logger of Lightning's."""
    if isinstance(logger, type) or not hasattr(logger, "log_metrics"):
        raise TypeError(f"logger must be one of Lightning's, such as CSVLogger('logs'), not {described(logger)}.")


def _own_hooks(callback: Any) -> list[str]:
    """List the hooks that do more than the base class's."""
    methods = {name: getattr(callback, name) for name in dir(callback) if name.startswith("on_")}
    return [
        name
        for name, method in methods.items()
        if callable(method) and not getattr(method, "__module__", "").endswith("callbacks.callback")
    ]


class _Plan(nn.Module):
    """What a callback gets as `pl_module`. As in scvi-tools' training plans, the network is its `module`."""

    def __init__(self, network: nn.Module, metrics: dict[str, Tensor]) -> None:
        super().__init__()
        self.module = network
        self._metrics = metrics

    def log(self, name: str, value: float | Tensor, **_: Any) -> None:
        """Set a metric, which callbacks see at once and loggers at the end of the epoch."""
        self._metrics[name] = torch.tensor(float(value), dtype=torch.float64)


class Hooks:
    """Tells callbacks and loggers how one run of the loop goes. Callbacks get it as their `trainer`."""

    # What Lightning's trainer says of a fit in one process that validates after each epoch.
    state = SimpleNamespace(fn="fit")
    strategy = SimpleNamespace(reduce_boolean_decision=lambda decision, all=True: decision)
    fast_dev_run = False
    sanity_checking = False
    val_check_interval = 1.0
    check_val_every_n_epoch = 1
    is_global_zero = True
    global_rank = 0
    world_size = 1

    def __init__(self, network: nn.Module, callbacks: Sequence, loggers: Sequence, max_epochs: int) -> None:
        self.callbacks = list(callbacks)
        self.loggers = list(loggers)
        self.logger = loggers[0] if loggers else None
        self.max_epochs = max_epochs
        self.current_epoch = 0
        self.global_step = 0
        self.should_stop = False
        self.callback_metrics: dict[str, Tensor] = {}
        self.logged_metrics = self.callback_metrics
        self.lightning_module = _Plan(network, self.callback_metrics)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A callback asked for trainer.{name}, and scbinn has its own training loop in place of Lightning's. "
            f"That has {examples(vars(self), 20)}."
        )

    @contextmanager
    def fit(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Surround the whole run."""
        status = "failed"
        try:
            self._call("setup", "fit")
            self._call("on_fit_start")
            for logger in self.loggers:
                logger.log_hyperparams(dict(settings))
            self._call("on_train_start")
            yield
            self._call("on_train_end")
            self._call("on_fit_end")
            self._call("teardown", "fit")
            status = "success"
        except BaseException as error:
            self._call("on_exception", error)
            raise
        finally:
            for logger in self.loggers:
                logger.finalize(status)

    def start_epoch(self) -> None:
        """Announce an epoch."""
        self._call("on_train_epoch_start")

    def start_batch(self, batch: Any, index: int) -> None:
        """Announce a step."""
        self._call("on_train_batch_start", batch, index)

    def end_batch(self, batch: Any, index: int, loss: float) -> None:
        """Report a step."""
        self.global_step += 1
        if self.callbacks:
            self._call("on_train_batch_end", {"loss": torch.tensor(loss)}, batch, index)

    def start_validation(self) -> None:
        """Announce the validation at the end of an epoch."""
        for hook in _VALIDATION_START:
            self._call(hook)

    def end_epoch(self, scores: Mapping[str, float]) -> None:
        """Report an epoch's row of the history."""
        for name, score in scores.items():
            self.lightning_module.log(name, score)
        if "validation_loss" in scores:
            for hook in _VALIDATION_END:
                self._call(hook)
        self._call("on_train_epoch_end")
        for logger in self.loggers:
            metrics = {name: float(value) for name, value in self.callback_metrics.items()}
            logger.log_metrics(metrics | {"epoch": self.current_epoch}, step=self.global_step - 1)
        self.current_epoch += 1

    def _call(self, hook: str, *arguments: Any) -> None:
        network = self.lightning_module.module
        for callback in self.callbacks:
            was_training = network.training
            getattr(callback, hook)(self, self.lightning_module, *arguments)
            network.train(was_training)  # A callback that evaluates must not turn dropout off for good.
