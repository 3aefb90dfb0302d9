"""What cell types' shares and contacts add, as nodes beside the genes and pathways, so that every level adds up."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from torch import Tensor

from scbinn._anndata.labels import Label
from scbinn._anndata.slots import ABUNDANCE, OF_CELL_TYPES


def type_nodes(kind: str, branch: str, cell_types: Sequence[Label], **columns: np.ndarray) -> pd.DataFrame:
    """List a level-0 node for each cell type, or else each pair. `columns` are by type, or (types x types)."""
    ids = [*map(str, cell_types), ""]
    names = [*ids[:-1], "untyped cells"]
    if kind == ABUNDANCE:
        rows = [(f"{kind}:{own}", f"Share of {name}") for own, name in zip(ids, names, strict=True)]
    else:
        pairs = combinations_with_replacement(range(len(ids)), 2)
        rows = [(f"{kind}:{ids[a]}:{ids[b]}", f"Contacts of {names[a]} with {names[b]}") for a, b in pairs]
        columns = {title: (both + np.tril(both, -1).T)[np.triu_indices(len(ids))] for title, both in columns.items()}
    return pd.DataFrame(rows, columns=["id", "name"]).assign(level=0, branch=branch, **columns)


def with_cell_types(
    scores: pd.DataFrame,
    flows: pd.DataFrame,
    of_types: Mapping[tuple[str, str], Tensor],
    cell_types: Sequence[Label],
    output: str,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add the nodes of each kind and branch, which flow into one unit that is passed on to the `output`."""
    levels = np.arange(1, scores["level"].max() + 1)
    node_tables = [scores]
    edge_tables = [flows]
    for (kind, branch), credit in of_types.items():
        nodes = type_nodes(kind, branch, cell_types, score=credit.numpy())
        nodes = nodes[nodes["score"] != 0].assign(modality="", annotated=True, n_features=1)
        if nodes.empty:
            continue
        total = nodes["score"].sum()
        unit = {"id": kind, "name": OF_CELL_TYPES[kind], "modality": "", "annotated": True, "n_features": len(nodes)}
        node_tables += [nodes, pd.DataFrame({"level": levels, **unit, "branch": branch, "score": total})]
        inflows = {"level": 0, "source": nodes["id"], "target": kind, "flow": nodes["score"]}
        targets = [kind] * (len(levels) - 1) + [output]
        outflows = {"level": levels, "source": kind, "target": targets, "flow": total}
        edge_tables += [pd.DataFrame({"branch": branch, **inflows}), pd.DataFrame({"branch": branch, **outflows})]
    return pd.concat(node_tables, ignore_index=True), pd.concat(edge_tables, ignore_index=True)
