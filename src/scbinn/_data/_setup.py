"""What the data mean."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
from anndata import AnnData

from scbinn._anndata import slots
from scbinn._anndata.access import (
    Data,
    check_data,
    detach,
)
from scbinn._base.messages import examples

from ._features import Features
from ._scaler import Normalize

_COVARIATE_ARGUMENTS = ["categorical_covariate_keys", "continuous_covariate_keys"]


@dataclass(frozen=True)
class Setup:
    """The arguments of `BINN.setup_anndata` or `setup_mudata`. They live in `uns`, so copies and files keep them.

    Arguments that are `None` are not stored there. So the default of a new one must give the numbers as before.
    """

    labels_key: str | None = None
    layer: str | dict[str, str] | None = None
    graph_key: str | None = None
    group_key: str | None = None
    sample_key: str | None = None
    time_key: str | None = None
    task: Literal["classification", "ordinal", "regression"] | None = None
    normalize: Normalize | dict[str, Normalize] = None
    check_sections: bool = True
    cell_type_key: str | None = None
    batch_key: str | None = None
    categorical_covariate_keys: Sequence[str] = ()
    continuous_covariate_keys: Sequence[str] = ()
    check_donors: bool = True
    check_zeros: bool = True

    def __post_init__(self) -> None:
        for argument in _COVARIATE_ARGUMENTS:
            object.__setattr__(self, argument, list(getattr(self, argument)))
        if self.labels_key is None and (self.time_key or self.task):
            raise ValueError("time_key and task describe a label. Name that as labels_key, or leave them out.")
        keys = [*self.categorical_covariate_keys, *self.continuous_covariate_keys, self.batch_key]
        repeated = [key for place, key in enumerate(keys) if key in keys[:place]]
        if repeated:
            raise ValueError(f"{repeated[0]!r} is named twice among the batch and the covariates. Name it once.")

    @classmethod
    def with_label(cls, data: Data) -> Self:
        """Do as `read`, for a call that needs a label."""
        setup = cls.read(data)
        _ = setup.label
        return setup

    @classmethod
    def read(cls, data: Data) -> Self:
        """Return the setup that `data` carries."""
        check_data(data)
        if slots.SETUP not in data.uns:
            call = "setup_anndata(adata" if isinstance(data, AnnData) else "setup_mudata(mdata"
            raise ValueError(f"The data is not set up. Call sb.model.BINN.{call}, labels_key=...) first.")
        return cls.restored(data.uns[slots.SETUP])

    @classmethod
    def restored(cls, stored: Mapping) -> Self:
        """Undo `stored`."""
        arguments = _without_none(stored)
        unknown = arguments.keys() - {field.name for field in fields(cls)}
        if unknown:
            raise ValueError(
                f"The data's setup has {examples(sorted(unknown))}, from a newer scbinn. Upgrade scbinn, or set the "
                "data up again."
            )
        return cls(**arguments)

    def write(self, data: Data) -> None:
        """Store the setup in `data`."""
        detach(data)
        data.uns[slots.SETUP] = self.stored

    @property
    def stored(self) -> dict[str, Any]:
        """The arguments, as files can hold them."""
        return _without_none(asdict(self))

    @property
    def label(self) -> str:
        """The `labels_key`, for a call that needs one."""
        if self.labels_key is None:
            raise ValueError("This needs a label, and the setup has none. Set the data up again with labels_key=.")
        return self.labels_key

    def without_label(self) -> Self:
        """Keep all else."""
        return replace(self, labels_key=None, time_key=None, task=None)

    def cell_by_cell(self) -> Self:
        """Drop the label, the samples and the groups, so that each cell is a case."""
        return replace(self.without_label(), sample_key=None, group_key=None)

    @property
    def noun(self) -> str:
        """What to call the cases. Unless rows come in groups or samples, each may be a patient."""
        if self.sample_key:
            return "samples"
        return "cells" if self.group_key else "rows"

    @property
    def covariate_arguments(self) -> dict[str, str]:
        """The covariates' keys, each with the argument that names it."""
        return {key: argument for argument in _COVARIATE_ARGUMENTS for key in getattr(self, argument)}

    def layer_of(self, modality: str) -> str | None:
        """Return the layer that a modality is read from."""
        return self.layer.get(modality) if isinstance(self.layer, dict) else self.layer

    def normalize_of(self, modality: str) -> Normalize:
        """Return what the user chose for a modality."""
        return self.normalize.get(modality) if isinstance(self.normalize, dict) else self.normalize

    def reads_as_antibodies(self, modality: str, features: Features) -> bool:
        """Tell whether a modality is an antibody panel, by its features or by the user's choice of scaling."""
        return features.antibodies or self.normalize_of(modality) == "clr"


def _without_none(arguments: Mapping) -> dict[str, Any]:
    """Copy as plain values, without None and empty lists. Files cannot hold None, and give NumPy's types back."""
    kept = {}
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            plain_value = _without_none(value) or None
        else:
            plain_value = np.asarray(value).tolist()
        if plain_value not in (None, []):
            kept[name] = plain_value
    return kept
