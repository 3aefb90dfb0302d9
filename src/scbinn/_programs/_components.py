"""The exact low-rank solution, and how much of it held-out cells support."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, stats
from sklearn.utils.extmath import randomized_svd

from scbinn._data import ConfounderDesign, Dataset, Preprocessor, Projection, Scaler, SparseZScores, damped_sd

MAX_PROGRAMS = 30
_N_COMPONENTS = 64  # Those past the programmes are too weak to see in one cell, and may show in a niche.
MAX_CELLS = 20_000
_MAX_VALUES = 12_000_000
_MIN_FEATURES = 2000
_MIN_COUNTS = 10
_N_FOLDS = 5
_ENOUGH_HELD_OUT = 200
_MIN_Z = 2.5
_MIN_TOTAL = 2  # beyond that, or noise alone would give a programme in one run of 25


class Fold(NamedTuple):
    """The cells that are `held_out`, and (features x components) of `axes` from the others."""

    held_out: np.ndarray
    axes: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    """Some cells' z-scores times each feature's `emphasis`, less what depth would do to them.

    Attributes
    ----------
    of_depth
        (features x directions), orthonormal.
    values
        Centred and dense, and so only of the features that vary most.
    removed
        Two factors of what was taken out of those for depth.
    shuffled
        The places of the `cells`, in a random order.
    """

    cells: np.ndarray
    zscores: SparseZScores
    emphasis: np.ndarray
    of_depth: np.ndarray
    values: np.ndarray
    removed: tuple[np.ndarray, np.ndarray]
    design: ConfounderDesign
    shuffled: np.ndarray

    @classmethod
    def draw(cls, dataset: Dataset, preprocessor: Preprocessor, cells: np.ndarray, rng: np.random.Generator) -> Self:
        """Take the marked cells, or a random share of them."""
        is_wide = sum(matrix.n_features for matrix in dataset.matrices.values()) > _MIN_FEATURES
        drawn = rng.permutation(dataset.order[cells[dataset.order]])[: MAX_CELLS // 2 if is_wide else MAX_CELLS]
        cells = np.sort(drawn)
        zscores = preprocessor.zscores(dataset).load(np.bincount(cells, minlength=dataset.n_cells) > 0)
        scalers = preprocessor.scalers
        is_seen = np.concatenate([_is_seen(scaler) for scaler in scalers.values()])
        emphasis = (damped_sd(scalers) * is_seen).astype(np.float32)
        trends = linalg.block_diag(*(_depth_trend(scaler) for scaler in scalers.values())) * emphasis[:, None]
        of_depth = linalg.orth(trends, rcond=1e-3).astype(np.float32)

        is_loud = np.argsort(-emphasis, kind="stable").argsort() < max(_MIN_FEATURES, _MAX_VALUES // len(cells))
        values = zscores.select(is_loud).dense() * emphasis[is_loud]
        design = preprocessor.design(dataset).of_cases(cells)
        values = _residuals(design, values)  # The preprocessor leaves a part of a small batch's mean.
        depths = _residuals(design, zscores.times(emphasis[:, None] * of_depth))
        removed = depths, of_depth[is_loud].T
        values -= np.matmul(*removed)
        return cls(cells, zscores, emphasis, of_depth, values, removed, design, cells.searchsorted(drawn))

    def loadings(self) -> np.ndarray:
        """Return (features x components): each principal axis, as long as the SD of the cells along it."""
        scores = _svd(self.values, _N_COMPONENTS)[0]
        loadings = self.emphasis[:, None] * self.zscores.transposed_times(scores) / np.sqrt(len(scores))
        axes, sd, _ = np.linalg.svd(self.without_depth(loadings).astype(float), full_matrices=False)
        return (axes * sd * np.sign((axes**3).sum(axis=0)))[:, sd > 1e-4 * sd[0]]

    def without_depth(self, directions: np.ndarray) -> np.ndarray:
        """Take what depth would do out of (features x directions)."""
        return directions - self.of_depth @ (self.of_depth.T @ directions)

    def folds(self) -> Iterator[Fold]:
        """Hold out a fifth of the cells at a time, and at least two, until that makes enough of them."""
        n_cells = len(self.cells)
        step = max(n_cells // _N_FOLDS, 1)
        for start in range(0, min(n_cells - step + 1, _ENOUGH_HELD_OUT), step):
            held_out = np.isin(np.arange(n_cells), np.roll(self.shuffled, -start)[: max(step, 2)])
            # Centred together, the cells of a small batch would give each other away.
            training = _residuals(self.design.of_cases(~held_out), self.values[~held_out])
            yield Fold(held_out, _svd(training, MAX_PROGRAMS)[2].T)


class Support(NamedTuple):
    """By axis, what held-out cells say of it.

    Attributes
    ----------
    ratios
        How many times as much they vary along it as if features were independent. Above 1, a cell's other features
        predict one that is hidden.
    variances
        What they vary by beyond that, which is the signal.
    z
        The evidence for any.
    """

    ratios: np.ndarray
    variances: np.ndarray
    z: np.ndarray


def held_out_support(sample: Sample, folds: list[Fold]) -> Support:
    """Project each fold's cells on the axes of the others."""
    n_axes = min(fold.axes.shape[1] for fold in folds)
    depths, of_depth = sample.removed
    along, by_chance = [], []
    for held_out, axes in folds:
        # Taking depth out makes independent features correlate, so chance is judged from before.
        values = sample.values[held_out]
        before = values + depths[held_out] @ of_depth
        # Only their differences are free of the other cells, which have a part in the mean.
        along.append(np.square((values - values.mean(axis=0)) @ axes[:, :n_axes]))
        by_chance.append(np.square(before - before.mean(axis=0)) @ np.square(axes[:, :n_axes]))
    expected = np.vstack(by_chance).astype(float) + 1e-20
    ratios = np.vstack(along).sum(axis=0) / expected.sum(axis=0)
    degrees = expected.sum(axis=0) ** 2 / np.square(expected).sum(axis=0)  # An outlier counts as one cell.
    n_differences = len(expected) - len(folds)
    # Where folds train on each other, a chance likeness of two cells counts twice.
    degrees *= min(n_differences, len(sample.cells) - 1) / len(expected) / min(1 + len(expected) / len(sample.cells), 2)
    z = stats.norm.isf(stats.chi2.sf(ratios * degrees, degrees).clip(1e-15, 0.5))
    return Support(ratios, (ratios - 1) * expected.sum(axis=0) / n_differences, z)


