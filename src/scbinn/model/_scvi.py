"""All that scvi-tools needs of a model: its registry of the data, and the attributes that it reads."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import rich.pretty  # noqa: F401  scvi-tools 1.4 prints a setup with it, but does not import it.
from anndata import AnnData
from scvi.data import AnnDataManager, AnnDataManagerValidationCheck
from scvi.data.fields import BaseAnnDataField
from scvi.model.base import BaseModelClass
from torch import nn

from scbinn._anndata.access import Data, check_data, lookup, modalities, obs_column, part, qualified
from scbinn._anndata.graphs import find_graph
from scbinn._base.arguments import check_choice
from scbinn._base.files import FilePath
from scbinn._data import Features, Setup
from scbinn._estimators import BINNEstimator
from scbinn._programs import ProgramModel

from ._format import load_model

_OBS_FIELDS = ["labels", "group", "sample", "time", "batch"]
_MINIFIED = "_scvi_adata_minify_type"
# The inherited methods that have no meaning here.
_INSTEAD = {
    "convert_legacy_save": "Call BINN.load, which reads the models of every release and unpickles nothing.",
    "differential_abundance": "Pass cell_type_key to the setup, and call sb.tl.attribute for what each type adds.",
    "get_normalized_expression": "It does not model counts. Call get_latent_representation for pathways' activities.",
    "setup_annbatch": "Its loader would shuffle the graph. Call BINN.setup_anndata on read_h5ad(path, backed='r').",
    "update_setup_method_args": "Call BINN.setup_anndata or BINN.setup_mudata again, and build a new model.",
}


class Inputs(NamedTuple):
    """What a model reads, and for how many labels it has outputs."""

    setup: Setup
    features: Mapping[str, Features]
    n_labels: int

    @classmethod
    def of(cls, fitted: BINNEstimator | ProgramModel) -> "Inputs":
        """Take those of a trained model."""
        if isinstance(fitted, ProgramModel):
            return cls(fitted.plan.setup, fitted.plan.features, 0)
        return cls(fitted.setup, fitted.architecture.features, fitted.predictor.n_outputs)


class ScviModel(BaseModelClass):
    """The part of `BINN` that faces scvi-tools."""

    module: Any
    train_indices_: np.ndarray | None
    validation_indices_: np.ndarray | None
    _inputs: Inputs

    @property
    def _setup(self) -> Setup:
        return self._inputs.setup

    def get_var_names(self, legacy_mudata_format: bool = False) -> list[str]:
        """Return the names of the model's features, as "modality:name" for a MuData."""
        by_modality = self._inputs.features
        return [qualified(modality, name) for modality, features in by_modality.items() for name in features.names]

    @property
    def adata(self) -> Any:
        """The data that methods use when they are given none."""
        return self._adata

    @adata.setter
    def adata(self, data: Data) -> None:
        check_data(data)
        self._attach(data)
        self.train_indices_ = self.validation_indices_ = None  # They were rows of other data.

    def get_anndata_manager(self, adata: Data, required: bool = False) -> AnnDataManager:
        """Return scvi-tools' record of where some data has what the model reads."""
        check_data(adata)
        if adata.is_view:
            raise ValueError("scvi-tools registers no subset (view). Pass a copy, or the subset to model.predict.")
        if adata is self.adata and self.adata_manager is not None:
            return self.adata_manager
        return _manager(adata, self._inputs)

    def transfer_fields(self, adata: Data, **kwargs: Any) -> AnnDataManager:
        """Do as `get_anndata_manager` does. Other data needs no such step before `predict`."""
        return self.get_anndata_manager(adata)

    def deregister_manager(self, adata: Data | None = None) -> None:
        """Free nothing, as a model keeps no data alive but its own `adata`."""

    def get_from_registry(self, adata: Data, registry_key: str) -> Any:
        """Return what some data has under a key that `view_anndata_setup` shows. Labels are not turned into codes."""
        check_data(adata)
        fields = {field.registry_key: field for field in _fields(adata, self._inputs) if not field.is_empty}
        check_choice("registry_key", registry_key, fields)
        return fields[registry_key].get_field_data(adata)

    def data_registry(self, registry_key: str) -> Any:
        """Return the same for the model's own data."""
        if self.adata is None:
            raise ValueError("The model was loaded without data. Call model.get_from_registry(data, registry_key).")
        return self.get_from_registry(self.adata, registry_key)

    def view_anndata_setup(self, adata: Data | None = None, hide_state_registries: bool = False) -> None:
        """Print the setup, as it applies to some data or to the model's own."""
        _manager(self.adata if adata is None else adata, self._inputs).view_registry(hide_state_registries)

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print the setup."""
        self.view_anndata_setup(hide_state_registries=hide_state_registries)

    @staticmethod
    def load_registry(dir_path: FilePath, prefix: str | None = None) -> dict:
        """Return scvi-tools' registry of a saved model. Nothing is unpickled."""
        if prefix is not None:
            raise ValueError("A folder holds one BINN, and its files have no prefix. Leave prefix out.")
        return _manager(None, Inputs.of(load_model(dir_path))).registry

    @classmethod
    def view_setup_args(cls, dir_path: FilePath, prefix: str | None = None) -> None:
        """Print the setup of a saved model."""
        AnnDataManager.view_setup_method_args(cls.load_registry(dir_path, prefix))

    def __repr__(self) -> str:
        return self.summary_string

    def _register(self, data: Data | None, inputs: Inputs) -> None:
        """Do what scvi-tools' constructor does, with or without data."""
        super().__init__(registry=_manager(None, inputs).registry)
        self._inputs = inputs
        if data is not None:
            check_data(data)
            self._attach(data)

    def _attach(self, data: Data) -> None:
        """Make some data the model's own. scvi-tools' class-level stores would keep it until the process ends."""
        if _MINIFIED in data.uns:
            raise ValueError("This data was minified by scvi-tools, and a BINN reads the values. Pass the full data.")
        manager = _manager(data, self._inputs)
        self._adata = data
        self._adata_manager = None if data.is_view else manager
        self.registry_ = manager.registry
        self.summary_stats = manager.summary_stats

    def _show(self, module: nn.Module, summary: str) -> None:
        self.module = module
        self._model_summary_string = summary

    def _show_fit(self, estimator: BINNEstimator) -> None:
        self.history_ = estimator.history
        self.train_indices_ = estimator.training_cells
        self.validation_indices_ = estimator.validation_cells


