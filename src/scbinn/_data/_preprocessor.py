"""All that is learned of the values before any label is looked at."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from scbinn._base.messages import logger, of

from ._alignment import BatchShifts
from ._covariates import CovariateTerm, encode_terms, fit_terms
from ._dataset import Dataset
from ._depth import depth_correction, median_depth
from ._design import ConfounderDesign, Projection
from ._factors import FactorModel
from ._low_rank import LowRank
from ._scaler import Scaler, damped_sd
from ._zscores import ZScores

# Of the cells that a factor model is fitted to.
_MAX_VALUES = 3_000_000
_MIN_CELLS = 300
_MAX_CELLS = 4000


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Turns a dataset's values into z-scores without the effects of depth, covariates and batches, in that order.

    Attributes
    ----------
    depths
        The median training depth of each modality that is corrected for it.
    terms, slopes
        The covariates, and (terms x features) of their effects on the z-scores.
    factor_models
        By modality. Without one, a feature that some data lacks stays at its mean.
    by_section
        Whether only the depth of a tissue's whole sections is corrected.
    """

    scalers: dict[str, Scaler]
    depths: dict[str, float] = field(default_factory=dict)
    terms: list[CovariateTerm] = field(default_factory=list)
    slopes: np.ndarray | None = None
    batches: BatchShifts | None = None
    factor_models: dict[str, FactorModel] = field(default_factory=dict)
    by_section: bool = False

    @classmethod
    def fit(cls, dataset: Dataset, cells: np.ndarray, *, corrects_depth: bool = True, by_section: bool = False) -> Self:
        """Learn from the marked cells, unless another model of the same fold has."""
        key = cells.tobytes(), corrects_depth, by_section
        return dataset.shared("preprocessor", key, lambda: cls._fit(dataset, cells, corrects_depth, by_section))

    @classmethod
    def _fit(cls, dataset: Dataset, cells: np.ndarray, corrects_depth: bool, by_section: bool) -> Self:
        def fit_scalers() -> dict[str, Scaler]:
            return {modality: _fit_scaler(dataset, modality, cells) for modality in dataset.matrices}

        scalers = dataset.shared("scalers", cells.tobytes(), fit_scalers)
        depths = {}
        for modality, matrix in dataset.matrices.items():
            depth = median_depth(matrix, scalers[modality], cells) if corrects_depth else None
            if depth is not None:
                depths[modality] = depth
        fitted = cls(
            scalers, depths, fit_terms(dataset.confounders.covariates[dataset.cases_with(cells)]), by_section=by_section
        )
        if fitted.terms:
            fitted = replace(fitted, slopes=fitted._fit_slopes(dataset, cells))
        if dataset.setup.batch_key is not None:
            fitted = replace(fitted, batches=BatchShifts.fit(dataset, fitted._corrected(dataset), cells))
        return fitted

    @property
    def is_adjusted(self) -> bool:
        """Whether there are batches or covariates."""
        return self.batches is not None or bool(self.terms)

    def design(self, dataset: Dataset) -> ConfounderDesign:
        """Return the batches and covariates of some data's cases."""
        confounders = dataset.confounders
        covariates = encode_terms(confounders.covariates, self.terms)
        return ConfounderDesign(confounders.case_batches, len(confounders.batch_names), covariates)

    def sections(self, dataset: Dataset) -> np.ndarray | None:
        """Return each cell's section, if depth is corrected by those."""
        return dataset.section_of if self.by_section else None

    def zscores(self, dataset: Dataset) -> ZScores:
        """Return some data's values. Batches that training did not see are aligned from their own cells."""
        return dataset.shared("zscores", self, lambda: self._zscores(dataset))

    def _zscores(self, dataset: Dataset) -> ZScores:
        zscores = self._corrected(dataset)
        if self.batches is not None:
            zscores = replace(zscores, alignment=self.batches.alignment(dataset, zscores))
        return self._with_imputed(zscores)

    def including(self, dataset: Dataset) -> Self:
        """Keep the shifts of some data's new batches, as if training had seen them."""
        if self.batches is None:
            return self
        return replace(self, batches=self.batches.including(dataset, self._corrected(dataset)))

    def with_factor_models(self, dataset: Dataset, cells: np.ndarray) -> Self:
        """Learn how the features vary together, from an even sample of the marked training cells."""
        zscores = self.zscores(dataset)
        emphasis = damped_sd(self.scalers)
        n_most = np.clip(_MAX_VALUES * dataset.n_cells // max(dataset.n_stored, 1), _MIN_CELLS, _MAX_CELLS)
        models = {}
        for modality, measured, span in zip(dataset.matrices, zscores.measured.T, zscores.spans > 0, strict=True):
            candidates = dataset.order[(cells & measured)[dataset.order]]
            if len(candidates):
                drawn = np.random.default_rng(0).permutation(candidates)[:n_most]
                sample = zscores.load(np.bincount(drawn, minlength=dataset.n_cells) > 0)
                models[modality] = FactorModel.fit(sample.select(span), emphasis[span])
        return replace(self, factor_models=models)

    def imputing(self, zscores: ZScores) -> dict[str, FactorModel]:
        """Return the models of the modalities of which some data has some features, and lacks others."""
        is_partial = {name: 0 < matrix.absent.mean() < 1 for name, matrix in zscores.matrices.items()}
        return {modality: model for modality, model in self.factor_models.items() if is_partial[modality]}

    def completed(self, differences: np.ndarray, zscores: ZScores) -> np.ndarray:
        """Replace what some data lacks of (... x features) of differences by what imputation would make of it."""
        differences = differences.copy()
        for modality, model in self.imputing(zscores).items():
            columns = zscores.columns[modality]
            differences[..., columns] = model.completed(differences[..., columns], zscores.absent[columns])
        return differences

    def _corrected(self, dataset: Dataset) -> ZScores:
        zscores = ZScores(dataset.matrices, self.scalers, dataset.n_cells)
        section_of = self.sections(dataset)
        corrections = []
        for modality, depth in self.depths.items():
            term = depth_correction(
                dataset.matrices[modality], self.scalers[modality], depth, dataset.n_cells, section_of
            )
            corrections.append(zscores.widened(modality, term))
        if self.slopes is not None:
            corrections.append(LowRank.of(self.design(dataset).covariates[dataset.case_of], -self.slopes))
        return replace(zscores, corrections=tuple(corrections))

    def _fit_slopes(self, dataset: Dataset, cells: np.ndarray) -> np.ndarray:
        """Regress each modality on the covariates, over the cells that have it."""
        zscores = self._corrected(dataset)
        by_case = self.design(dataset)
        by_cell = replace(
            by_case, batch_of=dataset.confounders.cell_batches, covariates=by_case.covariates[dataset.case_of]
        )
        slopes = np.zeros((len(self.terms), len(zscores.offset)), dtype=np.float32)
        for columns, measured in zip(zscores.columns.values(), zscores.measured.T, strict=True):
            projection = Projection(by_cell, dataset.cell_weights(cells & measured))
            slopes[:, columns] = zscores.sums(sparse.csr_array(projection.slope_weights.T))[:, columns]
        return slopes

    def _with_imputed(self, zscores: ZScores) -> ZScores:
        imputed = []
        for modality, model in self.imputing(zscores).items():
            absent = zscores.matrices[modality].absent
            weights = model.factor_weights(absent)
            factors = np.column_stack(
                [zscores.times(modality, weights) - model.mean @ weights, np.ones(zscores.n_cells)]
            )
            term = LowRank.of(factors, np.vstack([model.loadings, model.mean]) * absent)
            imputed.append(zscores.widened(modality, term))
        if imputed and zscores.alignment is not None:
            shifts = self.completed(zscores.alignment.shifts, zscores)
            zscores = replace(zscores, alignment=zscores.alignment._replace(shifts=shifts))
        return replace(zscores, imputed=tuple(imputed))


def _fit_scaler(dataset: Dataset, modality: str, cells: np.ndarray) -> Scaler:
    normalize = dataset.setup.normalize_of(modality)
    features = dataset.features[modality]
    scaler = Scaler.fit(
        lambda: dataset.matrices[modality].among(cells),
        normalize=False if normalize is None and not features.share_a_total else normalize,
        antibodies=features.antibodies,
    )
    if not scaler.profile.n_values:
        logger.warning(f"The training cells have no values{of(modality)} but zeros, so those features have no effect.")
    elif normalize is None:
        logger.info(f"The values{of(modality)} look like {scaler.profile.kind}, and are {scaler.steps}.")
    else:
        logger.info(f"As set by normalize=, the values{of(modality)} are {scaler.steps}.")
    scaler.profile.report_missing(modality)
    return scaler
