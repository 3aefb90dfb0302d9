"""Sorting the arguments that these functions hand on to a model."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from scbinn._base.messages import described, examples
from scbinn._encoder import Encoder
from scbinn._learners import FitOptions
from scbinn._predictor import ModelOptions

ENCODER_FIELDS = [field.name for field in fields(Encoder)]
_MODEL_ARGUMENTS = [field.name for field in fields(ModelOptions)]
_NOT_ARGUMENTS = ["keep_if_interrupted", "is_tested_later", "callbacks", "loggers"]
_TRAIN_ARGUMENTS = [field.name for field in fields(FitOptions) if field.name not in _NOT_ARGUMENTS] + ["rng"]
_OF_ONE_FIT = ["callbacks", "logger", "train_size", "enable_progress_bar", "early_stopping_patience"]


def split_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return those of `BINN` and those of `BINN.train`. Refuse any other, and say where it belongs."""
    misplaced = [name for name in ENCODER_FIELDS if name in arguments]
    if misplaced:
        raise TypeError(f"{misplaced[0]!r} describes the network. Pass sb.Encoder({misplaced[0]}=...) after the data.")
    known = _MODEL_ARGUMENTS + _TRAIN_ARGUMENTS + _OF_ONE_FIT
    unknown = [name for name in arguments if name not in known]
    if unknown:
        raise TypeError(
            f"{examples(unknown)} is no argument here, nor of BINN and BINN.train, which take {examples(known, 30)}."
        )
    of_model = {name: value for name, value in arguments.items() if name in _MODEL_ARGUMENTS}
    of_train = {name: value for name, value in arguments.items() if name not in _MODEL_ARGUMENTS}
    return of_model, of_train


def options_of_many_fits(arguments: Mapping[str, Any]) -> tuple[ModelOptions, FitOptions]:
    """Check arguments of `BINN` and `BINN.train` for one fit among many."""
    of_model, of_train = split_arguments(arguments)
    of_one_fit = [name for name in of_train if name in _OF_ONE_FIT]
    if of_one_fit:
        raise TypeError(
            f"{examples(of_one_fit)} is for sb.tl.train, and this call makes many fits. Those take validation_size, "
            "patience and progress_bar, and no callbacks or loggers."
        )
    fit_options = replace(FitOptions(**of_train), progress_bar=False, keep_if_interrupted=False)
    if fit_options.n_processes > 1:
        raise ValueError("Each of many fits uses one device. Run them side by side with n_jobs.")
    return ModelOptions(**of_model), fit_options


def check_model(model: object) -> None:
    """Refuse what is no model."""
    from scbinn.model import BINN  # Whoever has a model has loaded scvi-tools. Cross-validation needs none of it.

    if not isinstance(model, BINN):
        raise TypeError(f"model must be a BINN, from sb.tl.train or BINN.load, not {described(model)}.")