def _refusal(name: str, advice: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"A BINN has no {name}. {advice}")

    return staticmethod(refuse)


for _name, _advice in _INSTEAD.items():
    setattr(ScviModel, _name, _refusal(_name, _advice))


def _manager(data: Data | None, inputs: Inputs) -> AnnDataManager:
    """Register `data`, or a stand-in if there is none. Registering writes to `uns`, which would copy a view."""
    method = "setup_mudata" if any(inputs.features) else "setup_anndata"
    arguments = {"model_name": "BINN", "setup_method_name": method, "setup_args": asdict(inputs.setup)}
    checks = AnnDataManagerValidationCheck(check_if_view=False, check_fully_paired_mudata=False)
    manager = AnnDataManager(_fields(data, inputs), arguments, checks)
    manager.register_fields(AnnData(shape=(1, 1)) if data is None or data.is_view else data)
    return manager


def _fields(data: Data | None, inputs: Inputs) -> list["_Field"]:
    """Point to all that the model reads. The first field has the sizes that `view_anndata_setup` shows."""
    setup = inputs.setup
    fields = []
    for modality in inputs.features if data is None else modalities(data):
        layer = setup.layer_of(modality)
        fields.append(_Field(modality or "X", "X" if layer is None else "layers", layer, modality or None))
    sizes = {"n_vars": sum(len(own.names) for own in inputs.features.values()), "n_labels": inputs.n_labels}
    if data is not None:
        sizes["n_cells"] = data.n_obs
    fields[0] = replace(fields[0], summary=sizes)
    fields += [_Field(name, "obs", getattr(setup, f"{name}_key")) for name in _OBS_FIELDS]
    fields.append(_Field("graph", "obsp", _graph_slot(data, setup)))
    return fields


def _graph_slot(data: Data | None, setup: Setup) -> str | None:
    if data is None or setup.graph_key is None:
        return None
    try:
        return qualified(*find_graph(data, setup.graph_key))
    except KeyError:  # Data to predict on may get its graph later.
        return None


@dataclass(frozen=True)
class _Field(BaseAnnDataField):
    """A pointer into the data.

    scvi-tools' own fields rewrite `obs`, refuse missing labels and compare genes by their number. The model checks and
    aligns whatever it reads instead.
    """

    registry_key: str = ""
    attr_name: str = ""
    attr_key: str | None = None
    mod_key: str | None = None
    summary: dict[str, int] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return self.attr_key is None and self.attr_name != "X"

    def get_field_data(self, adata: Data) -> Any:
        owner = part(adata, self.mod_key or "")
        if self.attr_key is None:
            return owner.X
        if self.attr_name == "obs":
            return obs_column(owner, self.attr_key, f"{self.registry_key}_key").to_numpy()[:, None]
        return lookup(owner, self.attr_name, self.attr_key, self.registry_key)[0]

    def validate_field(self, adata: AnnData) -> None:
        check_data(adata)

    def register_field(self, adata: AnnData) -> dict:
        return super().register_field(adata)

    def transfer_field(self, state_registry: dict, adata_target: AnnData, **kwargs: Any) -> dict:
        return self.register_field(adata_target)

    def get_summary_stats(self, state_registry: dict) -> dict:
        return self.summary

    def view_state_registry(self, state_registry: dict) -> None:
        return None
