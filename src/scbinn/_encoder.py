from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

from scbinn._messages import check_choice, check_count

Conv = Literal["gcn", "gat", "mpnn"] | None
Norm = Literal["batch", "layer"] | None


@dataclass(frozen=True)
class Encoder:
    """A description of one branch of a network: a block per level of the pathway masks.

    `dataclasses.asdict` makes it ready for JSON, and `Encoder(**fields)` restores it.

    Parameters
    ----------
    mask_key
        The key that `pp.pathway_masks` wrote.
    conv
        How a block mixes a cell with its neighbours: by graph convolution, by attention, by a learned message for each
        unit, or with `None` not at all.
    n_heads
        The number of attention heads. Each has its own copy of every unit.
    mask
        The "prior" itself, or a control: "shuffled" rewires it at random and keeps every degree, and "dense" permits
        every edge. A control's units are not pathways, and are not named as such.
    cells
        The cells that this branch reads, as a value or a list of values by column of `obs`. By default all.
    pool
        How a sample's cells are summarised, if there is a `sample_key`: by learned "attention", by their "mean" or
        "max", or by their mean and variance ("moments").
    n_embedding
        The width of what the branch hands to pooling and to the other branches. By default 32 under pooling, and else
        the top level's.
    norm
        BatchNorm, LayerNorm or neither. LayerNorm, like attention, lets a unit depend on genes outside its pathway.
    activation
        The units' nonlinearity.
    dropout
        The share of activations dropped at each level during training.
    init
        "pathway" divides each weight by the square root of its unit's fan-in, starts the first level near zero and
        the others at one. "glorot" starts them as a dense layer of the same shape would.

    Examples
    --------
    >>> Encoder(conv="gat", n_heads=3, cells={"lineage": ["CD4 T", "CD8 T"]}).norm is None
    True
    >>> Encoder.paper(conv="gcn").norm
    'batch'
    """

    mask_key: str = "reactome"
    _: KW_ONLY
    conv: Conv = "gcn"
    n_heads: int = 1
    mask: Literal["prior", "shuffled", "dense"] = "prior"
    cells: Mapping[str, Any] | None = field(default=None, hash=False)
    pool: Literal["attention", "moments", "mean", "max"] = "attention"
    n_embedding: int | None = None
    norm: Norm = None
    activation: Literal["tanh", "relu"] = "tanh"
    dropout: float = 0.3
    init: Literal["pathway", "glorot"] = "pathway"

    def __post_init__(self) -> None:
        if not isinstance(self.mask_key, str):
            raise TypeError(f"mask_key must be the key that pp.pathway_masks wrote, not {self.mask_key!r}.")
        check_choice("conv", self.conv, [None, "gcn", "gat", "mpnn"])
        check_choice("mask", self.mask, ["prior", "shuffled", "dense"])
        check_choice("pool", self.pool, ["attention", "moments", "mean", "max"])
        check_choice("norm", self.norm, [None, "batch", "layer"])
        check_choice("activation", self.activation, ["tanh", "relu"])
        check_choice("init", self.init, ["pathway", "glorot"])
        check_count("n_heads", self.n_heads)
        if self.n_embedding is not None:
            check_count("n_embedding", self.n_embedding)
        if self.n_heads > 1 and self.conv != "gat":
            raise ValueError(f"n_heads={self.n_heads} needs conv='gat', not {self.conv!r}.")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout={self.dropout!r} must be at least 0 and below 1.")
        if self.cells is not None and not (
            isinstance(self.cells, Mapping) and all(isinstance(key, str) for key in self.cells)
        ):
            raise TypeError(f"cells must map columns of obs to values, as in {{'lineage': 'T'}}, not {self.cells!r}.")
        for name in ["n_heads", "n_embedding", "dropout", "cells"]:
            object.__setattr__(self, name, _for_json(getattr(self, name)))

    @classmethod
    def paper(cls, mask_key: str = "reactome", *, conv: Conv, n_heads: int = 1, **fields: Any) -> Self:
        """Describe the original graph BINN block: masked weights, propagation, BatchNorm, ReLU and dropout.

        Its spatial GAT is `Encoder.paper(conv="gat", n_heads=3, norm="layer")`. The paper states no dropout rate
        for the blocks, and this has 0.2. Any other field can be given too.
        """
        recipe: dict[str, Any] = {"norm": "batch", "activation": "relu", "dropout": 0.2, "init": "glorot"}
        return cls(mask_key, conv=conv, n_heads=n_heads, **recipe | fields)


def _for_json(value: Any) -> Any:
    """Copy into plain Python. Parameter grids and `obs` yield NumPy's numbers and arrays."""
    if isinstance(value, Mapping):
        return {key: _for_json(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_for_json(each) for each in (sorted(value, key=str) if isinstance(value, set) else value)]
    return value.item() if hasattr(value, "item") else value
