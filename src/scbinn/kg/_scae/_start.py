"""The modules that the prototypes start from: modularity proposes them, and description length merges them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from scbinn.kg._grouping import membership
from scbinn.kg._leiden import leiden
from scbinn.kg._sbm._length import as_graph, count, length

_UNIT_SIZE = 14_000  # The nodes at which a kNN graph gets the resolution that was asked for.
_MIN_SCALE = 0.55
_PATIENCE = 12


def first_modules(
    affinity: sparse.csr_array,
    layers: Sequence[sparse.csr_array],
    text: np.ndarray | None,
    resolution: float,
    capacity: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each node's module, or -1 if that is not among the `capacity` largest."""
    # A kNN graph has communities at every scale, and a larger one bears finer ones.
    scale = 1 if text is None else max(_MIN_SCALE, (affinity.shape[0] / _UNIT_SIZE) ** (1 / 3))
    modules = leiden(affinity, resolution * scale, rng, vote=True)
    kept = np.argsort(-np.bincount(modules), kind="stable")[:capacity]
    places = np.full(modules.max() + 1, -1)
    places[kept] = np.arange(len(kept))
    modules = places[modules]
    # Asking for finer modules is asking for more than the data insists on.
    return modules if resolution > 1 else _merged(modules, affinity, layers, text)


def _merged(
    modules: np.ndarray, affinity: sparse.csr_array, layers: Sequence[sparse.csr_array], text: np.ndarray | None
) -> np.ndarray:
    """Merge the most tightly joined pair again and again, and keep the partition with the shortest description."""
    graph, n = as_graph(layers), modules.max() + 1
    members = membership(modules, n)
    between, names = (members @ affinity @ members.T).toarray(), np.append(np.arange(n), -1)

    def nats() -> float:
        blocks = np.unique(names[modules], return_inverse=True)[1]
        return length(graph, count(graph, blocks)) + (0 if text is None else _text_nats(text, blocks))

    best, shortest, n_worse = names.copy(), nats(), 0
    while n_worse < _PATIENCE:
        volumes = between.sum(axis=1) + 1e-9
        tightness = np.triu(between / np.outer(volumes, volumes), k=1)
        if not tightness.any():
            break
        kept, gone = np.unravel_index(tightness.argmax(), tightness.shape)
        names[names == gone] = kept
        for side in (between, between.T):
            side[kept] += side[gone]
            side[gone] = 0
        if (found := nats()) < shortest:
            best, shortest, n_worse = names.copy(), found, 0
        else:
            n_worse += 1
    return np.where(modules < 0, -1, np.unique(best[:-1], return_inverse=True)[1][modules])


def _text_nats(text: np.ndarray, blocks: np.ndarray) -> float:
    """Describe the text as a mean for each block, with one variance around them."""
    known = text.any(axis=1)
    members, n = membership(np.where(known, blocks, -1), blocks.max() + 1), max(known.sum(), 1)
    sizes = np.maximum(members.sum(axis=1), 1)
    residual = n - (np.square(members @ text).sum(axis=1) / sizes).sum()  # Rows have unit length.
    return float(text.shape[1] / 2 * (known.sum() * np.log(max(residual / n, 1e-6)) + np.log1p(sizes).sum()))
