"""Batches and covariates at a learner's outputs. The preprocessor has taken them out of its inputs."""

from collections.abc import Callable

import numpy as np

from scbinn._learners import Fitted, Problem
from scbinn._predictor import GeneOutputs

from ._offsets import Offsets


def offsets_for(fitted: Fitted, problem: Problem, training_outputs: Callable[..., GeneOutputs]) -> Offsets | None:
    """Fit what they add to the model. `training_outputs` runs it, and takes `unaligned` as `gene_outputs` does."""
    if problem.regression is None:
        return None
    has_held_out = bool(fitted.views) and not np.isnan(fitted.views[0]).all()
    held_out = problem.splits.of_all_cases(fitted.views[0]) if has_held_out else None
    return Offsets.fit(problem.regression, training_outputs(unaligned=held_out is not None), held_out)


def with_covariates(views: list[np.ndarray], problem: Problem) -> list[np.ndarray]:
    """Add the covariates to each view's outputs. Batches' levels would only score their mix of labels."""
    regression = problem.regression
    if regression is None or not regression.preprocessor.terms:
        return views
    adjusted = []
    for view, outputs in zip(problem.splits.views, views, strict=False):
        of_all = np.full((len(view.training), outputs.shape[1]), np.nan)
        of_all[view.cases] = outputs
        seen = regression.knowing(view.training)
        with_outputs = seen.among(~np.isnan(of_all[:, 0]))
        # A view may have outputs for its hidden fold alone.
        slopes = (with_outputs if with_outputs.rows.any() else seen).fit(np.nan_to_num(of_all)).slopes
        adjusted.append(outputs + regression.design.covariates[view.cases] @ slopes)
    return adjusted
