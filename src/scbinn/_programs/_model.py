"""From data to programmes, and from any data to their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._anndata.access import Data, check_data
from scbinn._anndata.masks import prior_params, read_gene_sets
from scbinn._base.messages import Refusal, logger
from scbinn._checks import check_graph, check_new_data, check_panel, report_gaps, without_unmeasured
from scbinn._data import (
    Coverage,
    Dataset,
    Features,
    Preprocessor,
    Scope,
    Setup,
    ZScores,
    all_features,
    damped_sd,
    feature_places,
    feature_table,
    read_dataset,
)
from scbinn._encoder import Encoder
from scbinn._estimators import Encoders, named_encoders
from scbinn._priors import GeneSets

from ._components import MAX_CELLS, MAX_PROGRAMS, Sample, held_out_support, n_supported
from ._hidden import WITH_STATES, hidden_table
from ._naming import Program, describe, leading_genes, rotated_programs, split_programs
from ._states import States, StateShifts, align_by_states

_MIN_ROWS = 4
_MAX_UNRESOLVED = 8
_MANY_ROWS = 10 * MAX_PROGRAMS
_MANY_CELLS = 150
_CLEAR = 2  # times the noise: a programme that shows in a single cell


@dataclass(frozen=True, eq=False)
class ProgramPlan:
    """What a model reads, and by key the `priors` whose terms may name its programmes."""

    setup: Setup
    features: Mapping[str, Features]
    priors: Mapping[str, Mapping[str, Any]]

    @classmethod
    def of(cls, data: Data, setup: Setup, encoders: Encoders) -> Self:
        """Take the encoders' masks, and refuse whatever else they say."""
        named = named_encoders(data, setup, encoders)
        for name, encoder in named.items():
            if encoder != Encoder(encoder.mask_key):
                raise ValueError(
                    f"Without a label, an encoder only names the masks, and {name!r} says more. Pass "
                    f"sb.Encoder({encoder.mask_key!r}) and, for some of the cells, a subset of the data."
                )
        priors = {encoder.mask_key: prior_params(data, encoder.mask_key) for encoder in named.values()}
        return cls(setup, all_features(data), priors)

    def read(self, data: Data, *, with_graph: bool, fill_missing: bool = False, for_training: bool = True) -> Dataset:
        """Read some data cell by cell, whatever samples those belong to."""
        setup = self.setup.cell_by_cell()
        if with_graph:
            check_graph(data, self.setup, for_training=False)
        return read_dataset(
            data, setup, self.features, with_graph=with_graph, fill_missing=fill_missing, for_training=for_training
        )


