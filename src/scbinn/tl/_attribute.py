import re
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from scbinn import _attribution
from scbinn._anndata import slots
from scbinn._anndata.access import Data, check_writable, detach
from scbinn._anndata.cases import check_filter, matching_cases
from scbinn._anndata.labels import Label
from scbinn._attribution import Attribution, Background, Matching
from scbinn._base.arguments import check_choice, check_count, listed
from scbinn._base.cell_filter import cells_in_words, plain_cells
from scbinn._base.messages import examples, logger
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn._estimators import BINNEstimator, held_out_in_words, read_new_data
from scbinn._predictor import sketch_cells, training_share
from scbinn._tasks import Contrast
from scbinn.get._gene_sets import features_named, leading_features
from scbinn.model import BINN
from scbinn.nn._kernels import kernel_threads

from ._arguments import check_model

_MAX_ERROR = 0.01


def attribute(
    data: Data,
    model: BINN,
    *,
    target: Label | None = None,
    cells: Mapping[str, Any] | None = None,
    method: Literal["integrated_gradients", "shap"] = "integrated_gradients",
    reference: Label | Sequence[Label] | None = None,
    match_reference: bool = True,
    background: Data | None = None,
    n_draws: int = 8,
    neighbors: bool = False,
    features: int | Sequence[str] | None = None,
    n_units: int | None = None,
    n_steps: int | None = None,
    fill_missing: bool = False,
    check_scale: bool = True,
    batch_size: int | None = None,
    rng: int | np.random.Generator | None = DEFAULT_SEED,
    key_added: str = slots.RESULTS,
) -> None:
    """Find what each feature, pathway and edge adds to the log-odds of one class, to a value, or to a risk.

    A positive score means towards the target, whether the genes are up or down.

    Parameters
    ----------
    data, fill_missing, check_scale, batch_size
        As in `model.BINN.predict`.
    model
        A trained model.
    target
        The class to explain. By default the one of two that is not the control, as in `rank_pathways`, or the highest
        of ordinal ones. A value or a risk has the classes "high" (the default) and "low", on either side of its
        training mean.
    cells
        Which of the target's cells the summaries explain, as a value or a list of values by column of `obs`. The data
        and the graph stay whole, so what neighbours of any kind add to those cells' outputs counts too. Under pooling
        it picks samples, and the columns must not vary within one.
    method
        Integrated gradients start from each branch's mean training cell of the reference. "shap" (expected gradients)
        starts from single cells of it, and averages.
    reference
        The class or classes to compare with. By default the control or, if there is none, all but the target.
    match_reference
        With `cells`, whether to compare like with like: those cells with the reference's cells that `cells` picks, and
        the others with its others. If not, scores also count what sets those cells apart from the average cell.
    background
        For "shap" and a matched reference: the data that the reference's cells are from, by default the model's own.
    n_draws, rng
        For "shap": how many of those cells each cell is compared with, and the seed of that choice, as in
        `model.BINN.train`.
    neighbors
        Whether to also split each cell's own output into what its features and its neighbours' add, by feature and by
        level-1 unit. `get.scales` then tells how far off they act. This costs about as much as 50 attributions.
    features
        Which features get a column of per-cell scores: their names or their pathways', or that many of the strongest.
        By default 1,000, or fewer above 100,000 cells, and up to half as many that lead the other pathways. The
        summaries cover all of them either way.
    n_units
        How many of each level's strongest units get a column. By default up to 4,000, or fewer above 25,000 cells.
    n_steps
        Steps of the integral. By default they double from 16 until attributions add up within 0.5%.
    key_added
        The prefix of what is written. Use one per target to keep several.

    Returns
    -------
    Nothing. Writes the per-cell scores behind `get.cell_scores` to `obsm[key + "_level0"]` (features) and up, and the
    summaries behind `get.attributions` and `get.flows` to `uns[key + "_attribution"]`. The summaries explain the cells
    or samples labelled as the target or, if there are none, those predicted as it. Per-cell scores cover all cells.

    `neighbors` adds `obsm[key + "_own"]` and `obsm[key + "_neighbors"]` for level 1, and the same with "_level0" for
    the features. A GAT's attention goes to `obsp[key + "_attention1"]` and up, with the branch's name appended if there
    are several.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> model = sb.tl.train(adata, max_epochs=30)
    >>> sb.tl.attribute(adata, model, target="case")
    >>> adata.obsm["binn_level0"].shape == adata.shape
    True

    In T cells only, against the T cells of the other class:

    >>> sb.tl.attribute(adata, model, target="case", cells={"lineage": "T"}, key_added="t")
    >>> adata.uns["t_attribution"]["params"]["cases"]
    'labelled cells (lineage: T)'
    """
    check_writable(data)
    slots.check_key(key_added)
    check_model(model)
    estimator = model.estimator
    check_choice("method", method, ["integrated_gradients", "shap"])
    check_count("n_draws", n_draws)
    if n_steps is not None:
        check_count("n_steps", n_steps)
    architecture = estimator.predictor.architecture
    if neighbors and (architecture.pooled or not architecture.passes_messages):
        raise ValueError("neighbors=True needs a model that passes messages, and predicts for cells and not samples.")
    cells = plain_cells(cells)
    is_matched = bool(cells) and match_reference
    background_data = _background_data(model, background, method, is_matched)
    contrast = Contrast.of(estimator.task, target, reference)
    limits = _attribution.choose_limits(architecture, data.n_obs, _with_terms_genes(data, features), n_units)

    read = partial(read_new_data, estimator=estimator, fill_missing=fill_missing, check_scale=check_scale)
    sample_key = estimator.setup.sample_key
    dataset = read(data, with_labels=True)
    check_filter(data, sample_key, cells, "sb.tl.attribute")
    rows = matching_cases(data, sample_key, cells)
    if not (rows & estimator.covered(dataset)).any():
        raise ValueError(f"No branch reads any of cells={cells}. sb.get.branches(model) tells which cells each reads.")
    source = None
    if background_data is not None:
        matching = None
        if is_matched:
            matching = Matching(rows, matching_cases(background_data, sample_key, cells), cells_in_words(cells))
        source = Background(
            dataset=dataset if background_data is data else read(background_data, with_labels=True),
            excluded_cells=model.validation_indices if background_data is model.adata else None,
            matching=matching,
            n_draws=n_draws if method == "shap" else None,
            rng=np.random.default_rng(resolve_seed(rng)),
        )
    attribution = _attribution.attribute(
        estimator, dataset, contrast, rows=rows, background=source, n_steps=n_steps, batch_size=batch_size
    )

    if features is None and isinstance(limits[0], int | np.integer):
        limits[0] = leading_features(data, attribution.scores, limits[0]) or limits[0]
    # A job of its own, so that the integral's buffers are free before the tables take their place.
    with kernel_threads():
        scores = attribution.scores.merge(attribution.shifts, how="left")
        frames, scales = _attribution.cell_scores(attribution, limits, neighbors=neighbors, n_steps=n_steps)
        graphs = _attribution.attention_graphs(attribution)
    params = _params(data, estimator, contrast, attribution, method, cells, is_matched)
    params |= {"model": model.fingerprint, "labels_key": estimator.setup.labels_key}
    if params["error"] > _MAX_ERROR:
        warnings.warn(
            f"With {params['n_steps']} steps, attributions miss the change in {params['quantity']} by "
            f"{params['error']:.1%}. Raise n_steps.",
            stacklevel=2,
        )
    # Files take a frame column by column, which is many times as slow as an array.
    columns = {name: frame.columns.to_numpy(dtype=object) for name, frame in frames.items()}
    arrays = {name: frames.pop(name).to_numpy() for name in columns}
    _write(data, key_added, {"obsm": arrays, "obsp": graphs})
    record = {"scores": scores, "flows": attribution.flows, "params": params, "columns": columns}
    if scales is not None:
        record["scales"] = scales
    data.uns[f"{key_added}_attribution"] = slots.ATTRIBUTION.stamp(record)
    reference_remark = f" The reference: {params['reference']}." if cells else ""
    logger.info(
        f"Explained {params['target']!r} in {params['n_cases']:,} {params['cases']}. They lie "
        f"{params['change']:+.3g} in {params['quantity']} towards it from the reference, and attributions add up to "
        f"that within {params['error']:.2%}.{reference_remark}"
    )


