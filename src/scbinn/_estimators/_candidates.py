"""The linear path: ridge regressions on several forms of the data and under several priors, stacked into one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scbinn._base.messages import logger, quietly
from scbinn._batching import LoadedData, gains, storage_budget
from scbinn._compose import Bagging, stacked
from scbinn._data import ZScores, damped_sd
from scbinn._learners import Fitted, LeastSquares, Matrix, Problem, Ridge, Trainer
from scbinn._predictor import Coefficients, Terms, contacts, type_sums

_SPARSE_SIZES = (10, 100)
_MIN_NOISE_SHARE = 0.01
_MIN_COMPOSITION_Z = 1.75  # A correlation of 1 among four samples is not enough.


class Effects(NamedTuple):
    """Each feature's prior variance times two things: its `squares` of covariance with each score, and its `noise`.

    The noise is the share of its variance that the labels leave.
    """

    squares: np.ndarray
    noise: np.ndarray


_Handicap = int | np.ndarray  # the same in all views, or one for each


class _Candidate(NamedTuple):
    """The less plain a model is, the higher its `handicap`."""

    name: str
    handicap: _Handicap
    fitted: Fitted


# Takes a matrix's (columns x scores), and the constant that goes with them, to their place among the variants.
_Placement = Callable[[np.ndarray, np.ndarray], Coefficients]


def fit_linear_paths(trainer: Trainer, problem: Problem) -> tuple[Fitted, dict[str, Effects]]:
    """Return the mixture's scores, which are not calibrated, and by branch what each feature shows by itself."""
    architecture = trainer.architecture
    with quietly():
        inner_selections = [trainer.select(rows) for rows in problem.splits.fits[:-1]]
    selected = np.column_stack([*inner_selections, trainer.select(problem.splits.training)])
    least_squares = LeastSquares.of(problem)
    bagging = Bagging(least_squares, problem.seed)
    candidates = []
    effects: dict[str, Effects] = {}
    for names in _alike_branches(trainer):
        wired = np.stack([architecture.branches[name].hierarchy.is_wired() for name in names])
        prior_sd = damped_sd(trainer.preprocessor.scalers) * wired.any(axis=0)
        search = _Search(
            loaded=trainer.loaded,
            shares=dict(zip(names, wired / np.maximum(wired.sum(axis=0), 1), strict=True)),
            zscores=trainer.preprocessor.zscores(problem.dataset),
            problem=least_squares,
            bagging=bagging,
            prior_sd=prior_sd[:, None] * selected,
            n_variants=architecture.n_variants(names[0], trainer.loaded.batches.n_types),
            n_surroundings=trainer.loaded.batches.n_types * architecture.reads_arrangement,
            hops=architecture.branches[names[0]].hops,
        )
        found, found_effects = search.of_samples() if architecture.pooled else search.of_cells()
        candidates += found
        effects |= dict.fromkeys(names, found_effects)
    names, handicaps, parts = zip(*candidates, strict=True)
    by_view = np.column_stack([np.broadcast_to(handicap, len(problem.splits.views)) for handicap in handicaps])
    mixture, weights = stacked(parts, partial(bagging, handicaps=by_view))
    logger.debug("Linear candidates: %s", dict(zip(names, weights, strict=True)))
    return mixture, effects


def _alike_branches(trainer: Trainer) -> list[list[str]]:
    """Group the branches with a linear path that read the same cells in the same way. They share one linear model."""
    groups: dict[tuple, list[str]] = {}
    for name in trainer.architecture.linear_branches:
        cells = trainer.loaded.coverage.scopes[name].cells
        groups.setdefault((cells.tobytes(), trainer.architecture.branches[name].hops), []).append(name)
    return list(groups.values())


