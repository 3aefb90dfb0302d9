"""A predictor's outputs from the genes, with batches aligned or not, and with features imputed or not."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scbinn._batching import Batch, Batches, LoadedData
from scbinn._data import LowRank, Preprocessor

from ._architecture import NETWORK
from ._network import Network
from ._predictor import Predictor


class GeneOutputs(NamedTuple):
    """(cases x outputs) before the output scale, with NaN for the cases that were not predicted.

    `unaligned` has the same from values whose batches were left where they were, if there are batches.
    """

    aligned: np.ndarray
    unaligned: np.ndarray | None = None


def gathered(compute: Callable[[Batch], dict[str, Tensor]], batches: Batches, n_cases: int) -> dict[str, Tensor]:
    """Join what is computed for each batch's cases, with zeros for the others."""
    of_all: dict[str, Tensor] = {}
    for batch in batches:
        for name, part in compute(batch).items():
            if name not in of_all:
                of_all[name] = part.new_zeros(n_cases, *part.shape[1:])
            of_all[name][batch.cases.to(part.device)] = part
    return of_all


@torch.no_grad()
def outputs_of(predictor: Predictor, batches: Batches, n_cases: int) -> np.ndarray:
    """Return (cases x outputs), with NaN for the cases that the batches lack."""
    predictor.eval()
    parts = gathered(lambda batch: predictor(batch.to(predictor.device)), batches, n_cases)
    if not parts:
        return np.full((n_cases, predictor.n_outputs), np.nan)
    return _where_loaded(predictor.add_up(predictor.mixed(parts, batches.neighborhoods)), batches)


@torch.no_grad()
def network_outputs(network: Network, batches: Batches, n_cases: int) -> np.ndarray:
    """Do the same for a network alone."""
    network.eval()
    parts = gathered(lambda batch: {NETWORK: network.by_case(batch.to(network.device))}, batches, n_cases)
    return _where_loaded(network.finish(network.mixed(parts[NETWORK], batches.neighborhoods.get(NETWORK))), batches)


def _where_loaded(outputs: Tensor, batches: Batches) -> np.ndarray:
    return np.where(batches.has_cases(len(outputs))[:, None], outputs.cpu().double().numpy(), np.nan)


def gene_outputs(
    predictor: Predictor, loaded: LoadedData, preprocessor: Preprocessor, *, unaligned: bool
) -> GeneOutputs:
    """Run a predictor on some cases and, if `unaligned` and there are batches, on the same without alignment."""

    def run(batches: Batches) -> np.ndarray:
        return outputs_of(predictor, batches, loaded.dataset.n_cases)

    if not unaligned or preprocessor.batches is None:
        return GeneOutputs(run(loaded.batches))
    zscores = preprocessor.zscores(loaded.dataset)
    low_rank = LowRank.sum([loaded.batches.low_rank, zscores.misalignment()], zscores.shape)
    return GeneOutputs(run(loaded.batches), run(replace(loaded.batches, low_rank=low_rank)))


def as_measured(loaded: LoadedData, preprocessor: Preprocessor) -> LoadedData:
    """Put the imputed features back at their training mean."""
    zscores = preprocessor.zscores(loaded.dataset)
    if not zscores.imputed:
        return loaded
    return loaded._replace(batches=replace(loaded.batches, low_rank=replace(zscores, imputed=()).low_rank))
