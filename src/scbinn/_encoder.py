from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from scbinn._base.arguments import check_choice, check_count, check_share, for_json
from scbinn._base.cell_filter import plain_cells
from scbinn._base.messages import described

if TYPE_CHECKING:
    from torch import nn

Conv: TypeAlias = 'Literal["auto", "gcn", "gat", "mpnn"] | nn.Module | None'
Norm = Literal["batch", "layer"] | None
_MAX_HOPS = 1000


@dataclass(frozen=True)
class Encoder:
    """A description of one branch of a network: a block per level of the pathway masks.

    `dataclasses.asdict` makes it ready for JSON, unless `conv` is a layer, and `Encoder(**fields)` restores it.

    Parameters
    ----------
    mask_key
        The key that `pp.pathway_masks` wrote.
    linear_path
        Whether a linear model is solved, calibrated on held-out groups and written into the masks. The fields below,
        but for `cells`, describe the network beside it.
    needs_network
        Whether the model has a network even if held-out groups do not support one. Naming an operator or a control
        mask, or leaving the linear path out, asks for one too.
    conv
        How a block mixes a cell with its neighbours: by graph convolution, by attention, by a learned message for each
        unit, by a layer of PyTorch Geometric that `nn.PyGPropagation` accepts, or with `None` not at all. "auto" does
        not ask for a network. It is `None` without a graph. For the cells of a tissue it is `None` too, and the
        network's cell states are averaged at the scales of `hops`. Else it is "gcn".
    hops
        The scales at which a model of cells reads the graph, each with weights of its own beside the cell's. "auto" is
        (1, 6, 36) in a tissue, (1, 3) in another graph, and none with `conv=None`.
    n_heads
        The number of attention heads. Each has its own copy of every unit.
    keep_own
        Whether each unit of a GCN learns how much to take from the cell itself, and not from the neighbourhood's mean.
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
    head
        With one branch and no pooling: a "linear" map to the outputs, or an "mlp" beside it, so that pathways interact.
    norm
        BatchNorm, LayerNorm or neither. LayerNorm, like attention, lets a unit depend on genes outside its pathway.
    activation
        The units' nonlinearity.
    dropout
        The share of activations dropped at each level during training.
    gene_dropout
        The share of features dropped in each step. By default 0.3 where cell states are averaged, and else none.
    cell_dropout
        The share of a sample's cells that pooling leaves out in each step, so that it cannot memorise a few.
    init
        "pathway" divides each weight by the square root of its unit's fan-in, starts the first level near 0.05 and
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
    linear_path: bool = True
    needs_network: bool = False
    conv: Conv = "auto"
    hops: Literal["auto"] | Sequence[int] = "auto"
    n_heads: int = 1
    keep_own: bool = True
    mask: Literal["prior", "shuffled", "dense"] = "prior"
    cells: Mapping[str, Any] | None = field(default=None, hash=False)
    pool: Literal["attention", "moments", "mean", "max"] = "attention"
    n_embedding: int | None = None
    head: Literal["mlp", "linear"] = "mlp"
    norm: Norm = None
    activation: Literal["tanh", "relu"] = "tanh"
    dropout: float = 0.2
    gene_dropout: float | None = None
    cell_dropout: float = 0.5
    init: Literal["pathway", "glorot"] = "pathway"

    def __post_init__(self) -> None:
        if not isinstance(self.mask_key, str):
            raise TypeError(f"mask_key must be the key that pp.pathway_masks wrote, not {described(self.mask_key)}.")
        check_choice("linear_path", self.linear_path, [True, False])
        check_choice("needs_network", self.needs_network, [True, False])
        if not callable(self.conv):
            check_choice("conv", self.conv, [None, "auto", "gcn", "gat", "mpnn"])
        elif isinstance(self.conv, type) or not hasattr(self.conv, "state_dict"):
            raise TypeError(
                f"conv must be a name or a built layer, such as SAGEConv(1, 1), not {described(self.conv)}."
            )
        check_choice("mask", self.mask, ["prior", "shuffled", "dense"])
        check_choice("pool", self.pool, ["attention", "moments", "mean", "max"])
        check_choice("keep_own", self.keep_own, [True, False])
        check_choice("head", self.head, ["mlp", "linear"])
        check_choice("norm", self.norm, [None, "batch", "layer"])
        check_choice("activation", self.activation, ["tanh", "relu"])
        check_choice("init", self.init, ["pathway", "glorot"])
        check_count("n_heads", self.n_heads)
        if self.n_embedding is not None:
            check_count("n_embedding", self.n_embedding)
        if self.n_heads > 1 and self.conv != "gat":
            raise ValueError(f"n_heads={self.n_heads} needs conv='gat', not {self.conv!r}.")
        check_share("dropout", self.dropout)
        check_share("cell_dropout", self.cell_dropout)
        check_share("gene_dropout", self.gene_dropout or 0)
        plain_cells(self.cells)
        for name, value in vars(self).items():
            object.__setattr__(self, name, value if callable(value) else for_json(value))
        if self.hops != "auto":
            object.__setattr__(self, "hops", _checked_hops(self.hops))

    @property
    def conv_name(self) -> str | None:
        """The `conv`, or the class of a layer."""
        return self.conv if self.conv is None or isinstance(self.conv, str) else type(self.conv).__name__

    @property
    def reads_graph(self) -> bool:
        """Whether it uses the setup's graph, if there is one."""
        return self.conv is not None or self.hops not in ("auto", ())

    @classmethod
    def paper(cls, mask_key: str = "reactome", *, conv: Conv, n_heads: int = 1, **fields: Any) -> Self:
        """Describe the original graph BINN block: masked weights, propagation, BatchNorm, ReLU and dropout.

        Its spatial GAT is `Encoder.paper(conv="gat", n_heads=3, norm="layer")`. The paper states no dropout rate
        for the blocks, and this has 0.2.

        Parameters
        ----------
        mask_key, conv, n_heads
            As in `Encoder`.
        fields
            Any other field, in place of the paper's.
        """
        block: dict[str, Any] = {"norm": "batch", "activation": "relu", "dropout": 0.2, "init": "glorot"}
        nothing_else: dict[str, Any] = {
            "linear_path": False,
            "hops": (),
            "keep_own": False,
            "head": "linear",
            "cell_dropout": 0.0,
        }
        return cls(mask_key, conv=conv, n_heads=n_heads, **block | nothing_else | fields)


def _checked_hops(hops: object) -> tuple[int, ...]:
    if not isinstance(hops, list | tuple | range):
        raise TypeError(f"hops must be 'auto' or a list of numbers, such as [1, 6, 36], not {described(hops)}.")
    for count in hops:
        check_count("hops", count)
    if max(hops, default=0) > _MAX_HOPS:
        raise ValueError(f"hops={max(hops):,} is more than {_MAX_HOPS:,}, and each takes a pass over the graph.")
    return tuple(sorted(set(hops)))
