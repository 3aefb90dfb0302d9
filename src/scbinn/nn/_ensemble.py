from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ._pooling import AttentionPooling, MaxPooling, MeanPooling, MomentsPooling

_POOLINGS = {"attention": AttentionPooling, "moments": MomentsPooling, "mean": MeanPooling, "max": MaxPooling}
_POOLED_WIDTH = _HEAD_WIDTH = 32


class Ensemble(nn.Module):
    """Named encoders side by side: a linear embedding head on each, optional pooling, and a fusion MLP.

    The MLP also gets a presence bit per branch, and zeros as the embedding of a branch that a row lacks. A single
    encoder without pooling has nothing to fuse, and its head gives the outputs.

    Parameters
    ----------
    encoders
        Modules that return (cells x features). Each, or its last layer, must have `out_features`.
    n_outputs
        The number of logits or values.
    pool
        "attention", "moments", "mean" or "max" to pool cells into samples, or one of those by name.
    n_embedding
        The width of the embeddings, or one by name. By default 32 under pooling, and else the encoder's own.
    n_hidden, dropout
        The MLP's hidden layer.
    head
        With nothing to fuse, "mlp" puts a small hidden layer beside the linear head, so that features can interact.

    Examples
    --------
    >>> ensemble = Ensemble({"T": nn.Linear(5, 4), "B": nn.Linear(5, 4)}, n_outputs=2, pool="attention")
    >>> cells = {"T": torch.rand(3, 5), "B": torch.rand(2, 5)}
    >>> donors = {"T": torch.tensor([0, 0, 1]), "B": torch.tensor([1, 1])}
    >>> ensemble(cells, donors).shape
    torch.Size([2, 2])
    """

    def __init__(
        self,
        encoders: Mapping[str, nn.Module],
        n_outputs: int,
        *,
        pool: str | Mapping[str, str] | None = None,
        n_embedding: int | Mapping[str, int | None] | None = None,
        n_hidden: int = 128,
        dropout: float = 0.3,
        head: Literal["linear", "mlp"] = "linear",
    ) -> None:
        super().__init__()
        if not isinstance(encoders, Mapping) or not encoders:
            raise TypeError("encoders must map at least one name to a module.")
        # Lists, since a ModuleDict refuses names with a dot, and such as "train".
        self.names, self.pooled = list(encoders), pool is not None
        self.encoders, self.heads, self.pools = nn.ModuleList(encoders.values()), nn.ModuleList(), nn.ModuleList()
        self.widths: list[int] = []  # of what each branch hands to the fusion
        alone = len(encoders) == 1 and not self.pooled
        for name, encoder in encoders.items():
            kind, width = (each[name] if isinstance(each, Mapping) else each for each in (pool, n_embedding))
            if self.pooled and kind not in _POOLINGS:
                raise ValueError(f"pool={kind!r} is not one of {', '.join(map(repr, _POOLINGS))}.")
            n_top = _out_features(name, encoder)
            n_embedded = n_outputs if alone else int(width or (_POOLED_WIDTH if self.pooled else n_top))
            self.heads.append((_BentHead if alone and head == "mlp" else nn.Linear)(n_top, n_embedded))
            if self.pooled:
                self.pools.append(pooling := _POOLINGS[str(kind)](n_embedded))
            self.widths.append(pooling.out_features if self.pooled else n_embedded)
        self.fusion = None if alone else _Fusion(sum(self.widths), len(encoders), n_hidden, dropout, n_outputs)

    def forward(
        self, inputs: Mapping[str, Any], index: Mapping[str, Tensor | None] | None = None, n_rows: int | None = None
    ) -> Tensor:
        """Return (rows x outputs).

        Parameters
        ----------
        inputs
            Each encoder's argument, or a tuple of them such as `(x, graph)`. A branch without cells can be left out.
        index
            For each branch, the output row of each of its cells: its sample, under pooling. A cell at -1 only passes
            messages. Without an index, cell i is row i.
        n_rows
            The number of output rows. By default as many as the index reaches.
        """
        if not inputs or not set(inputs) <= set(self.names):
            raise ValueError(f"inputs has the names {list(inputs)}, and the branches are {self.names}.")
        arguments = {name: each if isinstance(each, tuple) else (each,) for name, each in inputs.items()}
        return self.fuse({name: self.encoder(name)(*each) for name, each in arguments.items()}, index, n_rows)

    def encoder(self, name: str) -> Any:
        """Return a branch's encoder."""
        return self.encoders[self.names.index(name)]

    def fuse(
        self, encoded: Mapping[str, Tensor], index: Mapping[str, Tensor | None] | None = None, n_rows: int | None = None
    ) -> Tensor:
        """Do all that follows the encoders."""
        rows = {name: None if index is None else index[name] for name in encoded}
        if self.pooled and any(each is None for each in rows.values()):
            raise ValueError("Pooling needs an index: the sample of each cell, for each branch.")
        if self.fusion is None and rows[self.names[0]] is None:
            return self.heads[0](encoded[self.names[0]])
        if n_rows is None:
            n_rows = max(
                len(encoded[name]) if at is None else max(at.tolist(), default=-1) + 1 for name, at in rows.items()
            )
        like = next(iter(encoded.values()))
        embeddings, present = [], like.new_zeros(n_rows + 1, len(self.names))
        for place, (name, head, width) in enumerate(zip(self.names, self.heads, self.widths, strict=True)):
            if name not in encoded:
                embeddings.append(like.new_zeros(n_rows, width))
            elif (at := rows[name]) is None:
                embeddings.append(head(encoded[name]))
                present[:, place] = 1
            else:
                z, at = head(encoded[name]), at.where(at >= 0, n_rows)
                placed = (
                    self.pools[place](z, at, n_rows + 1)
                    if self.pooled
                    else z.new_zeros(n_rows + 1, width).index_copy(0, at, z)
                )
                embeddings.append(placed[:-1])
                present[at, place] = 1
        return embeddings[0] if self.fusion is None else self.fusion(torch.cat(embeddings, dim=1), present[:-1])

    def attention(self, name: str, encoded: Tensor, samples: Tensor) -> Tensor:
        """Return the pooling weight of each of a branch's cells, given its encoder's output for them."""
        place = self.names.index(name)
        if not (self.pooled and isinstance(pool := self.pools[place], AttentionPooling)):
            raise ValueError(f"The branch {name!r} does not pool by attention.")
        return pool.weights(self.heads[place](encoded), samples, int(samples.max()) + 1)


