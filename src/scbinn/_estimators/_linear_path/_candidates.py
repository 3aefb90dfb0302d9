"""The linear models that are tried for branches over the same cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from scbinn._batching import LoadedData, storage_budget
from scbinn._dataset import ZScores

from .._class_means import type_sums
from ._design import CellDesign, Design, DesignBatch, TableDesign
from ._least_squares import LeastSquares
from ._priors import by_modality, strongest_only
from ._ridge import Ridge
from ._stacking import Stacker

_MIN_NOISE_SHARE = 0.01
_MIN_COMPOSITION_Z = 1.75  # A correlation of 1 among four samples is not enough.


class Coefficients(NamedTuple):
    """As in `LinearPath`, with the least-squares problem's scores in place of outputs."""

    weights: np.ndarray
    bias: np.ndarray


class Effects(NamedTuple):
    """Each feature's prior variance times two things: its `squares` of covariance with each score, and its `noise`.

    The noise is the share of its variance that the labels leave.
    """

    squares: np.ndarray
    noise: np.ndarray


class Candidate(NamedTuple):
    """A linear model and its out-of-fold `scores`. The less plain it is, the higher its `handicap`.

    `by_fit` returns its (columns x fits x scores).
    """

    name: str
    handicap: int
    coefficients: Coefficients
    scores: np.ndarray
    by_fit: Callable[[], torch.Tensor] | None = None


class _Prior(NamedTuple):
    sd: np.ndarray
    handicap: int


# Takes a design's (columns x scores), and the constant that goes with them, to their place among the variants.
_Placement = Callable[[np.ndarray, np.ndarray], Coefficients]


