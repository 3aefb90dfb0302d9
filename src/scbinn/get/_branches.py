from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scbinn._base.cell_filter import cells_in_words
from scbinn._base.messages import described

if TYPE_CHECKING:
    from scbinn.model import BINN


def branches(model: "BINN") -> pd.DataFrame:
    """Describe a model's branches. Those of a trained one are as feature selection left them.

    Parameters
    ----------
    model
        A `model.BINN`, trained or not.

    Returns
    -------
    A row per branch: the `cells` that it reads, in words; its encoder's `mask_key`, `mask`, `conv`, `hops`, `n_heads`
    and `linear_path`; `n_features`; the `widths` of its levels, for one head; whether the model has a `network`;
    `n_embedding`, which is missing if there is nothing to fuse; and `pool`, which is missing unless cells are pooled
    into samples. A linear model has no `conv`, and pools by the mean.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> model = sb.model.BINN(adata, {"T": sb.Encoder(conv=None, cells={"lineage": "T"})})
    >>> sb.get.branches(model).loc["T", "cells"]
    'lineage: T'
    """
    predictor = getattr(model, "module", None)
    if predictor is None or not hasattr(model, "task"):  # Importing BINN would load torch.
        raise TypeError(f"model must be a BINN, from sb.tl.train or BINN.load, not {described(model)}.")
    if model.task is None:
        raise ValueError("Only a model with a label has branches. This one has model.programs.")
    rows = {}
    network = predictor.network
    is_pooled = predictor.architecture.pooled
    for place, (name, (encoder, hierarchy)) in enumerate(predictor.architecture.branches.items()):
        if network is None:
            encoder = replace(encoder, conv=None, n_heads=1, pool="mean")
        rows[name] = {
            "cells": cells_in_words(encoder.cells) or ("all cells" if is_pooled else "all rows"),
            **{field: getattr(encoder, field) for field in ["mask_key", "mask"]},
            "conv": encoder.conv_name,
            **{field: getattr(encoder, field) for field in ["hops", "n_heads", "linear_path"]},
            "n_features": np.count_nonzero(hierarchy.is_wired()),
            "widths": tuple(mask.shape[0] for mask in hierarchy.masks),
            "network": network is not None,
            "n_embedding": None if network is None or network.fusion is None else network.heads[place].out_features,
            "pool": encoder.pool if is_pooled else None,
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("branch")
