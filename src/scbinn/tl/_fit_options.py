import inspect
from dataclasses import replace
from typing import Any

from scbinn._messages import examples
from scbinn._training import FitOptions
from scbinn.model import BINN


def fit_options(**train_args: Any) -> FitOptions:
    """Check arguments of `BINN.train` for one fit among many, and fill in its defaults."""
    defaults: dict[str, Any] = {name: each.default for name, each in inspect.signature(BINN.train).parameters.items()}
    del defaults["self"], defaults["rng"]
    if unknown := set(train_args) - set(defaults):
        raise TypeError(
            f"{examples(unknown)} is no argument here, nor of BINN.train, which takes {examples(defaults, 20)}."
        )
    options = replace(FitOptions(**defaults | train_args), progress_bar=False, keep_if_interrupted=False)
    if options.n_processes > 1:
        raise ValueError("Each of many fits uses one device. Run them side by side with n_jobs.")
    return options
