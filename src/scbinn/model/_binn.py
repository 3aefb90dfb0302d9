import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scvi.model.base import BaseModelClass

from scbinn import _slots
from scbinn._encoder import Encoder
from scbinn._messages import check_choice, examples, logger
from scbinn._training import FitOptions, Fitted, Network, available_bytes, fit, too_large, validation_split
from scbinn.nn._kernels import kernel_threads

from ._features import model_inputs
from ._inputs import Inputs, cell_graph, read_inputs
from ._labels import Label, class_weights, encode, find_classes
from ._setup import Setup
from ._state import State
from ._store import read_folder, write_folder


class BINN(BaseModelClass):
    """A classifier whose units are pathways, and which passes messages over a graph of cells.

    Parameters
    ----------
    data
        Has been through `pp.pathway_masks` and `BINN.setup_anndata`.
    encoders
        The network, alone or under a name. By default `Encoder()` on the data's masks, with `conv="gcn"` if a graph
        is registered and `conv=None` if not.

    Attributes
    ----------
    history
        A row per epoch: the training loss, and the validation loss and balanced accuracy.
    train_indices, validation_indices
        The rows of `data` that the last call of `train` used for each.
    """

    def __init__(self, data: AnnData, encoders: Encoder | Mapping[str, Encoder] | None = None) -> None:
        setup = Setup.read(data)
        name, encoder = _one_encoder(data, setup, encoders)
        features, hierarchy = model_inputs(data, encoder.mask_key)
        classes = find_classes(_slots.lookup(data, "obs", setup.labels_key, "labels_key"))
        prior = {key: np.asarray(value).item() for key, value in data.uns[encoder.mask_key]["params"].items()}
        self._start(State(setup, name, encoder, prior, features, hierarchy, classes), data)

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        *,
        labels_key: str,
        layer: str | None = None,
        graph_key: str | None = None,
        group_key: str | None = None,
        normalize: bool | None = None,
        check_sections: bool = True,
    ) -> None:
        """Say what the data mean. This is kept in `uns["binn_setup"]`, and so in copies, subsets and files.

        Parameters
        ----------
        adata
            The training data.
        labels_key
            The column of `obs` with the classes. Cells without a label pass messages, but add no loss.
        layer
            The layer to read in place of X.
        graph_key
            A graph as scbinn, scanpy or squidpy name it ("spatial", "knn", "neighbors"), or a key of `obsp`.
            Every nonzero entry is an edge, and its weight is ignored.
        group_key
            The column of `obs`, such as the patient, whose groups are never split between training and validation.
        normalize
            Whether to scale each cell to the median total and take `log1p`. By default, if the values are raw counts.
        check_sections
            Whether to refuse a spatial graph that mixes overlapping sections.
        """
        setup = Setup(labels_key, layer, graph_key, group_key, normalize, check_sections)
        setup.check(adata)
        setup.write(adata)

    @property
    def classes(self) -> list[Label]:
        """The classes, in the order of the predictions' columns."""
        return list(self._state.classes)

    @property
    def best_epoch(self) -> int | None:
        """The epoch whose weights the model has."""
        return self._state.fitted.best_epoch if self._state.fitted else None

    @property
    def global_rank(self) -> int:
        """The rank of this process among those that trained together. Let only rank 0 save and write results."""
        return self._fitted().rank

    def train(
        self,
        *,
        max_epochs: int = 200,
        validation_size: float = 0.2,
        early_stopping: bool = True,
        patience: int = 30,
        batch_size: int | None = None,
        lr: float = 0.01,
        weight_decay: float = 0.01,
        class_weight: Literal["balanced"] | Mapping[Label, float] | None = "balanced",
        accelerator: str = "auto",
        devices: int | str | Sequence[int] = 1,
        num_nodes: int = 1,
        strategy: str = "auto",
        progress_bar: bool = True,
        rng: int | np.random.Generator | None = 0,
    ) -> None:
        """Train from fresh weights. After an interrupt, the model keeps the best weights so far.

        Parameters
        ----------
        max_epochs
            The most passes over the training cells.
        validation_size
            The share of cells to hold out, in whole groups if there is a `group_key`. With 0, all are trained on.
        early_stopping, patience
            Stop once the validation loss has not improved for `patience` epochs, and go back to the best weights.
        batch_size
            About how many cells, besides their halo, make one step. By default all of them, unless they are many.
        lr, weight_decay
            AdamW's settings.
        class_weight
            "balanced" gives each class the same weight in the loss, `None` each cell. Or a weight by class.
        accelerator
            "cpu", "gpu" (CUDA) or "auto".
        devices, num_nodes, strategy
            As in Lightning's `Trainer`. Several devices or machines train together through DDP.
        progress_bar
            Whether to show one.
        rng
            The seed of the split, the weights and dropout. The global random state is left alone.
        """
        wait = patience if early_stopping else None
        hardware = accelerator, devices, num_nodes, strategy
        options = FitOptions(max_epochs, wait, batch_size, lr, weight_decay, *hardware, progress_bar)
        if options.n_processes > 1 and not isinstance(rng, int | np.integer):
            raise ValueError("Several processes must hold out the same cells, so pass a whole number as rng.")
        if not 0 <= validation_size < 1:
            raise ValueError(f"validation_size={validation_size!r} must be a share: at least 0 and below 1.")
        adata, state, generator = self._data(None), self._state, np.random.default_rng(rng)
        column = _slots.lookup(adata, "obs", state.setup.labels_key, "labels_key")
        classes = find_classes(column)
        values = state.features.read(adata, state.setup.layer, fill_missing=False)
        graph = cell_graph(adata, state)

        # In the order of their names, cells draw the same random numbers however they were shuffled.
        order = np.argsort(adata.obs_names.to_numpy(dtype=str), kind="stable")
        labels, group_key = encode(column, classes), state.setup.group_key
        groups = None if group_key is None else _slots.group_codes(adata, [group_key], "group_key")[order]
        held_out = validation_split(labels[order], groups, validation_size, generator)
        training, validation = order[~held_out], order[held_out]
        weights = class_weights(class_weight, labels[training], classes)
        _report_split(adata, group_key, validation, labels, classes)

        fitted = fit(
            values,
            graph,
            labels,
            training,
            validation,
            masks=state.hierarchy.masks,
            encoder=state.encoder,
            normalize=state.setup.normalize,
            class_weights=weights,
            options=options,
            rng=generator,
        )
        self._adopt(replace(state, classes=classes, fitted=fitted))
        self.train_indices_, self.validation_indices_ = np.sort(training), np.sort(validation)

    def predict(
        self,
        data: AnnData | None = None,
        *,
        fill_missing: bool = False,
        check_scale: bool = True,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """Return each cell's probability of each class.

        Parameters
        ----------
        data
            By default the model's own. Other data needs no masks, setup or labels: features are aligned by name.
            If the network passes messages, it needs a graph under the same key.
        fill_missing
            Whether to fill features that `data` lacks with their training means, rather than refuse.
        check_scale
            Whether to refuse values that are on another scale than in training.
        batch_size
            About how many cells go through the network at once. It does not change the result.
        """
        adata = self._data(data)
        with kernel_threads():
            inputs = self._inputs(adata, fill_missing=fill_missing, check_scale=check_scale, batch_size=batch_size)
            probabilities = self.module.predict(inputs.batches).double().softmax(dim=1).numpy()
        return pd.DataFrame(probabilities, index=adata.obs_names, columns=self.classes)

    def get_latent_representation(
        self,
        data: AnnData | None = None,
        *,
        level: int = 1,
        fill_missing: bool = False,
        check_scale: bool = True,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """Return each cell's pathway activities, with term ids as columns.

        An activity's sign is learned: it does not say whether the genes are up or down.

        Parameters
        ----------
        data, fill_missing, check_scale, batch_size
            As in `predict`.
        level
            1 is next to the genes. With several heads, each has its own columns, ending in ":head1" and so on.
        """
        hierarchy, n_heads, adata = self._state.hierarchy, self._state.encoder.n_heads, self._data(data)
        check_choice("level", level, range(1, hierarchy.n_levels + 1))
        ids = hierarchy.units(level)["id"].tolist()
        if (size := 4 * adata.n_obs * n_heads * len(ids)) > available_bytes():
            raise too_large(f"A table of {adata.n_obs:,} cells", size, "Pass fewer cells at a time, or a higher level.")
        with kernel_threads():
            inputs = self._inputs(adata, fill_missing=fill_missing, check_scale=check_scale, batch_size=batch_size)
            activities = self.module.predict(inputs.batches, level).numpy()
        if n_heads > 1:
            ids = [f"{term}:head{head + 1}" for head in range(n_heads) for term in ids]
        return pd.DataFrame(activities, index=adata.obs_names, columns=_slots.column_names(ids), copy=False)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save a trained model as JSON and plain arrays, without the data.

        Parameters
        ----------
        folder
            A new or empty folder.
        overwrite
            Whether to replace a model that is already there. Other files stay.
        """
        write_folder(Path(folder).expanduser(), *self._state.to_plain(self._fitted()), overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], data: AnnData | None = None) -> Self:
        """Load a saved model onto the CPU. Nothing is unpickled.

        Parameters
        ----------
        folder
            What `save` wrote.
        data
            The data that methods use when they are given none.
        """
        model = cls.__new__(cls)
        model._start(State.from_plain(*read_folder(Path(folder).expanduser())), data)
        return model

    @staticmethod
    def load_registry(dir_path: str, prefix: str | None = None) -> dict:
        """Return scvi-tools' registry of a saved model."""
        return BINN.load(dir_path).registry

    def get_var_names(self, legacy_mudata_format: bool = False) -> list[str]:
        """Return the names of the model's features."""
        return list(self._state.features.names)

    def __repr__(self) -> str:
        return self.summary_string

    def _start(self, state: State, adata: AnnData | None) -> None:
        sizes = {"n_vars": len(state.features.names), "n_labels": len(state.classes)}
        if adata is None:
            super().__init__(registry=state.setup.manager(AnnData(shape=(1, 1)), sizes).registry)
        else:
            _slots.check_anndata(adata)
            manager = state.setup.manager(adata, sizes | {"n_cells": adata.n_obs})
            self.register_manager(manager)
            super().__init__(adata)
            # scvi-tools' class-level stores would keep every dataset alive until the process ends.
            del self._setup_adata_manager_store[manager.adata_uuid]
            weakref.finalize(self, self._per_instance_manager_store.pop, self.id, None)
        self._adopt(state)

    def _adopt(self, state: State) -> None:
        self._state = state
        self.module: Network = state.fitted.network if state.fitted else state.untrained_network()
        self.is_trained_ = state.fitted is not None
        self.history_ = state.fitted.history if state.fitted else None
        widths = [len(state.features.names), *(mask.shape[0] for mask in state.hierarchy.masks)]
        self._model_summary_string = (
            f"BINN for {state.setup.labels_key!r} ({examples(state.classes)})\n{state.encoder}\n"
            f"Widths {' - '.join(f'{width:,}' for width in widths)}, "
            f"{sum(weight.numel() for weight in self.module.parameters()):,} parameters"
        )

    def _fitted(self) -> Fitted:
        if self._state.fitted is None:
            raise RuntimeError("The model is not trained. Call model.train() first.")
        return self._state.fitted

    def _data(self, data: AnnData | None) -> AnnData:
        if data is None and self.adata is None:
            raise ValueError("The model was loaded without data. Pass some here, or to BINN.load(folder, data).")
        return self.adata if data is None else data

    def _inputs(self, adata: AnnData, **options: Any) -> Inputs:
        return read_inputs(adata, self._state, self._fitted(), **options)


def _one_encoder(adata: AnnData, setup: Setup, encoders: Encoder | Mapping[str, Encoder] | None) -> tuple[str, Encoder]:
    if encoders is None:
        conv: Literal["gcn"] | None = None if setup.graph_key is None else "gcn"
        encoders = {key: Encoder(key, conv=conv) for key in _slots.mask_keys(adata) or ["reactome"]}
    elif isinstance(encoders, Encoder):
        encoders = {encoders.mask_key: encoders}
    if not isinstance(encoders, Mapping) or not all(isinstance(each, Encoder) for each in encoders.values()):
        raise TypeError(f"encoders must be an sb.Encoder, alone or in a mapping by name, not {encoders!r}.")
    if len(encoders) != 1:
        raise ValueError(
            f"A model has one encoder, but there are masks or encoders for {examples(encoders)}. "
            "Choose one with encoders=sb.Encoder(mask_key)."
        )
    [(name, encoder)] = encoders.items()
    if encoder.conv is not None and setup.graph_key is None:
        raise ValueError(
            f"conv={encoder.conv!r} needs a graph. Pass graph_key= to setup_anndata, or use Encoder(conv=None)."
        )
    return str(name), encoder


def _report_split(
    adata: AnnData, group_key: str | None, validation: np.ndarray, labels: np.ndarray, classes: list[Label]
) -> None:
    sizes = np.bincount(labels[labels >= 0])
    logger.info(f"Classes: {', '.join(f'{label} ({size:,})' for label, size in zip(classes, sizes, strict=True))}.")
    if not len(validation):
        return
    which = "single cells, as no group_key is set"
    if group_key is not None:
        groups = _slots.lookup(adata, "obs", group_key, "group_key").iloc[validation]
        which = f"{group_key} {examples(sorted(map(str, groups.unique())))}"
    logger.info(f"Training on {adata.n_obs - len(validation):,} cells and validating on {len(validation):,}: {which}.")
    if unseen := [label for code, label in enumerate(classes) if code not in labels[validation]]:
        logger.warning(f"Validation says nothing about {examples(unseen)}: no group or cell of it can be spared.")


def check_model(model: object) -> None:
    """Refuse anything but a BINN."""
    if not isinstance(model, BINN):
        raise TypeError(f"model must be a BINN, from sb.tl.train or BINN.load, not a {type(model).__name__}.")
