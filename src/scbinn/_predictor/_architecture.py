"""What a model is, before it has weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from scbinn._base.arguments import check_count, check_share
from scbinn._base.cell_filter import plain_cells
from scbinn._base.hashing import fingerprint
from scbinn._batching import MemoryEstimate, Neighborhoods
from scbinn._data import Coverage, Dataset, Features, Scope, Setup
from scbinn._encoder import Encoder
from scbinn._priors import Hierarchy
from scbinn.nn._pyg import reach, settings

from ._controls import control_hierarchy

_LAYER_COPIES = 8
NETWORK = ""  # Its name among a model's parts. The linear paths have those of their branches, which are never empty.


@dataclass(frozen=True)
class ModelOptions:
    """What `BINN` takes besides the encoders."""

    n_hidden: int = 128
    fusion_dropout: float = 0.3

    def __post_init__(self) -> None:
        check_count("n_hidden", self.n_hidden)
        check_share("fusion_dropout", self.fusion_dropout)
        # Parameter grids yield NumPy's numbers, which JSON cannot hold.
        object.__setattr__(self, "n_hidden", int(self.n_hidden))
        object.__setattr__(self, "fusion_dropout", float(self.fusion_dropout))


class Branch(NamedTuple):
    """An encoder and its units. The first mask has a column for every feature of the model."""

    encoder: Encoder
    hierarchy: Hierarchy

    @property
    def hops(self) -> tuple[int, ...]:
        """The scales that it reads beside the cell's own."""
        assert isinstance(self.encoder.hops, tuple)
        return self.encoder.hops

    @property
    def reach(self) -> int:
        """The number of hops over which its blocks pass messages."""
        conv = self.encoder.conv
        return self.hierarchy.n_levels * (reach(conv) if callable(conv) else bool(conv))