def _with_terms_genes(data: Data, features: int | Sequence[str] | None) -> int | list[str] | None:
    """Put each pathway's features in its place."""
    if features is None or isinstance(features, int | np.integer):
        return features
    return features_named(data, listed(features))


def _background_data(model: BINN, background: Data | None, method: str, is_matched: bool) -> Data | None:
    """Return the data that references are from, unless the model's own mean cells will do."""
    if method != "shap" and not is_matched:
        return None
    if background is not None:
        return background
    if model.adata is not None:
        return model.adata
    if method == "shap":
        raise ValueError("SHAP compares with training cells, which a saved model lacks. Pass them as background=.")
    raise ValueError(
        "cells= compares with such cells of the training data, which a saved model lacks. Pass that data as "
        "background=, or match_reference=False to compare with the mean of all its reference cells."
    )


def _params(
    data: Data,
    estimator: BINNEstimator,
    contrast: Contrast,
    attribution: Attribution,
    method: str,
    cells: Mapping[str, list],
    is_matched: bool,
) -> dict[str, Any]:
    """Say what was explained, against what, and how exactly."""
    task = estimator.task
    setup = estimator.setup
    kind = f" ({cells_in_words(cells)})" if cells else ""
    start = "training cells" if method == "shap" else "the mean training cell"
    classes = [task.contrast_classes[code] for code in contrast.reference]
    reference = f"{start} of {examples(classes, len(classes))}"
    if is_matched:
        reference += f" among {attribution.n_reference_cases:,} {setup.noun}{kind}"
    params = {
        "target": task.class_name(contrast.target),
        "quantity": task.quantity,
        "method": method,
        "reference": reference,
        "cases": f"{attribution.chosen_by} {setup.noun}{kind}",
        "n_cases": int(attribution.explained.sum()),
        "n_obs": data.n_obs,
        "cells_mark": slots.cells_mark(data),
        "change": attribution.change,
        "n_steps": attribution.integral.n_steps,
        "error": attribution.integral.error,
        **_provenance(estimator, attribution),
    }
    if setup.sample_key:
        params["sample_key"] = setup.sample_key
    return params


