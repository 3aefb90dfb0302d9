"""Adapting a fitted model to a few labelled cases of another cohort. Its masks and routes stay as they are."""

from dataclasses import replace

import numpy as np

from scbinn._base.messages import examples, logger
from scbinn._compose import ByLikelihood, Offsets, calibrated, stacked
from scbinn._data import Dataset
from scbinn._learners import Fitted, Problem, Trainer
from scbinn._predictor import Coefficients, Predictor, Terms, gene_outputs, outputs_of
from scbinn._tasks import task_of

from ._candidates import fit_linear_paths
from ._recipe import Fit, fit_network_alone

# The prior weight of a model of the new labels is `n / (n + this)`, which the reference gives up.
_LABELS_FOR_HALF_WEIGHT = 8
_REFERENCE_LOSS = 0.5
_MIN_WEIGHT = 0.01
_RULED_OUT = -30.0


def fine_tune(
    reference: Predictor, offsets: Offsets | None, trainer: Trainer, problem: Problem
) -> tuple[Fit, Offsets | None]:
    """Stack the reference with a linear path that is solved on the new cases. One without any is trained further."""
    dataset = problem.dataset
    training = problem.splits.training
    genes = gene_outputs(reference, trainer.loaded, trainer.preprocessor, unaligned=True)
    of_confounders = np.zeros_like(genes.aligned)
    if offsets is not None:
        offsets = offsets.including(dataset, trainer.preprocessor, genes)
        of_confounders = offsets.apply(dataset, trainer.preprocessor, genes)[0] - genes.aligned
    is_absent = _is_absent(dataset, training)
    ruling_out = np.tile(_RULED_OUT * is_absent, (dataset.n_cases, 1))
    if not reference.linear_paths:
        return fit_network_alone(
            trainer, replace(problem, regression=None, fixed_offsets=of_confounders + ruling_out)
        ), offsets

    def fixed(terms: Terms) -> Fitted:
        outputs = _outputs(terms, reference, trainer) + of_confounders
        return Fitted(terms, [outputs[view.cases] for view in problem.splits.views])

    parts = [fixed(reference.terms)]
    if trainer.architecture.has_scales:
        parts.append(fixed(_smoothed(reference.terms)))
    parts.append(_own_part(reference, trainer, problem, genes.aligned[problem.splits.scored]))
    expected = _expected_weights(dataset, training, len(parts))
    among_present = replace(problem, regression=None, fixed_offsets=ruling_out)
    mixed, weights = stacked(parts, ByLikelihood(among_present, expected, np.full(len(parts), _MIN_WEIGHT)))
    of_reference = float(weights[:-1].sum())
    logger.info(
        f"Fine-tuned: the reference keeps the weight {of_reference:.2f}, and what the new labels teach has "
        f"{weights[-1]:.2f}."
    )
    if is_absent.any():
        absent = np.array(dataset.targets.classes)[is_absent]
        logger.warning(
            f"No new row is labelled {examples(absent)}, so the held-out score says nothing about their calls."
        )
    return Fit(mixed, None, {"Reference": parts[0].views}, {}), offsets and offsets.scaled(of_reference)


def _is_absent(dataset: Dataset, training: np.ndarray) -> np.ndarray:
    """Mark the outputs of the classes without a new label, about which nothing is to be learned."""
    targets = dataset.targets
    if not targets.classes:
        return np.zeros(1, dtype=bool)
    return ~np.isin(np.arange(len(targets.classes)), targets.values[training])


def _outputs(terms: Terms, reference: Predictor, trainer: Trainer) -> np.ndarray:
    dataset, batches = trainer.loaded.dataset, trainer.loaded.batches
    predictor = Predictor.of(terms, reference.architecture, task_of(dataset), batches.n_types)
    return outputs_of(predictor, batches, dataset.n_cases)


def _smoothed(terms: Terms) -> Terms:
    """Average all of the linear paths as far over the graph as they reach. Within one section, labels are smoother."""
    linear = {}
    for name, (weights, bias) in terms.linear.items():
        farthest = np.zeros_like(weights)
        farthest[:, -1] = weights.sum(axis=1)
        linear[name] = Coefficients(farthest, bias)
    return replace(terms, linear=linear)


def _own_part(reference: Predictor, trainer: Trainer, problem: Problem, of_reference: np.ndarray) -> Fitted:
    """Solve and calibrate a linear path on the new cases alone."""
    scores, _ = fit_linear_paths(trainer, problem)
    # It is not shrunk here, as its weight in the mixture says how far to trust it.
    own = calibrated(scores, problem, shrinks=False)
    extension = np.eye(1)
    if problem.task.classes:
        extension = _extension(of_reference, _is_absent(problem.dataset, problem.splits.training))
    terms = own.terms.mapped(extension)
    if problem.regression is not None:  # Held-out scores were then centred on the cases, and not between the classes.
        terms = terms.plus(-_outputs(terms, reference, trainer)[problem.splits.scored].mean(axis=0))
    return Fitted(terms.plus(own.terms.intercepts @ extension), [outputs @ extension for outputs in own.views])


def _extension(reference: np.ndarray, is_absent: np.ndarray) -> np.ndarray:
    """Return the map by which absent classes' logits follow the others', as in the reference's (cases x outputs)."""
    extension = np.eye(len(is_absent)) - (~is_absent / np.sum(~is_absent))[:, None]
    reference = reference @ extension
    reference -= reference.mean(axis=0)
    following = np.linalg.lstsq(reference[:, ~is_absent], reference[:, is_absent], rcond=1e-3)[0]
    extension[:, is_absent] = extension[:, ~is_absent] @ following
    return extension


def _expected_weights(dataset: Dataset, training: np.ndarray, n_parts: int) -> np.ndarray:
    """Trust the new labels the more, the more there are and the more of the classes they cover."""
    n_labels = dataset.targets.n_independent(training)
    of_own = n_labels / (n_labels + _LABELS_FOR_HALF_WEIGHT) * np.mean(~_is_absent(dataset, training)) ** 2
    return np.append(np.full(n_parts - 1, (1 - _REFERENCE_LOSS * of_own) / (n_parts - 1)), of_own)