@dataclass(frozen=True)
class _Search:
    """Fits candidates on the cells of some alike branches.

    Attributes
    ----------
    shares
        By branch, its share of each feature.
    prior_sd
        (features x fits), and 0 for those to leave out.
    """

    loaded: LoadedData
    shares: dict[str, np.ndarray]
    zscores: ZScores
    problem: LeastSquares
    bagging: Bagging
    prior_sd: np.ndarray
    n_variants: int
    n_surroundings: int
    hops: tuple[int, ...]

    def of_cells(self) -> tuple[list[_Candidate], Effects]:
        """Try each cell's own values and, beside those, their means at all scales."""
        own = Ridge(Matrix.of_branch(self.loaded, self._branch, storage_budget(self.zscores)), self.problem)
        candidates = self._under_all_priors("own", 0, own, self._by_scale)
        neighborhoods = self.loaded.batches.neighborhoods.get(self._branch)
        if neighborhoods is None:
            return candidates, self._effects(own)
        around = Ridge(replace(own.matrix, neighborhoods=neighborhoods), self.problem)
        with_scales = self._under_all_priors("all scales", 1, around, self._by_scale)
        plainest = np.stack([candidates[0].fitted.views[0], with_scales[0].fitted.views[0]])
        best = [own, around][self.problem.correlations(plainest).argmax()]
        return candidates + with_scales, self._effects(best)

    def of_samples(self) -> tuple[list[_Candidate], Effects]:
        """Try the samples' mean cells and, with cell types, their composition and each type's state."""
        case_of = self.loaded.dataset.case_of
        cells = self.loaded.coverage.scopes[self._branch].cells & self.problem.splits.training[case_of]
        sums, shares = type_sums(self.zscores, case_of, cells, self.loaded.batches.cell_types, self.n_variants)
        covered = shares.sum(axis=1) > 0
        pseudobulk = Ridge(Matrix.of_table(sums.sum(axis=1), covered), self.problem)
        if np.count_nonzero(shares.any(axis=0)) < 2:
            return self._under_all_priors("pseudobulk", 0, pseudobulk, self._in_all_variants), self._effects(pseudobulk)

        of_shares = Ridge(Matrix.of_table(shares, covered), self.problem)
        share_prior = _standardizing(of_shares.matrix)[:, None].repeat(self.prior_sd.shape[1], axis=1)
        composition = self._fit("composition", 0, of_shares, share_prior, self._as_bias)
        # A change in composition shows in many genes too, and is the plainer account of them, unless it may be chance.
        handicap = (self._z_scores(composition.fitted) >= _MIN_COMPOSITION_Z).astype(int)
        candidates = [*self._under_all_priors("pseudobulk", handicap, pseudobulk, self._in_all_variants), composition]
        if self.loaded.batches.surroundings is not None:
            candidates.append(self._arrangement(cells, covered))
        # A type's state is its cells' summed distance from the type's mean, so that its abundance alone moves nothing.
        type_means = sums.sum(axis=0) / np.maximum(shares.sum(axis=0), 1e-30)[:, None]
        sums -= shares[:, :, None] * type_means
        states = Ridge(Matrix.of_table(sums.reshape(len(sums), -1), covered), self.problem)
        state_prior = np.tile(self.prior_sd, (self.n_variants, 1))
        candidates.append(self._fit("state by type", 1, states, state_prior, partial(self._by_type, type_means)))
        return candidates, self._effects(states)

    def _arrangement(self, cells: np.ndarray, covered: np.ndarray) -> _Candidate:
        batches = self.loaded.batches
        assert batches.cell_types is not None
        assert batches.surroundings is not None
        table = contacts(self.loaded.dataset, cells, batches.cell_types, batches.surroundings)
        ridge = Ridge(Matrix.of_table(table.reshape(len(table), -1), covered), self.problem)
        prior_sd = np.ones((ridge.matrix.shape[1], self.prior_sd.shape[1]))
        return self._fit("arrangement", 0, ridge, prior_sd, self._as_arrangement)

    def _z_scores(self, fitted: Fitted) -> np.ndarray:
        """Tell, by view, how many standard errors some scores' correlation with the responses lies above 0."""
        correlations = [self.problem.correlations(scores[None], place)[0] for place, scores in enumerate(fitted.views)]
        return np.array(correlations) * np.sqrt([view.is_seen.sum() - 1 for view in self.problem.splits.views])

    def _under_all_priors(self, name: str, handicap: _Handicap, ridge: Ridge, place: _Placement) -> list[_Candidate]:
        """Fit all features and then, with a further handicap, some of them."""
        n_copies = ridge.matrix.shape[1] // len(self.prior_sd)
        of_all = np.tile(self.prior_sd, (n_copies, 1))
        candidates = [self._fit(name, handicap, ridge, of_all, place)]
        for subset, prior_sd in self._subsets(ridge, of_all):
            candidates.append(self._fit(f"{name}, {subset}", handicap + 1, ridge, prior_sd, place))
        return candidates

    def _subsets(self, ridge: Ridge, prior_sd: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each modality alone, and each fit's strongest few."""
        is_usable = prior_sd > 0
        spans = [np.resize(span, len(prior_sd)) for span in self.zscores.spans]
        modalities = [span for span in spans if is_usable[span > 0].any()]
        for number, span in enumerate(modalities if len(modalities) > 1 else []):
            yield f"modality {number}", prior_sd * span[:, None]
        strengths = (
            ridge.covariances.square().sum(dim=2).numpy() * _standardizing(ridge.matrix)[:, None] ** 2 * is_usable
        )
        for size in _SPARSE_SIZES:
            if 3 * size <= is_usable[:, -1].sum():
                least = np.partition(strengths, -size, axis=0)[-size]
                yield f"strongest {size}", ((strengths >= least) & (strengths > 0)).astype(float)

    def _fit(self, name: str, handicap: _Handicap, ridge: Ridge, prior_sd: np.ndarray, place: _Placement) -> _Candidate:
        fitted, _ = stacked(ridge.path(prior_sd), self.bagging)
        (of_columns,) = fitted.terms.linear.values()
        weights, bias = place(of_columns.weights[:, 0], of_columns.bias[0])
        by_branch = {}
        for branch, of_features in self.shares.items():
            shares = np.append(of_features, np.full(self.n_surroundings, 1 / len(self.shares)))
            by_branch[branch] = Coefficients(shares[:, None, None] * weights, bias / len(self.shares))
        return _Candidate(f"{self._branch}: {name}", handicap, Fitted(Terms(by_branch), fitted.views))

    def _effects(self, ridge: Ridge) -> Effects:
        """Measure each feature by itself, summed over its columns if it has one for each cell type or scale."""
        prior = self.prior_sd[:, -1] ** 2
        covariances = ridge.covariances[:, -1].double().numpy()
        squares = (covariances**2).reshape(-1, len(prior), self._n_scores).sum(axis=0)
        variances = ridge.matrix.variances.reshape(-1, len(prior)).sum(axis=0)
        weights, responses = self.problem.seen[0]
        explained = squares.sum(axis=1) / (np.average((responses**2).sum(axis=1), weights=weights) + 1e-300)
        noise = np.maximum(variances - explained, _MIN_NOISE_SHARE * variances)
        return Effects(prior[:, None] * squares, prior * noise)

    @property
    def _branch(self) -> str:
        return next(iter(self.shares))

    @property
    def _n_scores(self) -> int:
        return self.problem.responses.shape[2]

    def _zeros(self) -> Coefficients:
        shape = self.n_variants, self._n_scores
        return Coefficients(np.zeros((len(self.prior_sd) + self.n_surroundings, *shape)), np.zeros(shape))

    def _by_scale(self, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        placed = self._zeros()
        by_scale = coefficients.reshape(-1, len(self.prior_sd), self._n_scores)
        for scale, (of_scale, gain) in enumerate(zip(by_scale, gains(self.hops), strict=False)):
            placed.weights[:, scale] = gain * of_scale
        placed.bias[0] = constant
        return placed

    def _in_all_variants(self, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        placed = self._zeros()
        placed.weights[: len(coefficients)] = coefficients[:, None]
        placed.bias[:] = constant
        return placed

    def _as_bias(self, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        return Coefficients(self._zeros().weights, constant + coefficients)

    def _as_arrangement(self, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        placed = self._zeros()
        placed.weights[len(self.prior_sd) :] = coefficients.reshape(self.n_surroundings, self.n_variants, -1)
        placed.bias[:] = constant
        return placed

    def _by_type(self, type_means: np.ndarray, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        by_type = coefficients.reshape(*type_means.shape, -1)
        placed = self._zeros()
        placed.weights[: len(self.prior_sd)] = by_type.transpose(1, 0, 2)
        placed.bias[:] = constant - np.einsum("tf,tfs->ts", type_means, by_type)
        return placed


def _standardizing(matrix: Matrix) -> np.ndarray:
    """Return one over each column's SD, and 0 for a constant one."""
    varies = matrix.variances > 1e-12
    return np.divide(1, np.sqrt(matrix.variances), out=np.zeros(len(varies)), where=varies)
