from dataclasses import KW_ONLY, dataclass
from typing import Literal, Self

from scbinn._messages import check_choice, check_count

Conv = Literal["gcn", "gat"] | None
Norm = Literal["batch", "layer"] | None


@dataclass(frozen=True)
class Encoder:
    """A description of a network: a block per level of the pathway masks.

    `dataclasses.asdict` makes it ready for JSON, and `Encoder(**fields)` restores it.

    Parameters
    ----------
    mask_key
        The key that `pp.pathway_masks` wrote.
    conv
        How a block mixes a cell with its neighbours: by graph convolution, by attention, or with `None` not at all.
    n_heads
        The number of attention heads. Each has its own copy of every unit.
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
    >>> Encoder(conv="gat", n_heads=3).norm is None
    True
    >>> Encoder.paper(conv="gcn").norm
    'batch'
    """

    mask_key: str = "reactome"
    _: KW_ONLY
    conv: Conv = "gcn"
    n_heads: int = 1
    norm: Norm = None
    activation: Literal["tanh", "relu"] = "tanh"
    dropout: float = 0.3
    init: Literal["pathway", "glorot"] = "pathway"

    def __post_init__(self) -> None:
        if not isinstance(self.mask_key, str):
            raise TypeError(f"mask_key must be the key that pp.pathway_masks wrote, not {self.mask_key!r}.")
        check_choice("conv", self.conv, [None, "gcn", "gat"])
        check_choice("norm", self.norm, [None, "batch", "layer"])
        check_choice("activation", self.activation, ["tanh", "relu"])
        check_choice("init", self.init, ["pathway", "glorot"])
        check_count("n_heads", self.n_heads)
        if self.n_heads > 1 and self.conv != "gat":
            raise ValueError(f"n_heads={self.n_heads} needs conv='gat', not {self.conv!r}.")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout={self.dropout!r} must be at least 0 and below 1.")
        # NumPy's numbers, as a parameter grid yields them, are not JSON.
        object.__setattr__(self, "n_heads", int(self.n_heads))
        object.__setattr__(self, "dropout", float(self.dropout))

    @classmethod
    def paper(
        cls, mask_key: str = "reactome", *, conv: Conv, n_heads: int = 1, norm: Norm = "batch", dropout: float = 0.2
    ) -> Self:
        """Describe the original graph BINN block: masked weights, propagation, normalisation, ReLU and dropout.

        Its spatial GAT is `Encoder.paper(conv="gat", n_heads=3, norm="layer")`. The paper states no dropout rate
        for the blocks.
        """
        return cls(mask_key, conv=conv, n_heads=n_heads, norm=norm, activation="relu", dropout=dropout, init="glorot")
