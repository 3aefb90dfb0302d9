"""Reliability curves: what was observed among the held-out cases that got like predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scbinn._anndata.labels import Label, class_index
from scbinn._base.arguments import check_count, chosen
from scbinn._base.class_priors import priors_of, without_priors
from scbinn._base.hazards import fit_cox
from scbinn._evaluation import CrossValidation, best_first, check_results

_OF_CLASSES = ["log_loss", "brier"]
_OF_NUMBERS = ["r2", "mae", "c_index", "calibration_slope"]
_MAX_BINS = 10
_CASES_PER_BIN = 10
_Z = 1.959964  # For a 95% interval.
_RIDGE = 0.01  # A prior SD of 10 on a group's log hazard, which keeps it finite where groups do not overlap in time.


def calibration(
    cv: CrossValidation,
    *,
    target: Label | None = None,
    models: str | Sequence[str] | None = None,
    n_bins: int | None = None,
    balanced: bool = True,
) -> pd.DataFrame:
    """Return each model's reliability curve: its out-of-fold predictions in bins, and what was observed in each.

    - For classes, the mean probability against the share of cases that have the class.
    - For values, the mean prediction against the mean value.
    - For risks, the mean risk against the bin's log hazard in a Cox model with a baseline hazard per fold. Both are
      relative to the average case. A bin without an event has no observed hazard.

    Folds and repeats are pooled, but a case counts once towards an interval however often it was repeated. Intervals
    take cases as independent, so they are too narrow for the cells of a few donors.

    Parameters
    ----------
    cv
        From `tl.cross_validate`.
    target
        The class to tell from the rest. Of two, by default the one that `cv.scores` reports. Of more, by default each
        case's likeliest class, so that the curve shows how often a call of some confidence is right.
    models
        Their names. By default all, best first by log loss, R² or the C-index.
    n_bins
        Bins hold equal shares of the cases, by weight. Equal predictions share a bin, so there may be fewer. By default
        one for every 10 cases or events, and from 2 to 10. Unequal weights count as fewer cases.
    balanced
        Whether each class weighs the same, as in `log_loss` and `brier`. Probabilities that follow the classes' shares
        are then converted to equal ones. Pass `False` to judge them as they are, against the classes' frequencies in
        these data. The scores stay as they are.

    Returns
    -------
    A row per `model` and bin: `predicted`, `observed`, its 95% interval `ci_low` to `ci_high`, and `n_cases` a repeat.
    A model's rows repeat the `target`, if there is one, and its mean scores over the folds: `log_loss` and `brier`,
    `r2` and `mae`, or `c_index` and `calibration_slope`. Results that were saved without a score lack its column.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> cv = sb.tl.cross_validate(adata, n_folds=2, n_repeats=1, baselines=False, max_epochs=30)
    >>> curve = sb.get.calibration(cv, target="case", n_bins=2)
    >>> len(curve), bool(curve["n_cases"].sum() == adata.n_obs)
    (2, True)
    """
    check_results(cv)
    if n_bins is not None:
        check_count("n_bins", n_bins)
    classes = cv.params["classes"]
    target = _target(cv, target)
    figures = [metric for metric in cv.metrics if metric in (_OF_CLASSES if classes else _OF_NUMBERS)]
    means = cv.scores.groupby("model", sort=False)[cv.metrics].mean()
    order = (figures or cv.metrics)[0]
    tables = []
    for name in chosen("models", models, best_first(means[order], order).index):
        predictions = cv.predictions[cv.predictions["model"] == name]
        if classes:
            curve = _class_curve(predictions, classes, target, n_bins, balanced)
        elif "time" in predictions:
            curve = _risk_curve(predictions, n_bins)
        else:
            curve = _value_curve(predictions, n_bins)
        curve.insert(0, "model", name)
        if target is not None:
            curve.insert(1, "target", target)
        tables.append(curve.assign(**means.loc[name, figures]))
    return pd.concat(tables, ignore_index=True)


def _target(cv: CrossValidation, target: Label | None) -> Label | None:
    classes = cv.params["classes"]
    if target is None:
        return cv.params["target"]
    if not classes:
        raise ValueError(f"target={target!r} picks a class, and this is {cv.params['task']}. Leave it out.")
    return classes[class_index(target, classes, "target")]


def _class_curve(
    predictions: pd.DataFrame, classes: list[Label], target: Label | None, n_bins: int | None, balanced: bool
) -> pd.DataFrame:
    n_repeats = predictions["repeat"].nunique()
    # As in the scores, a class that only one fold has is left out: that fold's training never saw it.
    is_learned = predictions.groupby(["repeat", "label"], observed=True)["fold"].transform("nunique") > 1
    predictions = predictions[is_learned]
    if predictions.empty or (target is not None and not predictions["label"].eq(target).any()):
        subject = "any class" if target is None else repr(target)
        raise ValueError(f"No fold both trains on {subject} and holds it out, so there is no curve.")
    codes = pd.Index(classes).get_indexer(predictions["label"])
    probabilities = predictions[[f"p({label})" for label in classes]].to_numpy(float)
    if balanced and (priors := priors_of(predictions, classes)) is not None:
        probabilities = without_priors(probabilities, priors)
    asked = probabilities.argmax(axis=1)
    if target is not None:
        asked[:] = classes.index(target)
    predicted = probabilities[np.arange(len(asked)), asked]
    weights = np.ones(len(codes))
    if balanced:
        weights /= np.bincount(codes)[codes]

    bins = _bins(predicted, weights, n_bins or _default_bins(_effective_size(weights) / n_repeats))
    shares = _bin_means(bins, codes == asked, weights)
    sizes = np.array([_effective_size(weights[bins == place]) for place in range(len(shares))]) / n_repeats
    low, high = _wilson_interval(shares, sizes)
    return _curve(_bin_means(bins, predicted, weights), shares, low, high, np.bincount(bins) / n_repeats)


def _value_curve(predictions: pd.DataFrame, n_bins: int | None) -> pd.DataFrame:
    from scipy import stats  # Slow to import.

    n_repeats = predictions["repeat"].nunique()
    predicted = predictions["prediction"].to_numpy(float)
    weights = np.ones(len(predicted))
    bins = _bins(predicted, weights, n_bins or _default_bins(len(predicted) / n_repeats))
    by_bin = predictions["label"].groupby(bins)
    observed = by_bin.mean().to_numpy()
    n_cases = np.bincount(bins) / n_repeats
    # Student's interval for a mean: t * s / sqrt(n), where s / sqrt(n) = (population SD) / sqrt(n - 1).
    degrees = np.where(n_cases >= 2, n_cases - 1, np.nan)
    margins = stats.t.ppf(0.975, degrees) * by_bin.std(ddof=0).to_numpy() / np.sqrt(degrees)
    return _curve(_bin_means(bins, predicted, weights), observed, observed - margins, observed + margins, n_cases)


def _risk_curve(predictions: pd.DataFrame, n_bins: int | None) -> pd.DataFrame:
    n_repeats = predictions["repeat"].nunique()
    events = predictions["label"].to_numpy(float)
    by_fold = predictions.groupby(["repeat", "fold"])
    # The partial likelihood leaves the level of a fit's risks open, so only differences within a fold mean anything.
    risks = (predictions["prediction"] - by_fold["prediction"].transform("mean")).to_numpy(float)
    weights = np.ones(len(risks))
    bins = _bins(risks, weights, n_bins or _default_bins(events.sum() / n_repeats))
    n_cases = np.bincount(bins) / n_repeats
    membership = np.eye(len(n_cases))[bins]
    times = predictions["time"].to_numpy(float)
    fit = fit_cox(times, events, membership, strata=by_fold.ngroup().to_numpy(), ridge=_RIDGE * n_repeats)

    # Hazards have no level either. The bins with events get the same mean as their predictions.
    has_events = np.bincount(bins, events) > 0
    shares = n_cases * has_events / (n_cases @ has_events)
    contrasts = np.eye(len(shares)) - shares
    predicted = _bin_means(bins, risks, weights)
    observed = np.where(has_events, contrasts @ fit.coefficients + shares @ predicted, np.nan)
    margins = _Z * np.sqrt(n_repeats * np.diag(contrasts @ fit.covariance @ contrasts.T))
    return _curve(predicted, observed, observed - margins, observed + margins, n_cases)


def _curve(
    predicted: np.ndarray, observed: np.ndarray, low: np.ndarray, high: np.ndarray, n_cases: np.ndarray
) -> pd.DataFrame:
    return pd.DataFrame(
        {"predicted": predicted, "observed": observed, "ci_low": low, "ci_high": high, "n_cases": n_cases}
    )


def _default_bins(n_cases: float) -> int:
    return int(np.clip(round(n_cases) // _CASES_PER_BIN, 2, _MAX_BINS))


def _bins(predicted: np.ndarray, weights: np.ndarray, n_bins: int) -> np.ndarray:
    """Give each case a bin, from 0 and without gaps, by its prediction's weighted mid-rank."""
    _, rank = np.unique(predicted, return_inverse=True)
    shares = np.bincount(rank, weights) / weights.sum()
    quantiles = shares.cumsum() - shares / 2
    _, bin_of_rank = np.unique(np.floor(quantiles * n_bins), return_inverse=True)
    return bin_of_rank[rank]


def _bin_means(bins: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(bins, weights * values) / np.bincount(bins, weights)


def _effective_size(weights: np.ndarray) -> float:
    """Return how many equal cases are worth as much as these: `sum(w)² / sum(w²)` (Kish 1965)."""
    return weights.sum() ** 2 / np.square(weights).sum()


def _wilson_interval(shares: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `(p + z²/2n ± z * sqrt(p(1 - p)/n + z²/4n²)) / (1 + z²/n)` (Wilson 1927), which has a width at 0 and 1."""
    pull = _Z**2 / sizes
    centres = (shares + pull / 2) / (1 + pull)
    margins = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    return centres - margins, centres + margins