@dataclass(frozen=True)
class Search:
    """Fits candidates on the cells of one `branch`. `prior_sd` is (features x fits), and 0 for those to leave out."""

    loaded: LoadedData
    branch: str
    zscores: ZScores
    problem: LeastSquares
    stacker: Stacker
    prior_sd: np.ndarray
    n_variants: int

    def of_cells(self) -> tuple[list[Candidate], Effects]:
        """Try the damped prior with no, one and all hops, and the other priors with the best of those."""
        hops = sorted({0, min(1, self.n_variants - 1), self.n_variants - 1})
        own = zip(self.loaded.batches.of_branch(self.branch), self.loaded.batches.readers_of(self.branch), strict=True)
        batches = [DesignBatch(batch, read_runs, self.problem.folds) for batch, read_runs in own]
        covered = self.loaded.coverage.scopes[self.branch].cells
        budget = storage_budget(self.zscores)
        ridges = [Ridge(CellDesign(batches, covered, n_hops, budget), self.problem) for n_hops in hops]
        places = [partial(self._in_variant, n_hops) for n_hops in hops]
        if len(hops) == 1:
            return self._all_priors("0 hops", ridges[0], places[0], handicap=0), self._effects(ridges[0])
        damped = []
        for n_hops, ridge, place in zip(hops, ridges, places, strict=True):
            damped += self._fit(ridge, {f"{n_hops} hops": _Prior(self.prior_sd, min(n_hops, 1))}, place)
        best = self.problem.best(np.stack([candidate.scores for candidate in damped]))
        others = self._with_other_priors(ridges[best], {}, places[best], handicap=damped[best].handicap + 1)
        smoothed = [self._smoothed(damped[0], *averaged) for averaged in zip(ridges[1:], places[1:], strict=True)]
        return damped + smoothed + others, self._effects(ridges[best])

    def of_samples(self) -> tuple[list[Candidate], Effects]:
        """Try the samples' mean cells and, with cell types, their composition and each type's state."""
        case_of = self.loaded.dataset.case_of
        cells = self.loaded.coverage.scopes[self.branch].cells & self.problem.folds.training[case_of]
        sums, shares = type_sums(self.zscores, case_of, cells, self.loaded.batches.cell_types, self.n_variants)
        covered = shares.sum(axis=1) > 0
        pseudobulk = Ridge(TableDesign(sums.sum(axis=1), covered), self.problem)
        of_pseudobulk = partial(self._all_priors, "pseudobulk", pseudobulk, self._in_all_variants)
        if np.count_nonzero(shares.any(axis=0)) < 2:
            return of_pseudobulk(handicap=0), self._effects(pseudobulk)

        share_design = TableDesign(shares, covered)
        share_prior = _standardizing(share_design)[:, None].repeat(self.prior_sd.shape[1], axis=1)
        of_shares = Ridge(share_design, self.problem)
        (composition,) = self._fit(of_shares, {"composition": _Prior(share_prior, 0)}, self._as_bias)
        # A change in composition shows in many genes too, and is the plainer account of them, unless it may be chance.
        z = self.problem.correlations(composition.scores[None])[0] * np.sqrt(len(composition.scores) - 1)
        handicap = int(z >= _MIN_COMPOSITION_Z)
        candidates = [*of_pseudobulk(handicap=handicap), composition]
        # A type's state is its cells' summed distance from the type's mean, so that its abundance alone moves nothing.
        type_means = sums.sum(axis=0) / np.maximum(shares.sum(axis=0), 1e-30)[:, None]
        sums -= shares[:, :, None] * type_means
        states = Ridge(TableDesign(sums.reshape(len(sums), -1), covered), self.problem)
        state_prior = np.tile(self.prior_sd, (self.n_variants, 1))
        candidates += self._fit(states, {"state by type": _Prior(state_prior, 1)}, partial(_by_type, type_means))
        return candidates, self._effects(states)

    def _all_priors(self, name: str, ridge: Ridge, place: _Placement, *, handicap: int) -> list[Candidate]:
        return self._with_other_priors(ridge, {name: _Prior(self.prior_sd, handicap)}, place, handicap=handicap + 1)

    def _with_other_priors(
        self, ridge: Ridge, given: dict[str, _Prior], place: _Placement, *, handicap: int
    ) -> list[Candidate]:
        """Try the `given` priors, all features alike, each modality alone, and the strongest few."""
        is_usable = self.prior_sd > 0
        broad = given | {"undamped": _Prior(is_usable.astype(float), handicap)}
        for number, alone in enumerate(by_modality(self.prior_sd, self.zscores.spans)):
            broad[f"modality {number}"] = _Prior(alone, handicap)
        covariances = ridge.covariances.double().numpy()
        strengths = (covariances**2).sum(axis=2) * _standardizing(ridge.design)[:, None] ** 2
        narrow = {
            f"strongest {strongest[:, -1].sum():.0f}": _Prior(strongest, handicap)
            for strongest in strongest_only(strengths * is_usable)
        }
        # Apart from the broad priors, the narrow ones read only a few columns.
        return [candidate for priors in (broad, narrow) if priors for candidate in self._fit(ridge, priors, place)]

    def _fit(self, ridge: Ridge, priors: dict[str, _Prior], place: _Placement) -> list[Candidate]:
        paths = ridge.paths([prior.sd for prior in priors.values()])
        candidates = []
        for (name, prior), path in zip(priors.items(), paths, strict=True):
            mixture = self.stacker.best_of(path.out_of_fold)
            coefficients = np.einsum("p,pcs->cs", mixture.weights, path.coefficients)
            placed = place(coefficients, -ridge.means @ coefficients)
            by_fit = partial(path.by_fit, mixture.weights)
            candidates.append(Candidate(f"{self.branch}: {name}", prior.handicap, placed, mixture.scores, by_fit))
        return candidates

    def _smoothed(self, plain: Candidate, ridge: Ridge, place: _Placement) -> Candidate:
        """Average a model of single cells over the graph. One fitted to averages has far fewer to learn from."""
        assert plain.by_fit is not None
        scores = ridge.out_of_fold(plain.by_fit())
        weights, bias = plain.coefficients
        return Candidate(f"{plain.name}, smoothed", 1, place(weights[:, 0], bias[0]), scores)

    def _effects(self, ridge: Ridge) -> Effects:
        """Measure each feature by itself, summed over its columns if it has one for each cell type."""
        prior = self.prior_sd[:, -1] ** 2
        covariances = ridge.covariances[:, -1].double().numpy()
        squares = (covariances**2).reshape(-1, len(prior), self._n_scores).sum(axis=0)
        variances = ridge.design.variances.reshape(-1, len(prior)).sum(axis=0)
        weights, responses = self.problem.scored
        explained = squares.sum(axis=1) / (np.average((responses**2).sum(axis=1), weights=weights) + 1e-300)
        noise = np.maximum(variances - explained, _MIN_NOISE_SHARE * variances)
        return Effects(prior[:, None] * squares, prior * noise)

    @property
    def _n_scores(self) -> int:
        return self.problem.responses.shape[2]

    def _zeros(self) -> Coefficients:
        shape = self.n_variants, self._n_scores
        return Coefficients(np.zeros((len(self.prior_sd), *shape)), np.zeros(shape))

    def _in_variant(self, variant: int, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        placed = self._zeros()
        placed.weights[:, variant] = coefficients
        placed.bias[0] = constant
        return placed

    def _in_all_variants(self, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        zeros = self._zeros()
        return Coefficients(zeros.weights + coefficients[:, None], zeros.bias + constant)

    def _as_bias(self, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
        return Coefficients(self._zeros().weights, constant + coefficients)


def _by_type(type_means: np.ndarray, coefficients: np.ndarray, constant: np.ndarray) -> Coefficients:
    by_type = coefficients.reshape(*type_means.shape, -1)
    return Coefficients(by_type.transpose(1, 0, 2), constant - np.einsum("tf,tfs->ts", type_means, by_type))


def _standardizing(design: Design) -> np.ndarray:
    """Return one over each column's SD, and 0 for a constant one."""
    varies = design.variances > 1e-12
    return np.divide(1, np.sqrt(design.variances), out=np.zeros(len(varies)), where=varies)