@dataclass(frozen=True, eq=False)
class ProgramModel:
    """The `programs`, strongest first, and any `states` that held-out values support.

    Attributes
    ----------
    loadings
        (features x programmes).
    weights
        (features x columns), on z-scores: those of the programmes, and then those of the principal components.
    means, covariance
        Of those columns' parts, modality after modality.
    """

    plan: ProgramPlan
    preprocessor: Preprocessor
    programs: pd.DataFrame
    held_out: pd.DataFrame
    loadings: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariance: np.ndarray
    states: States | None = None
    state_shifts: Sequence[StateShifts] = ()

    @classmethod
    def fit(cls, data: Data, plan: ProgramPlan, rng: np.random.Generator) -> Self:
        """Solve the low-rank model, keep as much as held-out values support, and name it."""
        dataset = plan.read(data, with_graph=True)
        cells = dataset.is_measured(list(plan.features))
        if cells.sum() < _MIN_ROWS:
            raise Refusal(f"Programmes need at least {_MIN_ROWS} rows, and there are {cells.sum()}.")
        preprocessor = Preprocessor.fit(dataset, cells)
        sample = Sample.draw(dataset, preprocessor, cells, rng)
        if not sample.values.any():
            raise Refusal(
                "The values do not vary among the rows, or there are hardly any counts. Is this the right layer?"
            )
        components = sample.loadings()
        folds = list(sample.folds())
        support = held_out_support(sample, folds)
        n_axes = n_supported(support.z[: components.shape[1]])

        sets = GeneSets.joined([read_gene_sets(data, key, None) for key in plan.priors])
        sets = sets.with_features(feature_places(data, plan.features))
        features = feature_table(plan.features)
        found = _programs(components, support.variances[:n_axes], sets, sample, preprocessor, features)
        directions = np.column_stack(
            [*(each.weights for each in found), components / np.linalg.norm(components, axis=0)]
        )
        weights = (sample.emphasis[:, None] * sample.without_depth(directions)).astype(np.float32)
        zscores = preprocessor.zscores(dataset)
        means, covariance = _moments(sample, zscores, weights)

        programs = describe(found, sets, features["name"].to_numpy())
        total = np.square(sample.emphasis).sum()
        programs["variance"] = np.array([each.variance / total for each in found])
        loadings = np.reshape([each.loadings for each in found], (len(found), len(weights))).T.astype(np.float32)
        model = cls(
            plan,
            preprocessor.with_factor_models(dataset, cells),
            programs,
            pd.DataFrame(),
            loadings,
            weights,
            means,
            covariance,
        )
        # Cells have kinds only if there are many, and some programmes show in a single one.
        n_clear = int(np.sum(support.ratios[:n_axes] > _CLEAR))
        has_kinds = len(sample.cells) >= _MANY_ROWS and min(n_clear, len(found)) > 1
        drawn = sample.cells[sample.shuffled]
        scores = model.scores(dataset)
        if has_kinds:
            state_shifts, scores = align_by_states(scores, drawn, dataset.confounders)
            model = replace(model, state_shifts=state_shifts)
        around = None
        if dataset.graph is not None:
            around = _neighbor_means(dataset.graph, np.nan_to_num(scores))
            programs["spatial"] = _morans_i(scores, around, dataset.section_of)
            around = around[sample.cells]
        held_out = hidden_table(sample, folds, n_axes, around, tries_states=has_kinds)
        states = States.fit(scores[drawn]) if held_out["kept"].get(WITH_STATES, False) else None
        model = replace(model, held_out=held_out, states=states)
        _log(model)
        return model

    @property
    def is_resolved(self) -> bool:
        """Whether the rows were enough to tell the programmes apart, without the terms."""
        return _is_resolved(self.preprocessor)

    def read(self, data: Data, *, fill_missing: bool, check_scale: bool, with_graph: bool = False) -> Dataset:
        """Align any data with the model, and check that it is like the training data."""
        check_data(data)
        dataset = self.plan.read(data, with_graph=with_graph, fill_missing=fill_missing, for_training=False)
        if check_scale and self.plan.setup.check_zeros:
            dataset = without_unmeasured(dataset, self.preprocessor.scalers, fill_missing=fill_missing)
        coverage = Coverage(dataset, {"": Scope(dataset.is_measured(list(self.plan.features)), messages=False)})
        report_gaps(coverage)
        # Scores are relative anyway, so values that were centred on their own do no harm.
        check_new_data(coverage, self.preprocessor, 0, lambda: True, check_scale=check_scale)
        check_panel(dataset, self.preprocessor, lambda: self._retained(dataset))
        return dataset

    def scores(self, dataset: Dataset, *, with_components: bool = False) -> np.ndarray:
        """Return (cells x programmes), and then any components. A cell without any modality has NaN."""
        n_columns = self.weights.shape[1] if with_components else len(self.programs)
        zscores = self.preprocessor.zscores(dataset)
        if len(zscores.columns) == 1:
            scores = zscores.times(next(iter(zscores.columns)), self.weights[:, :n_columns]) - self.means[0, :n_columns]
        else:
            parts = np.stack([zscores.times(name, self.weights[own]) for name, own in zscores.columns.items()], axis=1)
            scores = _completed(parts - self.means, zscores.measured, self.covariance)[:, :n_columns]
        scores[~dataset.is_measured(list(zscores.columns))] = np.nan
        for shifts in self.state_shifts:
            own = scores[:, : len(self.programs)]
            own[:] = shifts.aligned(own, dataset.confounders)
        return scores

    def _retained(self, dataset: Dataset) -> float:
        """Return how reliable the programmes are on some data's features, as a share of how they are on all."""
        scalers = self.preprocessor.scalers
        n_rows = min(max(scaler.profile.n_rows for scaler in scalers.values()), MAX_CELLS)
        emphasis = damped_sd(scalers)
        varies = emphasis > 0
        # The others fall only because these take up the total, which a smaller panel does not show.
        rising = self.loadings[varies].clip(min=0) / emphasis[varies, None]
        signals = np.square(rising) - 1 / n_rows  # Chance alone gives that much.
        is_present = ~self.preprocessor.zscores(dataset).absent[varies]
        sums = np.stack([signals[is_present].sum(axis=0), signals.sum(axis=0)]).clip(min=0)
        kept, total = sums / (1 + sums) @ self.programs["variance"].to_numpy()
        return float(kept / total) if total else 1.0


