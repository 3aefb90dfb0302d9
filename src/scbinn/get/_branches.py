from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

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
    A row per branch: the `cells` that it reads, in words; its encoder's `mask_key`, `mask`, `conv` and `n_heads`;
    `n_features`; the `widths` of its levels, for one head; `n_embedding`, which is missing if there is nothing to
    fuse; and `pool`, which is missing unless cells are pooled into samples.
    """
    if not hasattr(model, "_state"):  # Importing BINN would load torch.
        raise TypeError(f"model must be a BINN, from sb.tl.train or BINN.load, not a {type(model).__name__}.")
    design, network, rows = (model._state.fitted or model._state).design, model.module, {}
    for (name, (encoder, hierarchy)), head in zip(design.branches.items(), network.heads, strict=True):
        cells = [f"{key}: {', '.join(map(str, np.ravel(values)))}" for key, values in (encoder.cells or {}).items()]
        rows[name] = {
            "cells": "; ".join(cells) or "all cells",
            **{field: getattr(encoder, field) for field in ["mask_key", "mask", "conv", "n_heads"]},
            "n_features": np.count_nonzero(hierarchy.masks[0].sum(axis=0)),
            "widths": tuple(mask.shape[0] for mask in hierarchy.masks),
            "n_embedding": None if network.fusion is None else head.out_features,
            "pool": encoder.pool if design.pooled else None,
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("branch")
