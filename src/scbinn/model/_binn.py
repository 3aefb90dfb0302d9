import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData
from torch import nn

from scbinn._anndata import slots
from scbinn._anndata.access import Data
from scbinn._anndata.labels import Label
from scbinn._base.arguments import listed
from scbinn._base.files import FilePath
from scbinn._base.keywords import scvi_keywords
from scbinn._base.messages import described, logger
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn._checks import checked_setup
from scbinn._data import Dataset, Normalize, Setup, TaskName, feature_table, read_targets
from scbinn._estimators import (
    BINNEstimator,
    Encoders,
    read_architecture,
    read_new_data,
    read_query_data,
    read_training_data,
)
from scbinn._learners import FitOptions, held_out_share
from scbinn._predictor import ModelOptions, Predictor, activities, activity_columns, attention_branches, pooling_weights
from scbinn._programs import ProgramModel, ProgramPlan
from scbinn._tasks import ClassWeight, make_task
from scbinn.nn._kernels import kernel_threads

from ._format import load_model, save_model, weights_fingerprint
from ._indices import Indices, cell_rows, sample_rows
from ._saved_data import load_data, save_data
from ._scvi import Inputs, ScviModel
from ._summary import no_network, program_summary, summary

_NO_FIT_OPTIONS = {"self", "train_size", "callbacks", "logger", "rng"}


