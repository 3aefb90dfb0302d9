"""Several estimators on the same folds."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from scbinn._base.class_priors import prior_titles
from scbinn._base.messages import logger
from scbinn._data import Dataset, encode_terms, fit_terms
from scbinn._estimators import Estimator
from scbinn._tasks import task_of

from ._folds import Folds
from ._hazard_ratios import COVARIATE
from ._runner import FitSpec, Result, RunOptions, run_fits


def cross_validate(
    dataset: Dataset,
    estimators: Mapping[str, Estimator],
    folds: Folds,
    options: RunOptions,
    *,
    positive: int = 1,
    transductive: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row of scores per fit, and of predictions per held-out case. Of two classes, `positive` is scored."""
    specs = {
        (name, repeat, fold): FitSpec(estimator, _predict_held_out, (folds.seed, repeat, fold), held_out, transductive)
        for repeat, fold, held_out in folds
        for name, estimator in estimators.items()
    }
    results = dict(zip(specs, run_fits(dataset, list(specs.values()), options), strict=True))

    task = task_of(dataset)
    targets = dataset.targets
    titles = [f"p({label})" for label in task.classes] or ["prediction"]
    facts = _facts(dataset)
    scores = []
    tables = []
    for name in estimators:
        for repeat, fold, held_out in folds:
            result = results[name, repeat, fold]
            cases = np.flatnonzero(held_out & targets.known)
            predictions = result["predictions"][targets.known[held_out]]
            fit = {"model": name, "repeat": repeat, "fold": fold}
            costs = {key: result[key].item() for key in ["n_parameters", "seconds"]}
            scores.append(
                fit | task.score(targets, ~held_out, cases, predictions, positive, priors=result.get("prior")) | costs
            )
            known = {"case": dataset.case_names[cases]} | {title: column[cases] for title, column in facts.items()}
            predicted = dict(zip(titles, predictions.T, strict=True))
            prior = dict(zip(prior_titles(task.classes), result.get("prior", []), strict=False))
            tables.append(pd.DataFrame(fit | known | targets.columns(cases) | prior | predicted))
    predictions = pd.concat(tables, ignore_index=True)
    return pd.DataFrame(scores), predictions[[*predictions.columns.drop(titles), *titles]]


def warn_of_collapse(scores: pd.DataFrame, networks: Collection[str]) -> None:
    """Tell if a network learned nothing in some fold, and which baselines did not either.

    One class for all is not enough to say so: a few donors can lie in the right order on one side of the threshold.
    """
    failed = scores["collapsed"]
    fault = "value"
    if "auroc" in scores:
        failed = failed & ~(scores["auroc"] > 0.5)
        fault = "class, and was ranked no better than by chance"
    counts = failed.groupby(scores["model"], sort=False).agg(["sum", "size"])
    counts = counts[counts["sum"] > 0]
    if counts.index.isin(networks).any():
        listing = "; ".join(f"{name} in {count} of {n_folds}" for name, count, n_folds in counts.itertuples())
        logger.warning(
            f"In some folds every held-out case got the same {fault}: {listing}. Where baselines fail too, the fold is "
            "small or has little signal. Where only a network does, try more epochs or other settings."
        )


def _facts(dataset: Dataset) -> dict[str, np.ndarray]:
    """Return each case's group and batch and, for hazard ratios, its covariates with their mean where missing."""
    targets = dataset.targets
    confounders = dataset.confounders
    facts = {"group": dataset.case_names.to_numpy(dtype=str)}
    if targets.groups is not None:
        facts["group"] = np.array(targets.group_names)[targets.groups]
    if dataset.setup.batch_key is not None:
        facts["batch"] = np.array(confounders.batch_names)[confounders.case_batches]
    if targets.times is not None:
        terms = fit_terms(confounders.covariates[targets.known])
        for term, column in zip(terms, encode_terms(confounders.covariates, terms).T, strict=True):
            facts[COVARIATE + term.name] = (term.mean + term.sd * column).round(12)
    return {title: column.astype(object) if column.dtype.kind == "U" else column for title, column in facts.items()}


def _predict_held_out(estimator: Estimator, dataset: Dataset, held_out: np.ndarray) -> Result:
    predictions = estimator.predict(dataset, held_out)
    result = {"predictions": predictions[held_out], "n_parameters": np.array(estimator.n_parameters)}
    return result if estimator.prior is None else result | {"prior": estimator.prior}
