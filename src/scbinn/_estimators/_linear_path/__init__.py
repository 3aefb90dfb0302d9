"""The linear part of a network: solved directly, chosen on inner folds, and written into the masks.

`_design` gives the forms of the data, `_least_squares` those of the labels, `_ridge` solves them, `_stacking` weighs
the solutions, and `_routing` shares each gene's weight out among its pathways. `_fit` joins these steps, and `_layer`
is the result in the forward pass.
"""

from ._design import Design, LoadedDesign, TableDesign
from ._fit import LinearFit, fit_linear_paths
from ._layer import LinearPath, mean_over_senders
from ._routing import NullModel, shares_by_evidence, write_routes

__all__ = [
    "Design",
    "LinearFit",
    "LinearPath",
    "LoadedDesign",
    "NullModel",
    "TableDesign",
    "fit_linear_paths",
    "mean_over_senders",
    "shares_by_evidence",
    "write_routes",
]