class BINN(ScviModel):
    """A network whose units are pathways. It passes messages over a graph, and predicts for cells or for samples.

    Without a label in the setup, it models the values themselves, and its units are a short list of `programs`.

    Its methods also take scvi-tools' keywords: `adata` for `data`, `dir_path` for `folder`, `enable_progress_bar` for
    `progress_bar` and `early_stopping_patience` for `patience`.

    Parameters
    ----------
    data
        Has been through `pp.pathway_masks`, and `BINN.setup_anndata` or `BINN.setup_mudata`.
    encoders
        One encoder, or a branch by name. By default an `Encoder` for each of the data's masks.
    n_hidden, fusion_dropout
        The hidden layer that joins several branches, or follows pooling.

    Attributes
    ----------
    train_indices, validation_indices
        The rows of `data` that the last call of `train` used for each.
    trials
        What `tl.tune` tried, if the model is from there. It is not saved.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor", graph_key="spatial")
    >>> model = sb.model.BINN(adata)
    >>> model.train(max_epochs=30)
    >>> list(model.predict())
    ['case', 'control']
    >>> with TemporaryDirectory() as folder:
    ...     model.save(folder)
    ...     loaded = sb.model.BINN.load(folder)
    >>> loaded.predict(adata).equals(model.predict())
    True
    """

    trials: pd.DataFrame | None = None
    _plan: ProgramPlan | None = None  # Only without a label.
    _fitted: BINNEstimator | ProgramModel | None = None
    _reference: BINNEstimator | ProgramModel | None = None
    _is_loaded = False
    _fills_own_data = False
    _checks_own_scale = True

    @scvi_keywords
    def __init__(
        self,
        data: Data,
        encoders: Encoders = None,
        *,
        n_hidden: int = ModelOptions.n_hidden,
        fusion_dropout: float = ModelOptions.fusion_dropout,
    ) -> None:
        options = ModelOptions(n_hidden, fusion_dropout)
        setup = Setup.read(data)
        if setup.labels_key is None:
            self._plan = ProgramPlan.of(data, setup, encoders)
            self._register(data, Inputs(setup, self._plan.features, 0))
            self._show(nn.Module(), program_summary(self._plan, None))
            return
        self._architecture = read_architecture(data, setup, encoders, options)
        targets = read_targets(data, setup)
        self._task = make_task(targets.task, setup.label, targets.classes)
        predictor = Predictor.untrained(self._architecture.with_controls(np.random.default_rng(0)), self._task)
        self._register(data, Inputs(setup, self._architecture.features, predictor.n_outputs))
        self._show(predictor, summary(setup, self._task, self._architecture, predictor))

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        *,
        labels_key: str | None = None,
        layer: str | None = None,
        graph_key: str | None = None,
        group_key: str | None = None,
        sample_key: str | None = None,
        cell_type_key: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        continuous_covariate_keys: Sequence[str] | None = None,
        time_key: str | None = None,
        task: Literal["classification", "ordinal", "regression"] | None = None,
        normalize: Normalize = None,
        check_sections: bool = True,
        check_donors: bool = True,
        check_zeros: bool = True,
    ) -> None:
        """Say what the data mean. This is kept in `uns["binn_setup"]`, and so in copies, subsets and files.

        Parameters
        ----------
        adata
            The training data.
        labels_key
            The column of `obs` to predict: classes, or floats for regression. Cells without a label pass messages,
            but add no loss. Without any, training finds programmes. A `design` in `tl.rank_pathways` needs none.
        layer
            The layer to read in place of X.
        graph_key
            A graph as scbinn, scanpy or squidpy name it ("spatial", "knn", "neighbors"), or a key of `obsp`.
            Every positive entry is an edge. Its weight counts at the scales of a spatial graph, and else is ignored.
        group_key
            The column of `obs`, such as the patient, whose groups are never split between training and validation.
        sample_key
            The column of `obs` whose cells are pooled, for one prediction each. A sample is never split either. In a
            paired design, it is one donor in one condition, and `group_key` is the donor.
        cell_type_key
            The column of `obs` with cell types. A pooled model then reads their shares and each type's state, and
            attributions keep the two apart. Without it, such a model learns clusters of its own.
        batch_key
            The column of `obs` with a technical factor: the site, run, study or section. It is taken out of the values
            and never predicts. It may be the `group_key`. A new batch is aligned from its own unlabelled rows.
        categorical_covariate_keys, continuous_covariate_keys
            Columns of `obs` with known facts, such as sex and age. They predict, unshrunk, beside the network, so that
            pathways get only what they add. A missing value counts as the training average.
        time_key
            The column of `obs` with follow-up times, for survival. `labels_key` is then 1 for an event and 0 for none.
        task
            Says what the labels are, where their type does not: integers may be ages or clusters. "ordinal" is for
            classes in an order, such as grades: an ordered categorical, or numbers.
        normalize
            Whether to scale each cell to the median total and take `log1p`, or "clr" for Seurat's variant of the
            centred log-ratio. By default counts, TPM and FPKM get the first, and counts of antibodies the second.
        check_sections
            Whether to refuse a spatial graph that mixes overlapping sections.
        check_donors
            Whether to keep each person on one side of a split. A donor column becomes the `group_key` where one is
            needed. Groups that split donors, ids that recur across datasets, and copies of rows are refused.
        check_zeros
            Whether to refuse zeros that stand for no measurement, as after an outer join. It holds for new data too.
        """
        if isinstance(adata, MuData):
            raise TypeError("This is a MuData. Call BINN.setup_mudata, or pass one modality, such as mdata['rna'].")
        setup = Setup(
            labels_key,
            layer,
            graph_key,
            group_key,
            sample_key,
            time_key,
            task,
            normalize,
            check_sections,
            cell_type_key,
            batch_key,
            listed(categorical_covariate_keys),
            listed(continuous_covariate_keys),
            check_donors,
            check_zeros,
        )
        checked_setup(adata, setup).write(adata)

    @classmethod
    def setup_mudata(
        cls,
        mdata: MuData,
        *,
        labels_key: str | None = None,
        layer: str | dict[str, str] | None = None,
        graph_key: str | None = None,
        group_key: str | None = None,
        sample_key: str | None = None,
        cell_type_key: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        continuous_covariate_keys: Sequence[str] | None = None,
        time_key: str | None = None,
        task: Literal["classification", "ordinal", "regression"] | None = None,
        normalize: Normalize | dict[str, Normalize] = None,
        check_sections: bool = True,
        check_donors: bool = True,
        check_zeros: bool = True,
    ) -> None:
        """Say what the data mean, as `setup_anndata` does. The model reads every modality that has masks.

        A key may be "modality:key". One that the MuData itself lacks is looked for in the modalities.

        Parameters
        ----------
        mdata
            The training data. Its modalities may order their cells differently, or miss some.
        layer, normalize
            One for all modalities, or a choice by modality, such as `{"rna": "counts"}`.
        labels_key, graph_key, group_key, sample_key, cell_type_key, time_key, task
            As in `setup_anndata`.
        batch_key, categorical_covariate_keys, continuous_covariate_keys, check_sections, check_donors, check_zeros
            As in `setup_anndata`.
        """
        if isinstance(mdata, AnnData):
            raise TypeError("This is an AnnData. Call BINN.setup_anndata.")
        setup = Setup(
            labels_key,
            layer,
            graph_key,
            group_key,
            sample_key,
            time_key,
            task,
            normalize,
            check_sections,
            cell_type_key,
            batch_key,
            listed(categorical_covariate_keys),
            listed(continuous_covariate_keys),
            check_donors,
            check_zeros,
        )
        checked_setup(mdata, setup).write(mdata)

    @property
    def task(self) -> TaskName | None:
        """What the labels call for: "classification", "ordinal", "regression" or "survival". `None` without any."""
        return None if self._plan else self._task.name

    @property
    def classes(self) -> list[Label]:
        """The classes, in the order of the predictions' columns. Empty for the other tasks."""
        return [] if self._plan else list(self._task.classes)

    @property
    def programs(self) -> pd.DataFrame:
        """Without a label: a row for each programme, strongest first. It is empty if nothing stands above noise.

        A programme is `annotated`, with a term's id and `name`, only if that term's genes lead it. Otherwise it is
        named for its first genes. The columns have its leading `genes`, those of them that are `outside` its term, its
        share of the `variance` and, with a graph, how `spatial` it is: Moran's I, from about 0 to 1.
        """
        return self.program_model.programs.copy()

    @property
    def fingerprint(self) -> str:
        """A short hash of the trained weights, which saving keeps. Attributions name their model by it."""
        return weights_fingerprint(self._trained)

    @property
    def history(self) -> pd.DataFrame | None:
        """A row per epoch of the network: its loss and, with validation, that loss and a score.

        A linear model has no epochs, and raises an error that says so.
        """
        if self._plan:
            raise ValueError("Programmes are solved in one go, so there is no history. See model.held_out.")
        if self._fitted and self.estimator.history is None:
            raise ValueError(no_network("history"))
        return self.history_

    @property
    def best_epoch(self) -> int | None:
        """The epoch whose weights the network has, if there is one."""
        return self._fitted.best_epoch if isinstance(self._fitted, BINNEstimator) else None

    @property
    def held_out(self) -> pd.DataFrame | None:
        """How the model does on cases that it did not train on, beside its linear path alone and chance.

        The columns are the task's first metric and, for classes, the log loss; the `pval` of being no better than
        chance; `n_cases`; what the folds were `split_by`; and a `note` on why a figure is missing, or how far it holds.
        A model without a linear path has none.

        With covariates there is a row for those alone, and the model's `pval` is that of the genes adding nothing.

        Without a label, it has the `r2` of hidden values, with each part of the model and whether that is `kept`.
        """
        return self._trained.held_out

    @property
    def covariate_effects(self) -> pd.DataFrame | None:
        """Each covariate's `effect` `on` the log-odds, the value or the log hazard, with its 95% interval and `pval`.

        An effect is per unit, or against the first category, and `numpy.exp` makes it an odds or a hazard ratio. It is
        that of a regression on the covariates and batches alone, and NaN if it does not vary within any batch.
        """
        offsets = self.estimator.offsets
        return None if offsets is None else offsets.effects

    @property
    def global_rank(self) -> int:
        """The rank of this process among those that trained together. Let only rank 0 save and write results."""
        return 0 if self._plan else self.estimator.rank

    @property
    def estimator(self) -> BINNEstimator:
        """What training learned, for scbinn's own functions. Its attributes may change in any release."""
        if self._plan:
            raise ValueError(
                "This needs a label, and the model has none. Set the data up with labels_key=, and train again. This "
                "model has programs, get_latent_representation and sb.tl.find_niches."
            )
        assert isinstance(self._trained, BINNEstimator)
        return self._trained

    @property
    def program_model(self) -> ProgramModel:
        """The same for a model without a label."""
        if not self._plan:
            raise ValueError(
                f"This model predicts {self._setup.labels_key!r}. Programmes and niches come from one without a label: "
                "set the data up without labels_key, and train again."
            )
        assert isinstance(self._trained, ProgramModel)
        return self._trained

    @property
    def _trained(self) -> BINNEstimator | ProgramModel:
        if self._fitted is None:
            raise RuntimeError("The model is not trained. Call model.train() first.")
        return self._fitted

    @scvi_keywords
    def train(
        self,
        *,
        max_epochs: int | None = None,
        validation_size: float | None = None,
        train_size: float | None = None,
        early_stopping: bool | None = None,
        patience: int = FitOptions.patience,
        batch_size: int | None = None,
        lr: float = FitOptions.lr,
        weight_decay: float = FitOptions.weight_decay,
        logit_penalty: float = FitOptions.logit_penalty,
        class_weight: ClassWeight = FitOptions.class_weight,
        n_top_features: int | Mapping[str, int] | None = None,
        accelerator: str = FitOptions.accelerator,
        devices: int | str | Sequence[int] = 1,
        num_nodes: int = 1,
        strategy: str = "auto",
        progress_bar: bool = True,
        callbacks: Sequence[Any] | None = None,
        logger: Any = None,
        rng: int | np.random.Generator | None = DEFAULT_SEED,
    ) -> None:
        """Solve the linear path, add a network if it is named or supported, and log the score of `held_out`.

        The options of epochs and of the optimiser concern the network alone, which starts from fresh weights. After an
        interrupt, the model keeps the best weights so far. A model from `load_query_data` is fine-tuned instead.

        Without a label, the `programs` are solved in one go, and only `rng` has any effect.

        Parameters
        ----------
        max_epochs
            The most passes over the training cells. By default 150, fewer if they take many batches, or 300 under
            early stopping.
        validation_size
            The share of cells or samples to hold out, in whole groups if there is a `group_key`. By default none, or
            a fifth with `early_stopping=True`.
        train_size
            Another way to give that: all the rest is held out.
        early_stopping, patience
            Stop once the validation loss has not improved for `patience` epochs, and go back to the best weights. By
            default, if anything is held out.
        batch_size
            About how many cells, besides their halo, make one step. By default all of them, unless they are many.
            Under pooling a batch holds whole samples.
        lr, weight_decay
            AdamW's settings.
        logit_penalty
            The weight of the logits' variance in the loss, which keeps the network from being surer than it can be.
        class_weight
            "balanced" gives each class the same weight in the loss, `None` each row. Or a weight by class. "auto" is
            "balanced" for labels of donors or patients. For those of cells, predictions then follow how common the
            classes are, as far as held-out cells show that this loses no rare one.
        n_top_features
            How many features of each modality to keep, or a number by modality. They are chosen on the training
            labels, by chi-squared where values allow, and else by the F statistic.
        accelerator
            "cpu", "gpu" (CUDA) or "auto".
        devices, num_nodes, strategy
            As in Lightning. Several devices or machines train together through DDP.
        progress_bar
            Whether to show one.
        callbacks, logger
            Lightning's, one or several. They follow the one run of the network that would be kept, and may stop it.
            A callback with a hook that would never run is refused.
        rng
            The seed of the split, the weights and dropout. By default `scvi.settings.seed` if that is set, and else 0.
            `None` draws a new one. The global random state is left alone.
        """
        arguments = {name: value for name, value in locals().items() if name not in _NO_FIT_OPTIONS}
        arguments["validation_size"] = held_out_share(train_size, validation_size)
        options = FitOptions(**arguments, callbacks=listed(callbacks), loggers=listed(logger or None))
        if self._plan:
            self._fit_programs(self._plan, options, resolve_seed(rng))
        else:
            self._fit(options, resolve_seed(rng))

    @scvi_keywords
    def predict(
        self,
        data: Data | None = None,
        *,
        indices: Indices = None,
        fill_missing: bool = False,
        check_scale: bool = True,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """Predict for each cell or, with a `sample_key`, for each sample.

        Parameters
        ----------
        data
            By default the model's own. Other data needs no masks, setup or labels: features are aligned by name.
            It needs the graph, the samples, the covariates and the columns in the encoders' `cells`, under the same
            keys. Predictions in a batch that training did not see depend on that batch's other rows.
        indices
            The positions of the cells to report, or a boolean mask. The other cells still pass messages and help to
            align their batch. Under pooling, the samples of those cells are reported, and each must be whole.
        fill_missing
            Whether to go on where `data` lacks features, modalities or covariates. Features are then predicted from the
            others, and probabilities widen with what is lost. A panel that holds too little is still refused.
        check_scale
            Whether to refuse values that are on another scale than in training or were z-scored on their own, and to
            treat features that are padded with zeros as lacking.
        batch_size
            About how many cells go through the network at once. It does not change the result.

        Returns
        -------
        A probability per class, or the value under the name of `labels_key`, or the "risk": the log hazard relative to
        the average training case. A row that no branch reads is NaN.
        """
        estimator = self.estimator
        dataset = self._read(data, fill_missing, check_scale)
        rows = cell_rows(indices, dataset.n_cells)
        if dataset.pooled and indices is not None:
            rows = sample_rows(rows, self._architecture.coverage(dataset))
        predictions = estimator.predict(dataset, batch_size=batch_size)
        return pd.DataFrame(predictions[rows], index=dataset.case_names[rows], columns=self._task.columns)

    @scvi_keywords
    def predict_survival(
        self,
        data: Data | None = None,
        *,
        times: float | Sequence[float],
        indices: Indices = None,
        fill_missing: bool = False,
        check_scale: bool = True,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """Return each case's probability of having had no event by some times, `exp(-H(time) * exp(risk))`.

        H is Breslow's baseline hazard of the training cases, from their out-of-fold risks if there is a linear path.

        Parameters
        ----------
        data, indices, fill_missing, check_scale, batch_size
            As in `predict`.
        times
            In the unit of `time_key`, up to the longest follow-up in training. Each gets a column.
        """
        hazard = self.estimator.baseline_hazard
        if self._setup.time_key is None:
            raise ValueError(f"This is a model for {self.task}. Survival curves need a time_key in the setup.")
        if hazard is None:
            raise ValueError("This model was saved by scbinn 0.1.0, which kept no baseline hazard. Train it again.")
        columns = pd.Index(listed(times), name="time")
        if columns.dtype.kind not in "iuf" or not ((columns >= 0) & (columns <= hazard.times[-1])).all():
            raise ValueError(
                f"times must be numbers from 0 to {hazard.times[-1]:g}, the longest follow-up in "
                f"{self._setup.time_key!r}, and is {times!r}."
            )
        risks = self.predict(
            data, indices=indices, fill_missing=fill_missing, check_scale=check_scale, batch_size=batch_size
        )
        return pd.DataFrame(np.exp(-np.exp(risks.to_numpy()) * hazard.at(columns.to_numpy())), risks.index, columns)

    @scvi_keywords
    def get_attention(
        self,
        data: Data | None = None,
        *,
        indices: Indices = None,
        fill_missing: bool = False,
        check_scale: bool = True,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """Return each cell's weight in its sample, with a column per branch that pools by attention.

        A sample's weights sum to 1 in each branch. Cells that a branch does not read are NaN. A linear model
        has no attention.

        Parameters
        ----------
        data, indices, fill_missing, check_scale, batch_size
            As in `predict`.
        """
        if not attention_branches(self.estimator.architecture):
            raise ValueError("No branch pools by attention. That takes a sample_key, and Encoder(pool='attention').")
        network = self.estimator.predictor.network
        if network is None:
            raise ValueError(no_network("attention"))
        dataset = self._read(data, fill_missing, check_scale)
        rows = cell_rows(indices, dataset.n_cells)
        with kernel_threads():
            weights = pooling_weights(network, self.estimator.load(dataset, batch_size=batch_size))
        return weights if indices is None else weights.iloc[rows]

    @scvi_keywords
    def get_latent_representation(
        self,
        data: Data | None = None,
        *,
        level: int = 1,
        branch: str | None = None,
        indices: Indices = None,
        fill_missing: bool = False,
        check_scale: bool = True,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """Return each cell's pathway activities, with term ids as columns.

        They are the network's activations. In a linear model they are what each unit adds to the log-odds, the value or
        the risk or, of several classes, to the contrast that it tells best. A sign is learned: it does not say whether
        the genes are up or down.

        Without a label, they are the scores of the `programs`, without the batches and covariates. Higher means more of
        the leading genes. They need no graph, and can take the place of principal components.

        Parameters
        ----------
        data, indices, fill_missing, check_scale, batch_size
            As in `predict`.
        level
            1 is next to the genes. With several heads, each has its own columns, ending in ":head1" and so on.
        branch
            The one to report. By default all, and if they are several, columns start with "branch:". Cells that a
            branch does not read are NaN.
        """
        if self._plan:
            if level != 1 or branch is not None:
                raise ValueError("Programmes have no levels or branches. Leave those out.")
            dataset = self._read(data, fill_missing, check_scale)
            scores = pd.DataFrame(self.program_model.scores(dataset), dataset.cell_names, self.programs.index)
            return scores.iloc[cell_rows(indices, dataset.n_cells)]
        columns = activity_columns(self.estimator.predictor, level, branch, self._data(data).n_obs)
        dataset = self._read(data, fill_missing, check_scale)
        rows = cell_rows(indices, dataset.n_cells)
        with kernel_threads():
            table = activities(self.module, self.estimator.load(dataset, batch_size=batch_size), level, columns)
        return table if indices is None else table.iloc[rows]

    def get_loadings(self) -> pd.DataFrame:
        """Return features by `programs`: how much each feature rises with each, damped where it varies little.

        Where few rows' contrast is shared out among terms, the features that a programme did not take have 0.
        """
        fitted = self.program_model
        return pd.DataFrame(
            fitted.loadings.copy(), feature_table(fitted.plan.features)["id"].array, fitted.programs.index
        )

    @scvi_keywords
    def save(self, folder: FilePath, *, overwrite: bool = False, save_anndata: bool = False) -> None:
        """Save a trained model as JSON and plain arrays.

        Parameters
        ----------
        folder
            A new or empty folder.
        overwrite
            Whether to replace a model that is already there. Other files stay.
        save_anndata
            Whether to write the model's data beside it, as "adata.h5ad" or "mdata.h5mu".
        """
        if save_anndata and (self.adata is None or self.adata.isbacked):
            raise ValueError(
                "The model has no data in memory. Leave save_anndata out, and pass the data to BINN.load(folder, data)."
            )
        save_model(self._trained, folder, overwrite=overwrite)
        if save_anndata:
            save_data(self.adata, folder, self.fingerprint)

    @classmethod
    @scvi_keywords
    def load(cls, folder: FilePath, data: Data | None = None) -> Self:
        """Load a saved model onto the CPU. Nothing is unpickled.

        Parameters
        ----------
        folder
            What `save` wrote.
        data
            The data that methods use when they are given none. By default any that was saved with the model.
        """
        fitted = load_model(folder)
        if data is None:
            data = load_data(folder, weights_fingerprint(fitted))
        model = cls._of(fitted, data)
        model._is_loaded = True
        return model

    @classmethod
    @scvi_keywords
    def load_query_data(
        cls, data: Data, reference_model: "BINN | FilePath", *, fill_missing: bool = False, check_scale: bool = True
    ) -> Self:
        """Copy a trained model for another cohort. Its `train` then fine-tunes it on that cohort's labelled rows.

        The copy keeps the reference's features, scaling, units and classes, and predicts as the reference does until
        it is trained. The reference is not changed.

        Parameters
        ----------
        data
            As in `predict`, with the labels under the same key. Keep the unlabelled rows, with NaN as their label:
            they pass messages, and help to align their batch.
        reference_model
            A trained model, or the folder that it was saved in.
        fill_missing, check_scale
            As in `predict`. They hold whenever the copy reads this data.
        """
        if isinstance(reference_model, str | os.PathLike):
            reference_model = cls.load(reference_model)
        if not isinstance(reference_model, BINN):
            raise TypeError(f"reference_model must be a BINN or its folder, not {described(reference_model)}.")
        reference = reference_model._trained
        model = cls._of(reference, data)
        model._read(data, fill_missing, check_scale)
        model.train_indices_ = model.validation_indices_ = None
        model._reference = reference
        model._fills_own_data = fill_missing
        model._checks_own_scale = check_scale
        return model

    @classmethod
    def _of(cls, fitted: BINNEstimator | ProgramModel, data: Data | None) -> Self:
        model = cls.__new__(cls)
        model._register(data, Inputs.of(fitted))
        model._adopt(fitted)
        return model

    def _fit_programs(self, plan: ProgramPlan, options: FitOptions, rng: int | np.random.Generator | None) -> None:
        if self._reference is not None:
            raise ValueError("Without a label there is nothing to fine-tune. Call get_latent_representation as it is.")
        if options.is_watched or options.n_top_features is not None:
            raise ValueError(
                "Programmes are solved in one go, from all features. Leave out callbacks, loggers and n_top_features."
            )
        self._adopt(ProgramModel.fit(self._data(None), plan, np.random.default_rng(rng)))

    def _fit(self, options: FitOptions, rng: int | np.random.Generator | None) -> None:
        assert not isinstance(self._reference, ProgramModel)
        if options.is_watched and self._reference is not None and self._architecture.linear_branches:
            raise ValueError(
                "Fine-tuning solves the linear path in one go, so callbacks and loggers would have no epochs to "
                "follow. Leave them out, and read model.held_out afterwards."
            )
        if options.n_processes > 1 and not isinstance(rng, int | np.integer):
            raise ValueError("Several processes must hold out the same cells, so pass a whole number as rng.")
        if self._is_loaded:
            logger.warning(
                "This trains anew, from fresh weights. To fine-tune a saved model, use BINN.load_query_data."
            )
        if self._reference is None:
            dataset = read_training_data(self._data(None), self._setup, self._architecture)
        else:
            dataset = read_query_data(self._data(None), self._reference, self._read(None, False, True))
        estimator = BINNEstimator(self._architecture, options, self._reference, is_scored=True)
        estimator.fit(dataset, np.ones(dataset.n_cases, dtype=bool), rng=rng)
        estimator.learn_to_impute(dataset)
        estimator.options = replace(options, callbacks=(), loggers=())  # They may hold files and connections.
        self._adopt(estimator)
        slots.mark_attributions(self._data(None), self.fingerprint, self._setup.label)

    def _adopt(self, fitted: BINNEstimator | ProgramModel) -> None:
        self._fitted = fitted
        self._inputs = Inputs.of(fitted)
        self.is_trained_ = True
        if isinstance(fitted, ProgramModel):
            self._plan = fitted.plan
            self._show(
                nn.ParameterDict({"weights": torch.from_numpy(fitted.weights)}), program_summary(fitted.plan, fitted)
            )
            return
        self._architecture = fitted.architecture
        self._task = fitted.task
        self._show(fitted.predictor, summary(self._setup, self._task, self._architecture, fitted.predictor))
        self._show_fit(fitted)

    def _data(self, data: Data | None) -> Data:
        if data is None and self.adata is None:
            raise ValueError("The model was loaded without data. Pass some here, or to BINN.load(folder, data).")
        return self.adata if data is None else data

    def _read(self, data: Data | None, fill_missing: bool, check_scale: bool) -> Dataset:
        if data is None:
            fill_missing = fill_missing or self._fills_own_data
            check_scale = check_scale and self._checks_own_scale
        if self._plan:
            return self.program_model.read(self._data(data), fill_missing=fill_missing, check_scale=check_scale)
        return read_new_data(self._data(data), self.estimator, fill_missing=fill_missing, check_scale=check_scale)
