"""From a study to the table of `tl.rank_genes`: limma's moderated t with a trend (Smyth 2004; Law et al. 2014)."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from scbinn._base.messages import ALPHA, logger
from scbinn._data import feature_table
from scbinn._experiment import Expression, LinearModel

from ._families import across_families, simes
from ._groups import Group
from ._study import Study

COLUMNS = """
    name group effect ci_low ci_high at pval padj share_target share_reference n_target n_reference n_cells_target
    n_cells_reference left_out target reference comparison
""".split()  # noqa: SIM905
_GENES_PER_DEGREE = 100  # of the trend's polynomial
_MAX_DEGREE = 4
_MAX_PRIOR_DEGREES = 10  # Sparse counts suggest more, which makes findings of the few genes that vary by donor.


def rank_features(study: Study) -> pd.DataFrame:
    """Test the features in each comparison, in all cells together or group by group."""
    features = feature_table(study.dataset.features).set_index("id")["name"]
    tables = []
    for place, group in study.groups("genes"):
        names = features[group.tested]
        tables.append(study.labelled(_rows(group.by_gene()).set_axis(names.index).assign(name=names), place))
    factor, least = across_families(np.array([table["padj"].min() for table in tables]))
    for table, own in zip(tables, least, strict=True):
        table["padj"] = np.clip(factor * table["padj"], own, 1)
    table = pd.concat(tables)
    logger.info(f"{np.sum(table['padj'] < ALPHA):,} of {len(table):,} tests have padj < {ALPHA}.")
    return study.with_columns(table.iloc[np.lexsort((-table["effect"].abs(), table["pval"]))], COLUMNS)


def _rows(group: Group) -> pd.DataFrame:
    fits = {model: _moderated(group, model) for model in dict.fromkeys([*group.tests, *group.effects.values()])}
    pvals = simes(np.array([fits[model]["pval"] for model in group.tests]))
    table = group.effect_table([fits[model].assign(**_shares(group, model)) for model in group.effects.values()])
    return table.assign(pval=pvals, padj=stats.false_discovery_control(pvals))


def _moderated(group: Group, model: LinearModel) -> pd.DataFrame:
    """Return each feature's `effect`, `error`, `degrees` of freedom and `pval`."""
    fits = [_of_modality(expression, model) for expression in group.expressions if expression.is_tested.any()]
    return pd.concat(fits, ignore_index=True)


def _of_modality(expression: Expression, model: LinearModel) -> pd.DataFrame:
    """Test with one variance for all samples and with one for each side's replicates, and take the more cautious.

    The first is too small where the few vary more than the many, and the second where one side is all zeros.
    """
    logs = expression.tested_logs
    abundances = expression.untrended[model.sides != 0].mean(axis=0)[expression.is_tested]
    most = min(_MAX_PRIOR_DEGREES, 2 * model.degrees_of_freedom)
    fits = []
    pooled = model.pooled or model
    effects, robust_errors, robust_degrees = model.robust_fit(logs)
    for errors, own_degrees in [(pooled.fit(logs)[1], pooled.degrees_of_freedom), (robust_errors, robust_degrees)]:
        variances, degrees = _squeezed(errors**2, own_degrees, abundances, most)
        pvals = np.nan_to_num(2 * stats.t.sf(np.abs(effects) / np.sqrt(variances + 1e-30), degrees), nan=1)
        fits.append(pd.DataFrame({"effect": effects, "error": np.sqrt(variances), "degrees": degrees, "pval": pvals}))
    with_one, by_side = fits
    return with_one.where(with_one["pval"] >= by_side["pval"], by_side)


def _squeezed(variances: np.ndarray, degrees: float, abundances: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """Draw variances towards those of genes of like abundance, by at `most` so many degrees. Also returns all."""
    if not degrees or len(variances) < 3 or not np.median(variances) > 0:
        return variances, degrees
    logs = np.log(variances.clip(min=1e-5 * np.median(variances))) - special.digamma(degrees / 2) + np.log(degrees / 2)
    degree = min(len(np.unique(abundances)) // _GENES_PER_DEGREE, _MAX_DEGREE)
    basis = np.polynomial.legendre.legvander(2 * stats.rankdata(abundances) / len(logs) - 1, degree)
    trend = basis @ np.linalg.lstsq(basis, logs, rcond=None)[0]
    spread = np.square(logs - trend).sum() / (len(logs) - degree - 1) - special.polygamma(1, degrees / 2)
    prior_degrees = float(min(most, len(logs)))
    if spread > special.polygamma(1, prior_degrees / 2):
        prior_degrees = optimize.brentq(lambda each: special.polygamma(1, each / 2) - spread, 1e-3, prior_degrees)
    prior = np.exp(trend + special.digamma(prior_degrees / 2) - np.log(prior_degrees / 2))
    return (degrees * variances + prior_degrees * prior) / (degrees + prior_degrees), degrees + prior_degrees


def _shares(group: Group, model: LinearModel) -> dict[str, np.ndarray]:
    """Return the share of either side's cells in which each feature is above 0."""
    shares = {}
    for name, side in {"target": model.sides > 0, "reference": model.sides < 0}.items():
        detected = np.concatenate([sums.detected[side].sum(axis=0) for sums in group.sums])
        measured = np.concatenate([sums.measured[side].sum(axis=0) for sums in group.sums])
        shares[f"share_{name}"] = (detected / np.where(measured > 0, measured, np.nan))[group.tested]
    return shares