def _provenance(estimator: BINNEstimator, attribution: Attribution) -> dict[str, Any]:
    """Say how many of the explained cells, and of all, the model trained on, and how it does on others."""
    loaded = attribution.path.loaded
    sketches = sketch_cells(loaded)
    # With features filled in, a training cell cannot be known again.
    known = None if estimator.preprocessor.zscores(loaded.dataset).absent.any() else estimator.sketches
    held_out = estimator.held_out
    return {
        "training_share": training_share(known, sketches[attribution.explained[loaded.dataset.case_of]]),
        "cell_training_share": training_share(known, sketches),
        "is_linear": estimator.predictor.network is None,
        "held_out": "" if held_out is None else held_out_in_words(held_out),
        "held_out_pval": np.nan if held_out is None else float(held_out["pval"].iloc[0]),
    }


def _write(data: Data, key: str, results: Mapping[str, dict[str, Any]]) -> None:
    """Replace the earlier per-cell results under a key. Each of `results` is let go of once it is written."""
    detach(data, "To explain some cells of the whole object, pass it with cells={'column': 'value'}.")
    ours = re.compile(rf"{re.escape(key)}_((own_|neighbors_)?level\d+|own|neighbors|attention\d+.*)")
    for slot_name, entries in results.items():
        slot = getattr(data, slot_name)
        for stale in list(filter(ours.fullmatch, slot)):
            del slot[stale]
        for name in list(entries):
            slot[f"{key}_{name}"] = entries.pop(name)
