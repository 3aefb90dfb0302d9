"""What the data mean, and its translation into scvi-tools' registry."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import rich.pretty  # noqa: F401  scvi-tools 1.4 prints a setup with it, but does not import it.
from anndata import AnnData
from scvi.data import AnnDataManager, AnnDataManagerValidationCheck
from scvi.data.fields import BaseAnnDataField

from scbinn import _slots
from scbinn._messages import check_choice
from scbinn._values import Values

from ._graph import check_sections, find_graph
from ._labels import find_classes


@dataclass(frozen=True)
class Setup:
    """The arguments of `BINN.setup_anndata`. They live in `uns`, so that copies, subsets and files keep them."""

    labels_key: str
    layer: str | None = None
    graph_key: str | None = None
    group_key: str | None = None
    normalize: bool | None = None
    check_sections: bool = True

    @classmethod
    def read(cls, adata: AnnData) -> Self:
        """Return the setup that `adata` carries."""
        _slots.check_anndata(adata)
        if _slots.SETUP not in adata.uns:
            raise ValueError("The data is not set up. Call sb.model.BINN.setup_anndata(adata, labels_key=...) first.")
        stored = adata.uns[_slots.SETUP].items()
        return cls(**{name: value if isinstance(value, str) else bool(value) for name, value in stored})  # type: ignore[arg-type]

    def write(self, adata: AnnData) -> None:
        """Store the setup in `adata`."""
        adata.uns[_slots.SETUP] = {name: value for name, value in asdict(self).items() if value is not None}

    def check(self, adata: AnnData) -> None:
        """Refuse data that could not be trained on."""
        _slots.check_anndata(adata)
        check_choice("normalize", self.normalize, [None, True, False])
        find_classes(_slots.lookup(adata, "obs", self.labels_key, "labels_key"))
        if self.group_key is not None:
            _slots.group_codes(adata, [self.group_key], "group_key")
        self.check_graph(adata)
        for _ in Values(adata, self.layer):
            pass

    def check_graph(self, adata: AnnData) -> None:
        """Refuse a graph that is not there, or that mixes sections."""
        if self.graph_key is not None:
            find_graph(adata, self.graph_key)
            if self.check_sections:
                check_sections(adata, self.graph_key, self.group_key)

    def manager(self, adata: AnnData, summary: dict[str, int]) -> AnnDataManager:
        """Register `adata` with scvi-tools. `summary` holds the sizes that `view_anndata_setup` shows."""
        try:
            graph = None if self.graph_key is None else find_graph(adata, self.graph_key)
        except KeyError:  # Data to predict on may get its graph later.
            graph = None
        fields = [
            _Field("X", "X" if self.layer is None else "layers", self.layer, summary),
            _Field("labels", "obs", self.labels_key),
            _Field("groups", "obs", self.group_key),
            _Field("graph", "obsp", graph),
        ]
        arguments = {"model_name": "BINN", "setup_method_name": "setup_anndata", "setup_args": asdict(self)}
        manager = AnnDataManager(fields, arguments, AnnDataManagerValidationCheck(check_if_view=False))
        manager.register_fields(adata)
        return manager


@dataclass(frozen=True)
class _Field(BaseAnnDataField):
    """A pointer into the AnnData.

    scvi-tools' own fields rewrite `obs`, refuse missing labels and compare genes by their number. The model checks and
    aligns whatever it reads instead.
    """

    registry_key: str = ""
    attr_name: str = ""
    attr_key: str | None = None
    summary: dict[str, int] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return self.attr_key is None and self.attr_name != "X"

    def validate_field(self, adata: AnnData) -> None:
        _slots.check_anndata(adata)

    def register_field(self, adata: AnnData) -> dict:
        return super().register_field(adata)

    def transfer_field(self, state_registry: dict, adata_target: AnnData, **kwargs: Any) -> dict:
        return self.register_field(adata_target)

    def get_summary_stats(self, state_registry: dict) -> dict:
        return self.summary

    def view_state_registry(self, state_registry: dict) -> None:
        return None