def _is_resolved(preprocessor: Preprocessor) -> bool:
    """Single cells, whose values are mostly zero, differ in more ways than as many samples."""
    profiles = [scaler.profile for scaler in preprocessor.scalers.values()]
    return any(each.n_rows >= (_MANY_CELLS if each.zeros > 0.5 else _MANY_ROWS) for each in profiles)


def _programs(
    components: np.ndarray,
    variances: np.ndarray,
    sets: GeneSets,
    sample: Sample,
    preprocessor: Preprocessor,
    features: pd.DataFrame,
) -> list[Program]:
    if not len(variances):
        return []
    if _is_resolved(preprocessor):
        found = rotated_programs(components[:, : len(variances)], sets)
    else:
        units = sample.emphasis * np.concatenate([scaler.scale for scaler in preprocessor.scalers.values()])
        # Few rows vary along their own axes by chance too, so the held-out variances count.
        variances = np.sort(variances[variances > 0])[::-1][:_MAX_UNRESOLVED]
        found = split_programs(components, variances, sets, units, pd.factorize(features["modality"])[0])
    # A gene that makes up much of the total seems to push all others down.
    found = [program for program in found if len(leading_genes(program.loadings)) > 1]
    return sorted(found, key=lambda program: -program.variance)[:MAX_PROGRAMS]


def _moments(sample: Sample, zscores: ZScores, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (modalities x columns) of means, and the covariance of all those, among the cells that have each."""
    parts = np.hstack([sample.zscores.times(weights * span[:, None]) for span in zscores.spans])
    is_measured = zscores.measured[sample.cells].repeat(weights.shape[1], axis=1).astype(np.float32)
    means = (parts * is_measured).sum(axis=0) / np.maximum(is_measured.sum(axis=0), 1)
    centred = (parts - means) * is_measured
    return means.reshape(len(zscores.spans), -1), centred.T @ centred / np.maximum(is_measured.T @ is_measured, 1)


def _completed(parts: np.ndarray, measured: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Sum (cells x modalities x columns). A modality that a cell lacks is predicted from those that it has."""
    totals = parts.sum(axis=1)
    with_totals = covariance.reshape(len(covariance), *parts.shape[1:]).sum(axis=1)
    for pattern in np.unique(measured[~measured.all(axis=1) & measured.any(axis=1)], axis=0):
        cells = (measured == pattern).all(axis=1)
        known = pattern.repeat(parts.shape[2])
        slopes = np.linalg.lstsq(covariance[known][:, known], with_totals[known], rcond=1e-4)[0]
        totals[cells] = parts[cells][:, pattern].reshape(cells.sum(), -1) @ slopes
    return totals


def _neighbor_means(graph: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    edges = graph.astype(np.float32)
    edges -= sparse.diags_array(edges.diagonal())
    return edges @ values / np.maximum(edges.sum(axis=1), 1e-30)[:, None]


def _morans_i(scores: np.ndarray, around: np.ndarray, section_of: np.ndarray | None) -> np.ndarray:
    """Regress the neighbours' means on the cells' own scores. What sets whole sections apart is no pattern in them."""
    own = pd.DataFrame(scores)
    own -= own.mean() if section_of is None else own.groupby(section_of).transform("mean")
    return ((own * around).sum() / (np.square(own).sum() + 1e-30)).to_numpy(float)


def _log(model: ProgramModel) -> None:
    programs = model.programs
    if programs.empty:
        logger.warning("There is no programme: in held-out rows, no features predict others.")
        return
    logger.info(
        f"{len(programs)} programme(s), of which {programs['annotated'].sum()} have a term's name. The model predicts "
        f"{model.held_out.query('kept')['r2'].max():.0%} of the variance of hidden values."
    )
    if not model.is_resolved:
        logger.info(
            "So few rows cannot tell apart processes that move together. Several programmes may follow one cause."
        )