class _BentHead(nn.Linear):
    def __init__(self, n_features: int, n_outputs: int) -> None:
        super().__init__(n_features, n_outputs)
        # All features start equally loud, or chance would decide which pathways learn first.
        self.weight.data.sign_().div_(n_features**0.5)
        if n_outputs == 2:
            self.weight.data[0] = -self.weight.data[1]
        self.bend = nn.Sequential(nn.Linear(n_features, _HEAD_WIDTH), nn.ReLU(), nn.Linear(_HEAD_WIDTH, n_outputs))

    def forward(self, h: Tensor) -> Tensor:
        return super().forward(h) + self.bend(h)


class _Fusion(nn.Module):
    def __init__(self, n_features: int, n_branches: int, n_hidden: int, dropout: float, n_outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(n_features, n_hidden)
        self.absence = nn.Parameter(torch.zeros(n_branches, n_hidden))
        self.output = nn.Sequential(nn.ReLU(), nn.Dropout(dropout), nn.Linear(n_hidden, n_outputs))

    def forward(self, embeddings: Tensor, present: Tensor) -> Tensor:
        # Weighing absence, not presence, leaves the weight at zero if no training row lacked the branch.
        return self.output(self.hidden(embeddings) + (1 - present) @ self.absence)


def _out_features(name: str, encoder: nn.Module) -> int:
    for module in [encoder, *reversed(list(encoder.modules()))]:
        if isinstance(width := getattr(module, "out_features", None), int):
            return width
    raise ValueError(f"The encoder {name!r} does not tell its width. Give it an attribute out_features.")