@dataclass(frozen=True, eq=False)
class Architecture:
    """A network's inputs, its branches by name, and what joins them.

    Attributes
    ----------
    features
        By modality, in the order of the first masks' columns.
    pooled
        Whether cells are pooled into samples.
    priors
        The release and settings behind each mask key.
    needs_network
        Whether the user asked for something that only a network has. If not, held-out cases decide on one.
    is_tissue
        Whether the graph is spatial.
    """

    features: dict[str, Features]
    branches: Mapping[str, Branch]
    pooled: bool
    options: ModelOptions
    priors: dict[str, dict[str, Any]]
    needs_network: bool
    is_tissue: bool

    @property
    def n_features(self) -> int:
        """The number of inputs."""
        return sum(len(features.names) for features in self.features.values())

    @property
    def in_pathway(self) -> np.ndarray:
        """Whether any branch has each feature in a pathway."""
        return np.logical_or.reduce([hierarchy.pathway_counts() > 0 for _, hierarchy in self.branches.values()])

    @property
    def n_levels(self) -> int:
        """The depth of the deepest branch."""
        return max(branch.hierarchy.n_levels for branch in self.branches.values())

    @property
    def passes_messages(self) -> bool:
        """Whether any branch needs a graph."""
        return any(branch.encoder.reads_graph for branch in self.branches.values())

    @property
    def linear_branches(self) -> list[str]:
        """The names of the branches that have a linear path."""
        return [name for name, branch in self.branches.items() if branch.encoder.linear_path]

    @property
    def reads_cell_types(self) -> bool:
        """Whether it tells composition from state."""
        return self.pooled and bool(self.linear_branches)

    @property
    def reads_arrangement(self) -> bool:
        """Whether it also tells which types lie side by side."""
        return self.reads_cell_types and self.is_tissue and self.passes_messages

    @property
    def state_hops(self) -> tuple[int, ...]:
        """The scales at which a network averages its cell states. One whose blocks pass messages has none."""
        if any(branch.encoder.conv for branch in self.branches.values()):
            return ()
        return tuple(sorted(set.intersection(*(set(branch.hops) for branch in self.branches.values()))))

    @property
    def has_scales(self) -> bool:
        """Whether any branch reads the graph at scales."""
        return any(branch.hops for branch in self.branches.values())

    @property
    def reads_regions(self) -> bool:
        """Whether those are the scales of a tissue."""
        return self.is_tissue and self.has_scales

    def n_variants(self, name: str, n_types: int) -> int:
        """Count a linear path's sets of coefficients: one per cell type, or else one per scale."""
        return n_types if self.pooled else 1 + len(self.branches[name].hops)

    def neighborhoods(self, coverage: Coverage, rows: np.ndarray) -> dict[str, Neighborhoods]:
        """Join some rows' cells, for each linear path that has scales and for the `NETWORK`."""
        parts = {name: (coverage.scopes[name].cells, self.branches[name].hops) for name in self.linear_branches}
        parts[NETWORK] = coverage.is_read, self.state_hops
        built: dict[tuple, Neighborhoods] = {}
        by_part = {}
        for name, (cells, hops) in parts.items():
            if not hops:
                continue
            key = cells.tobytes(), hops
            if key not in built:
                built[key] = Neighborhoods.of(
                    coverage.dataset.graph, coverage.cells(rows & cells), hops, is_tissue=self.is_tissue
                )
            by_part[name] = built[key]
        return by_part

    def columns(self, setup: Setup) -> list[str]:
        """List the columns of `obs` that it reads."""
        cell_types = [setup.cell_type_key] if setup.cell_type_key and self.reads_cell_types else []
        return [*self.filter_columns, *cell_types]

    @property
    def filter_columns(self) -> list[str]:
        """The columns of `obs` by which branches pick their cells."""
        return list({key: None for branch in self.branches.values() for key in plain_cells(branch.encoder.cells)})

    @property
    def fingerprint(self) -> str:
        """A hash of all of it."""
        branches = []
        for name, (encoder, hierarchy) in self.branches.items():
            edges = [mask.nonzero() for mask in hierarchy.masks]
            layer = settings(encoder.conv) if callable(encoder.conv) else None
            branches.append((name, repr(encoder), layer, hierarchy.terms["id"].to_numpy(str), edges, hierarchy.signs()))
        return fingerprint(self.features, branches, self.pooled, self.options, self.needs_network, self.is_tissue)

    def coverage(self, dataset: Dataset) -> Coverage:
        """Find the cells that each branch reads: those that pass its filter and have a modality that feeds it."""
        dataset = dataset.with_features(self.features)
        widths = [len(features.names) for features in self.features.values()]
        scopes = {}
        for name, (encoder, hierarchy) in self.branches.items():
            wired_by_modality = np.split(hierarchy.is_wired(), np.cumsum(widths)[:-1])
            modalities = [key for key, wired in zip(self.features, wired_by_modality, strict=True) if wired.any()]
            cells = dataset.is_measured(modalities) & dataset.matching(encoder.cells)
            scopes[name] = Scope(cells, messages=encoder.reads_graph)
        return Coverage(dataset, scopes)

    def memory_estimate(self, coverage: Coverage, *, copies: int = 1) -> MemoryEstimate:
        """Estimate what a cell of a batch costs. `copies` is for work that holds several passes at once."""
        n_units = {}
        n_hops = 0
        for name, branch in self.branches.items():
            # A layer of PyTorch Geometric holds a message for each edge, and counts degrees in the batch alone.
            is_layer = callable(branch.encoder.conv)
            n_units[name] = len(branch.hierarchy.terms) * (_LAYER_COPIES if is_layer else branch.encoder.n_heads)
            n_hops = max(n_hops, branch.reach + is_layer)
        return MemoryEstimate.of(coverage, n_units, n_hops, copies=copies)

    def with_selected(self, selected: np.ndarray) -> Self:
        """Drop the edges of the features that are not `selected`, and the units that are left without any."""
        if selected.all():
            return self
        branches = {}
        for name, (encoder, prior) in self.branches.items():
            first_mask = sparse.csr_array(prior.masks[0].multiply(selected))
            first_mask.eliminate_zeros()
            if not first_mask.nnz:
                raise ValueError(f"None of the selected features is in the branch {name!r}. Raise n_top_features.")
            branches[name] = Branch(encoder, replace(prior, masks=[first_mask, *prior.masks[1:]]).pruned())
        return replace(self, branches=branches)

    def with_controls(self, rng: np.random.Generator) -> Self:
        """Give each branch that is a control its own masks in place of the prior's."""
        branches = dict(self.branches)
        for name, (encoder, prior) in self.branches.items():
            if encoder.mask != "prior":
                branches[name] = Branch(encoder, control_hierarchy(prior, encoder.mask, name, rng))
        return replace(self, branches=branches)
