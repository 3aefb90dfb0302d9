"""A predictor's outputs from the genes, with batches aligned or not, and with features imputed or not."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scbinn._batching import Batches, LoadedData
from scbinn._data import LowRank, Preprocessor

from ._network import outputs_of
from ._predictor import Predictor


class GeneOutputs(NamedTuple):
    """(cases x outputs) before the output scale, with NaN for the cases that were not predicted.

    `unaligned` has the same from values whose batches were left where they were, if there are batches.
    """

    aligned: np.ndarray
    unaligned: np.ndarray | None = None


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