def n_supported(z: np.ndarray) -> int:
    """Count the leading axes whose evidence, summed, most exceeds what each must bring.

    >>> n_supported(np.array([8, 1, 5, 0, 3])), n_supported(np.array([2, 0, 3]))
    (3, 0)
    """
    return int(np.argmax(np.r_[_MIN_TOTAL, np.cumsum(z - _MIN_Z)]))


def varimax(loadings: np.ndarray) -> np.ndarray:
    """Return the rotation under which each column has the fewest features (Kaiser 1958)."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(500):
        rotated = loadings @ rotation
        squares = np.square(rotated)
        left, _, right = np.linalg.svd(loadings.T @ (rotated * (squares - squares.mean(axis=0))))
        rotation, earlier = left @ right, rotation
        if np.allclose(rotation, earlier, atol=1e-4):
            break
    return rotation


def _residuals(design: ConfounderDesign, values: np.ndarray) -> np.ndarray:
    """Take the batches' means and the covariates out of some values, in place."""
    intercepts, slopes = Projection(design, np.ones(len(values), dtype=np.float32)).coefficients(values)
    values -= intercepts.astype(np.float32)[design.batch_of]
    if len(slopes):
        values -= design.covariates.astype(np.float32) @ slopes.astype(np.float32)
    return values


def _svd(values: np.ndarray, n_most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_components = max(min(n_most, len(values) - 1, values.shape[1]), 1)
    return randomized_svd(values, n_components, n_iter=4, power_iteration_normalizer="LU", random_state=0)


def _is_seen(scaler: Scaler) -> np.ndarray:
    return (scaler.method != "total") | (scaler.typical * scaler.profile.n_rows >= _MIN_COUNTS)


def _depth_trend(scaler: Scaler) -> np.ndarray:
    """Return (features x 1), in z-scores. A cell's depth, or an error in its total, moves the genes that it detects."""
    return np.c_[scaler.scale * -np.expm1(-scaler.mean.clip(min=0).round(4))]
