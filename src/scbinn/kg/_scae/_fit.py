"""Running the plan, from its start or from a checkpoint."""

import io
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from tqdm.auto import tqdm

from scbinn._messages import logger
from scbinn._store import write_whole
from scbinn._training._loop import quiet_lightning, run_trainer
from scbinn.kg._recipe import Recipe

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
    plan, path = Plan(inputs, recipe, resolution, seed), runtime.checkpoint
    # A longer run may go on from a shorter one. Floats may differ in their last bits between machines.
    settings = {name: value for name, value in asdict(recipe).items() if name not in {"min_epochs", "max_epochs"}}
    settings["resolution"] = resolution
    mark = joblib.hash((inputs.edges, inputs.tokens, inputs.start, inputs.features.round(2) + 0, settings, seed))
    if path is not None and path.exists():
        _resume(plan, path, mark)

    def after_epoch(plan: Plan) -> None:
        bar.update()
        if path is not None and len(plan.history) % recipe.window == 0:
            state = {"weights": plan.state_dict(), "optimizer": plan.optimizer.state_dict(), "history": plan.history}
            torch.save(state | {"mark": mark}, buffer := io.BytesIO())
            write_whole(path, buffer.getvalue())

    plan.after_epoch, n_left = after_epoch, 0 if plan.is_stable else max(0, recipe.max_epochs - len(plan.history))
    shown = {"total": recipe.max_epochs, "initial": len(plan.history), "disable": not runtime.progress_bar}
    with tqdm(desc="Training", **shown) as bar, quiet_lightning():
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
        for each in trainer.loggers:
            each.log_hyperparams(settings)
        interrupted, bar.total = run_trainer(trainer, plan), len(plan.history)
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


def _resume(plan: Plan, path: Path, mark: object) -> None:
    try:
        state = torch.load(path, weights_only=True)
        found = state["mark"]
    except Exception as error:  # torch has many ways to say so.
        raise ValueError(f"{path} is not a checkpoint of kg.partition, or is damaged. Choose another path.") from error
    if found != mark:
        raise ValueError(f"{path} is from another graph, text, recipe or seed. Choose another path, or delete it.")
    plan.load_state_dict(state["weights"])
    plan.optimizer.load_state_dict(state["optimizer"])
    plan.history = state["history"]
    logger.info(f"Resuming after epoch {len(plan.history)}.")
