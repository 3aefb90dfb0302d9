"""What batches and covariates add to the outputs that a model computes from the genes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from scbinn._data import Dataset, Preprocessor
from scbinn._learners import ConfounderRegression
from scbinn._predictor import GeneOutputs

from ._levels import BatchLevels, BatchOutputs


@dataclass(frozen=True, eq=False)
class Offsets:
    """Outputs become what `shared` leaves of the genes' own, `+ level + covariates @ slopes + intercepts`.

    A batch's own intercept is fitted, so that nothing else learns it, and is never added.

    Attributes
    ----------
    shared
        (1 + terms x outputs): the genes' mean outputs, and what they still have of the covariates, as through
        composition.
    levels
        `None` without batches, and without out-of-fold outputs to learn them from.
    effects
        The table of `BINN.covariate_effects`.
    """

    intercepts: np.ndarray
    slopes: np.ndarray
    shared: np.ndarray
    levels: BatchLevels | None
    effects: pd.DataFrame | None

    @classmethod
    def fit(cls, regression: ConfounderRegression, genes: GeneOutputs, held_out: np.ndarray | None) -> Self:
        """Learn from the training cases' outputs and, where they have any, those from out of fold."""
        design = regression.design
        aligned = np.nan_to_num(genes.aligned)
        if held_out is None:
            fit = regression.fit()
            intercepts = regression.intercepts(aligned + design.covariates @ fit.slopes)
            nothing_shared = np.zeros((1 + len(fit.slopes), len(intercepts)))
            return cls(intercepts, fit.slopes, nothing_shared, None, regression.effects())

        gene_slopes = regression.projection.coefficients(aligned).slopes
        as_measured = aligned if genes.unaligned is None else genes.unaligned
        shared = np.vstack([(as_measured - design.covariates @ gene_slopes)[regression.rows].mean(axis=0), gene_slopes])
        scored = regression.among(~np.isnan(held_out[:, 0]))
        centred = scored.projection.residuals(np.nan_to_num(held_out))
        fit = scored.fit(centred)
        outputs = centred + design.covariates @ fit.slopes
        effects = regression.effects()
        if genes.unaligned is None:
            return cls(scored.intercepts(outputs), fit.slopes, shared, None, effects)

        batches = _by_batch(regression.dataset, regression.preprocessor, genes, shared, regression.rows)
        levels = BatchLevels.fit(scored, centred, batches)
        responses = regression.task.residuals(regression.dataset.targets, regression.training)
        corrections = {}
        for code, batch in batches.items():
            members = design.batch_of == code
            level = levels.given_labels(batch, responses[members & regression.rows])
            corrections[regression.dataset.confounders.batch_names[code]] = level - batch.centre
            outputs[members] += level
        return cls(scored.intercepts(outputs), fit.slopes, shared, levels.with_batches(corrections), effects)

    def needs_unaligned(self, dataset: Dataset) -> bool:
        """Tell whether some data has batches whose level has to be inferred."""
        return self.levels is not None and not set(dataset.confounders.batch_names) <= set(self.levels.names)

    def apply(
        self, dataset: Dataset, preprocessor: Preprocessor, genes: GeneOutputs, retained: np.ndarray | float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the whole outputs, and the variance that each case has from its batch's unknown level.

        `retained` is the share of the genes' signal that each case has.
        """
        design = preprocessor.design(dataset)
        outputs = genes.aligned - self.shared[0] + design.covariates @ (self.slopes - self.shared[1:]) + self.intercepts
        if self.levels is None:
            return outputs, np.zeros(len(outputs))
        shares = np.reshape(retained, (-1, 1))
        mean = self.shared[0]
        unaligned = None if genes.unaligned is None else mean + (genes.unaligned - mean) / shares
        whole = GeneOutputs(mean + (genes.aligned - mean) / shares, unaligned)
        corrections, variances = self._corrections(dataset, preprocessor, whole)
        return outputs + shares * corrections[design.batch_of], retained**2 * variances[design.batch_of]

    def including(self, dataset: Dataset, preprocessor: Preprocessor, genes: GeneOutputs) -> Self:
        """Keep the levels of some data's new batches, as if training had seen them."""
        if self.levels is None:
            return self
        by_name = zip(dataset.confounders.batch_names, self._corrections(dataset, preprocessor, genes)[0], strict=True)
        new = {name: correction for name, correction in by_name if name not in self.levels.names}
        return replace(self, levels=self.levels.with_batches(new))

    def scaled(self, factor: float) -> Self:
        """Return those of outputs that are so many times as large. The table of effects no longer holds then."""
        levels = self.levels and self.levels.scaled(factor)
        return type(self)(factor * self.intercepts, factor * self.slopes, factor * self.shared, levels, None)

    def _corrections(
        self, dataset: Dataset, preprocessor: Preprocessor, genes: GeneOutputs
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what is added to each of some data's batches, and its variance."""
        assert self.levels is not None
        places = pd.Index(self.levels.names).get_indexer(dataset.confounders.batch_names)
        corrections = self.levels.corrections[places]
        variances = np.zeros(len(places))
        is_new = (places < 0)[dataset.confounders.case_batches]
        if is_new.any():
            for code, batch in _by_batch(dataset, preprocessor, genes, self.shared, is_new).items():
                level, variances[code] = self.levels.inferred(batch)
                corrections[code] = level - batch.centre
        return corrections, variances


def _by_batch(
    dataset: Dataset, preprocessor: Preprocessor, genes: GeneOutputs, shared: np.ndarray, rows: np.ndarray
) -> dict[int, BatchOutputs]:
    """Split some rows' outputs by the batch's code, less what is `shared`."""
    alignment = preprocessor.zscores(dataset).alignment
    assert alignment is not None
    assert genes.unaligned is not None
    design = preprocessor.design(dataset)
    of_covariates = shared[0] + design.covariates @ shared[1:]
    is_predicted = rows & ~np.isnan(genes.aligned[:, 0])
    batches = {}
    for code in np.unique(design.batch_of[is_predicted]):
        members = is_predicted & (design.batch_of == code)
        aligned = genes.aligned[members] - of_covariates[members]
        unaligned = genes.unaligned[members] - of_covariates[members]
        centre = aligned.mean(axis=0)
        batches[code] = BatchOutputs(aligned - centre, centre, unaligned.mean(axis=0), alignment.sizes[code])
    return batches
