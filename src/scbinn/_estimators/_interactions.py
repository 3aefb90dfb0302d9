"""A quick look for what a network could learn: products of two pathways' activities, in a cell or around it.

Training a network only to find that it adds nothing would take most of a fit's time.
"""

import numpy as np
import torch
from torch import Tensor

from scbinn._batching import Batch, LoadedData
from scbinn._predictor import Architecture, mean_over_senders
from scbinn.nn import _ops
from scbinn.nn._pattern import Pattern

_N_FOLDS = 3
_MAX_CASES = 6000
_MAX_ACTIVITIES = 384
_MAX_Z = 3.0
_N_PRODUCTS = 32
_MAX_DIRECTIONS = 3


def pathway_activities(loaded: LoadedData, architecture: Architecture, cases: np.ndarray) -> tuple[np.ndarray, Tensor]:
    """Mark some of a list of cases, and return their standardised activities, of the pathways that vary most."""
    place_of = np.full(loaded.dataset.n_cases, -1)
    place_of[cases] = np.arange(len(cases))
    layers = _summing_layers(architecture)
    places = []
    blocks = []
    for batch in loaded.batches:
        own_places = place_of[batch.cases.numpy()]
        places.append(own_places[own_places >= 0])
        blocks.append(_activities(batch, architecture, layers, torch.from_numpy(own_places >= 0)))
        if sum(map(len, places)) >= _MAX_CASES:
            break
    all_places = np.concatenate(places)
    kept = all_places.argsort()[:: -(-len(all_places) // _MAX_CASES)].copy()
    activities = torch.cat(blocks)[kept]
    activities -= activities.mean(dim=0)
    sd = activities.square().mean(dim=0).sqrt()
    most_variable = sd.argsort(descending=True, stable=True)[:_MAX_ACTIVITIES]
    is_kept = np.isin(np.arange(len(cases)), all_places[kept])
    return is_kept, (activities[:, most_variable] / sd[most_variable].clamp(min=1e-12)).clamp(-_MAX_Z, _MAX_Z)


def interaction_outputs(activities: Tensor, residuals: np.ndarray, fold_of: np.ndarray) -> np.ndarray:
    """Predict (cases x outputs) of residuals, out of fold, by ridge regression on the strongest products."""
    responses = torch.from_numpy(residuals / (residuals.std() + 1e-300)).float()
    folds = [torch.from_numpy(fold_of % _N_FOLDS == fold) for fold in np.unique(fold_of % _N_FOLDS)]
    n_directions = min(_MAX_DIRECTIONS, max(responses.shape[1] - 1, 1))
    directions = responses @ torch.linalg.svd(responses, full_matrices=False).Vh[:n_directions].T
    by_fold = torch.stack([_covariances(activities[rows], directions[rows]) for rows in folds])
    outputs = torch.zeros_like(responses)
    for is_left_out, own in zip(folds, by_fold, strict=True):
        strengths = (by_fold.sum(dim=0) - own).square().sum(dim=0).triu()
        strongest = strengths.flatten().topk(min(_N_PRODUCTS, strengths.numel())).indices
        products = activities[:, strongest // len(strengths)] * activities[:, strongest % len(strengths)]
        products -= products.mean(dim=0)
        x = products[~is_left_out]
        slopes = torch.linalg.solve(x.T @ x + _N_PRODUCTS * torch.eye(x.shape[1]), x.T @ responses[~is_left_out])
        outputs[is_left_out] = products[is_left_out] @ slopes
    return (outputs / outputs.std().clamp(min=1e-30)).double().numpy()


def _covariances(activities: Tensor, directions: Tensor) -> Tensor:
    """Return (directions x activities x activities): each product's summed covariance with each direction."""
    return torch.stack(
        [activities.T @ (activities * each[:, None]) for each in (directions - directions.mean(dim=0)).T]
    )


def _summing_layers(architecture: Architecture) -> dict[str, tuple[Pattern, Tensor]]:
    """Sum each level-1 unit's features, so that independent ones give a variance of 1."""
    layers = {}
    for name, (_, hierarchy) in architecture.branches.items():
        mask = hierarchy.masks[0]
        units, features = mask.nonzero()
        weights = hierarchy.signs() / np.sqrt(np.diff(mask.indptr)[units])
        layers[name] = Pattern(torch.from_numpy(units), torch.from_numpy(features), mask.shape), Tensor(weights)
    return layers


def _activities(
    batch: Batch, architecture: Architecture, layers: dict[str, tuple[Pattern, Tensor]], is_wanted: Tensor
) -> Tensor:
    """Return the marked cases' activities in every branch and, where it passes messages, their neighbours'."""
    blocks = []
    for name, (pattern, weights) in layers.items():
        has_neighbors = architecture.branches[name].encoder.reads_graph
        block = torch.zeros(int(is_wanted.sum()), (1 + has_neighbors) * pattern.shape[0])
        blocks.append(block)
        if name not in batch.branches:
            continue
        branch = batch.branches[name]
        parts = [_ops.linear(branch.x, pattern, weights)]
        if has_neighbors:
            assert branch.graph is not None
            parts.append(mean_over_senders(parts[0], branch.graph) * branch.graph.degree[:, None].sqrt())
        slots = torch.arange(len(branch.cells)) if branch.slots is None else branch.slots
        rows = branch.own & is_wanted[slots]
        block[is_wanted.cumsum(dim=0)[slots[rows]] - 1] = torch.cat([part[rows] for part in parts], dim=1)
    return torch.cat(blocks, dim=1)
