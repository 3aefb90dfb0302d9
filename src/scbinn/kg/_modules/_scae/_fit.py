"""Running the plan, from its start or from a checkpoint."""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tqdm.auto import tqdm

from scbinn._base.messages import logger
from scbinn._learners._network._processes import quiet_lightning
from scbinn.kg._modules._recipe import Recipe

from ._checkpoint import Checkpoint
from ._inputs import Inputs
from ._plan import Plan


@dataclass(frozen=True)
class Runtime:
    """What steers a fit without changing its result."""

    checkpoint: Path | None = None
    logger: Any = None
    progress_bar: bool = False
    keep_if_interrupted: bool = False


class Fitted(NamedTuple):
    """Each node's module and embedding, the decoder's `v`, `M` and `b`, a row per epoch, and how it ended."""

    modules: np.ndarray
    embedding: np.ndarray
    decoder: tuple[np.ndarray, ...]
    history: pd.DataFrame
    is_stable: bool


def fit(inputs: Inputs, recipe: Recipe, resolution: float, seed: int, runtime: Runtime) -> Fitted:
    """Train the autoencoder on the CPU."""
    plan = Plan(inputs, recipe, resolution, seed)
    checkpoint = None if runtime.checkpoint is None else Checkpoint(runtime.checkpoint, plan)

    def after_epoch() -> None:
        bar.update()
        if checkpoint is not None and len(plan.history) % recipe.window == 0:
            checkpoint.save()

    plan.after_epoch = after_epoch
    n_done = len(plan.history)
    n_left = 0 if plan.is_stable else max(0, recipe.max_epochs - n_done)
    bar = tqdm(desc="Training", total=recipe.max_epochs, initial=n_done, disable=not runtime.progress_bar)
    with bar, quiet_lightning():
        trainer = Trainer(
            accelerator="cpu",
            plugins=[LightningEnvironment()],
            max_epochs=n_left,
            logger=runtime.logger or False,
            gradient_clip_val=5,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        for tracker in trainer.loggers:
            tracker.log_hyperparams(plan.settings)
        interrupted = run_trainer(trainer, plan)
        bar.total = len(plan.history)  # Training that stopped early is complete too.
    if interrupted and not (runtime.keep_if_interrupted and plan.history):
        raise KeyboardInterrupt
    if not plan.is_stable:
        cause = "Training was interrupted" if interrupted else "The modules were not yet stable"
        logger.warning(f"{cause} after {len(plan.history)} epochs. Keeping them as they are.")

    code = plan.encode()
    with torch.no_grad():
        decoder = tuple(part.detach().contiguous().numpy() for part in plan.decoder.eval()(code, plan.messages))
    history = pd.DataFrame(plan.history, pd.Index(np.arange(len(plan.history)) + 1, name="epoch"))
    modules = code.assignment.argmax(dim=1).numpy()
    if plan.encoder.anchored:  # A community without a prototype stays as it is.
        modules = np.where(inputs.start < 0, inputs.n_prototypes - 1 - inputs.start, modules)
    return Fitted(modules, code.embedding.numpy(), decoder, history, plan.is_stable)


def run_trainer(trainer: Trainer, plan: Plan) -> bool:
    """Fit, and tell whether the user interrupted. Lightning answers Ctrl-C by ignoring further ones and exiting."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(plan)
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None  # Lightning's own would pass for success.
    except SystemExit as exit_request:
        if not isinstance(exit_request.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        return True
    return False
