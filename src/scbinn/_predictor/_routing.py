"""Sharing each gene's weight out among its pathways, which changes no prediction, by the evidence for each.

A gene's *credit* is what it adds to telling a class apart. Noise alone would give it an *expected* credit, and the rest
is its excess. A term's evidence is a z-score, which does not grow with its size: `sum(excess) / sqrt(sum(variance))`.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from scbinn._priors import Hierarchy

from ._linear_path import LinearPath

# Credits have a long tail, and one gene must not make a term. So a term's variance starts at that of a few average
# genes, and a gene's own excess adds to it, which holds the z-score of a lone gene below 1 / sqrt(0.05) = 4.5.
_MIN_SIZE = 5
_OUTLIER_SHARE = 0.05
_MIN_EVIDENCE = 2.0
_MAX_WINNERS = 100


class NullModel(NamedTuple):
    """Each feature's `expected` credit and its `variance`, and the `least_variance` that a term has besides."""

    expected: np.ndarray
    variance: np.ndarray
    least_variance: float

    @classmethod
    def of(cls, credit: np.ndarray, noise: np.ndarray, hierarchy: Hierarchy) -> Self:
        """Share the credit of the pathways' genes out in proportion to their `noise`, and see how far off that is."""
        is_compared = (hierarchy.pathway_counts() > 0) & (noise > 0)
        if not is_compared.any():
            return cls(np.zeros(len(credit)), np.zeros(len(credit)), 1.0)
        expected = noise * max(credit[is_compared].sum(), 0) / noise[is_compared].sum()
        squares = (credit - expected) ** 2
        mean_square = squares[is_compared].mean() or 1.0
        return cls(expected, (noise > 0) * mean_square + _OUTLIER_SHARE * squares, _MIN_SIZE * mean_square)

    def evidence(self, members: sparse.csr_array, credit: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
        """Return the z-score of each of (terms x features), over the features that are `counted`."""
        excess = members @ ((credit - self.expected) * counted)
        return excess / np.sqrt(members @ (self.variance * counted) + self.least_variance)


def write_routes(path: LinearPath, hierarchy: Hierarchy, credits: np.ndarray, noise: np.ndarray) -> None:
    """Set the routes from (features x scores) of credit. With one score, all classes have the same evidence."""
    path.noise.copy_(torch.from_numpy(noise * hierarchy.is_wired()))
    for code, credit in enumerate(np.broadcast_to(credits, (len(noise), len(path.routes))).T):
        null = NullModel.of(credit, path.noise.double().numpy(), hierarchy)
        path.routes[code] = torch.from_numpy(np.concatenate(shares_by_evidence(hierarchy, credit, null)))


def shares_by_evidence(hierarchy: Hierarchy, credit: np.ndarray, null: NullModel) -> list[np.ndarray]:
    """Return, by mask, each edge's share of what leaves its source."""
    shares = [_gene_shares(hierarchy, credit, null)]
    for mask, reach in zip(hierarchy.masks[1:], hierarchy.reaches()[1:], strict=True):
        shares.append(_parent_shares(mask, null.evidence(reach, credit)))
    return shares


def _gene_shares(hierarchy: Hierarchy, credit: np.ndarray, null: NullModel) -> np.ndarray:
    """Let the term with the most evidence take its genes, and ask again. Genes that are left are split evenly."""
    mask = hierarchy.masks[0]
    members = mask.astype(float)
    is_pathway = hierarchy.units(1)["annotated"].to_numpy()
    owner = np.full(len(credit), -1)
    for _ in range(_MAX_WINNERS):
        evidence = np.where(is_pathway, null.evidence(members, credit, owner < 0), 0)
        winner = evidence.argmax()
        if evidence[winner] < _MIN_EVIDENCE:
            break
        genes = mask.indices[mask.indptr[winner] : mask.indptr[winner + 1]]
        owner[genes[owner[genes] < 0]] = winner
    units, genes = mask.nonzero()
    return np.where(owner[genes] < 0, 1 / np.bincount(genes)[genes], owner[genes] == units)


def _parent_shares(mask: sparse.csr_array, evidence: np.ndarray) -> np.ndarray:
    """Split each unit's flow by a softmax of its parents' evidence."""
    parents, children = mask.nonzero()
    best = np.full(mask.shape[1], -np.inf)
    np.maximum.at(best, children, evidence[parents])
    odds = np.exp(evidence[parents] - best[children])
    return odds / np.bincount(children, odds)[children]
