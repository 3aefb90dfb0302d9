"""Whether a term's effect differs between groups of cells, which are compared within the donors that they share."""

from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from scbinn._experiment import LinearModel

from ._families import simes

_BLOCK_ELEMENTS = 2**22


class Influence(NamedTuple):
    """Some terms' `effects`, and (replicates x terms) of `errors`, whose squares add up to each one's variance."""

    effects: np.ndarray
    replicates: np.ndarray
    errors: np.ndarray
    degrees: int

    @classmethod
    def of(cls, model: LinearModel, values: np.ndarray) -> Self:
        """Fit (samples x terms)."""
        effects, residuals = model.split(values)
        errors = residuals * model.unit / np.sqrt(max(model.degrees_of_freedom, 1))
        return cls(effects * model.unit, model.replicates, errors, model.degrees_of_freedom)


def differences_between(groups: list[dict[int, Influence]]) -> np.ndarray | float:
    """Return each term's p-value, adjusted for the terms, given each group's influences by setting."""
    settings = {setting for group in groups for setting in group}
    by_setting = [[own[each] for own in groups if each in own and own[each].degrees] for each in sorted(settings)]
    pvals = [repeated_measures(influences) for influences in by_setting if len(influences) > 1]
    return stats.false_discovery_control(simes(np.array(pvals))) if pvals else np.nan


def repeated_measures(groups: list[Influence]) -> np.ndarray:
    """Test each term by a repeated-measures ANOVA (Greenhouse and Geisser 1959). For two groups it is a paired t-test.

    Groups weigh by their usual precision.
    """
    replicates = np.unique(np.concatenate([group.replicates for group in groups]))
    weights = np.array([1 / (np.square(group.errors).sum(axis=0).mean() + 1e-30) for group in groups])
    weights /= weights.sum()
    degrees = weights @ [group.degrees for group in groups]
    n_terms = len(groups[0].effects)
    pvals = []
    for terms in np.array_split(np.arange(n_terms), 1 + n_terms * len(groups) * len(replicates) // _BLOCK_ELEMENTS):
        values = np.zeros((len(terms), 1 + len(replicates), len(groups)))
        for place, group in enumerate(groups):
            values[:, 0, place] = group.effects[terms]
            values[:, 1 + replicates.searchsorted(group.replicates), place] = group.errors[:, terms].T
        deviations = (values - (values @ weights)[..., None]) * np.sqrt(weights)
        variances = np.linalg.svd(deviations[:, 1:], compute_uv=False) ** 2 + 1e-30
        f = np.square(deviations[:, 0]).sum(axis=1) / variances.sum(axis=1)
        n_free = variances.sum(axis=1) ** 2 / np.square(variances).sum(axis=1)
        pvals.append(stats.f.sf(f, n_free, n_free * degrees))
    return np.concatenate(pvals)
