"""A fitted model as JSON and plain arrays. docs/storage.md describes the format."""

from dataclasses import asdict, replace
from importlib.metadata import version

import numpy as np
import pandas as pd

from scbinn._base.files import FilePath
from scbinn._base.hazards import BaselineHazard
from scbinn._base.store import FolderFormat
from scbinn._base.versions import Record, restore
from scbinn._compose import BatchLevels, Offsets
from scbinn._data import Setup
from scbinn._estimators import BINNEstimator
from scbinn._learners import FitOptions
from scbinn._predictor import (
    Architecture,
    Branch,
    CellTypes,
    ClassMeans,
    ModelOptions,
    Predictor,
    get_weights,
    set_weights,
)
from scbinn._priors import Hierarchy, boolean_matrix
from scbinn._programs import ProgramModel
from scbinn._tasks import make_task

from ._layers import flatten_encoder, restore_encoder
from ._preprocessing import flatten_preprocessor, restore_features, restore_preprocessor
from ._program_format import flatten_programs, restore_programs
from ._records import Arrays, flatten_part, flatten_table, restore_part, restore_table
from ._upgrades import UPGRADES, hash_of_weights

MODEL = FolderFormat("BINN", UPGRADES, kind="model")
_WEIGHTS = "network."


def weights_fingerprint(fitted: BINNEstimator | ProgramModel) -> str:
    """Return a short hash of the weights, which is the same after saving and loading."""
    if isinstance(fitted, ProgramModel):
        return hash_of_weights({"weights": fitted.weights})
    return fitted.saved_fingerprint or hash_of_weights(get_weights(fitted.predictor))


def save_model(fitted: BINNEstimator | ProgramModel, folder: FilePath, *, overwrite: bool) -> None:
    """Write all that a trained model needs."""
    record = flatten_programs(fitted) if isinstance(fitted, ProgramModel) else _flatten_estimator(fitted)
    MODEL.write(folder, {"scbinn_version": version("scbinn"), **record}, overwrite=overwrite)


def load_model(folder: FilePath) -> BINNEstimator | ProgramModel:
    """Undo `save_model`, of this or an earlier release."""
    record = MODEL.read(folder)
    return restore_programs(record) if "programs" in record else _restore_estimator(record)


def _flatten_estimator(estimator: BINNEstimator) -> Record:
    architecture = estimator.architecture
    history = estimator.history
    arrays = {_WEIGHTS + name: weights for name, weights in get_weights(estimator.predictor).items()}
    if estimator.doubt is not None:
        arrays["doubt"] = estimator.doubt
    if estimator.sketches is not None:
        arrays["sketches"] = estimator.sketches
    branches = [
        _flatten_branch(estimator, name, f"branch{place}", arrays) for place, name in enumerate(architecture.branches)
    ]
    return {
        "setup": asdict(estimator.setup),
        "priors": architecture.priors,
        "task": estimator.task.name,
        "classes": estimator.task.classes,
        "fusion": asdict(architecture.options),
        "best_epoch": estimator.best_epoch,
        "degree": estimator.degree,
        "history": None if history is None else history.reset_index().replace(np.nan, None).to_dict("list"),
        "needs_network": architecture.needs_network,
        "is_tissue": architecture.is_tissue,
        "fingerprint": weights_fingerprint(estimator),
        "held_out": flatten_table(estimator.held_out),
        "offsets": _flatten_offsets(estimator.offsets, arrays),
        "baseline_hazard": flatten_part(estimator.baseline_hazard, "baseline_hazard", arrays),
        "cell_types": _flatten_cell_types(estimator.cell_types, arrays),
        **flatten_preprocessor(estimator.preprocessor, architecture.features, arrays),
        "branches": branches,
        "arrays": arrays,
    }


def _restore_estimator(record: Record) -> BINNEstimator:
    arrays = record["arrays"]
    setup = restore(Setup, record["setup"])
    features = restore_features(record)

    n_features = sum(len(modality.names) for modality in features.values())
    prior_branches = {}
    trained_branches = {}
    class_means = {}
    for place, entry in enumerate(record["branches"]):
        name = entry["name"]
        prefix = f"branch{place}"
        encoder = restore_encoder(entry["encoder"])
        prior = trained = _restore_hierarchy(entry["prior"], f"{prefix}.prior", arrays, n_features)
        if "trained" in entry:
            trained = _restore_hierarchy(entry["trained"], f"{prefix}.trained", arrays, n_features)
        prior_branches[name] = Branch(encoder, prior)
        trained_branches[name] = Branch(encoder, trained)
        class_means[name] = ClassMeans(
            arrays[f"{prefix}.class_means"], arrays[f"{prefix}.class_sizes"], arrays.get(f"{prefix}.class_contacts")
        )

    options = restore(ModelOptions, record["fusion"])
    architecture = Architecture(
        features,
        prior_branches,
        setup.sample_key is not None,
        options,
        record["priors"],
        record["needs_network"],
        record["is_tissue"],
    )
    estimator = BINNEstimator(architecture, FitOptions(accelerator="cpu"))
    estimator.setup = setup
    estimator.task = make_task(record["task"], setup.label, record["classes"])
    estimator.preprocessor = replace(restore_preprocessor(record), by_section=architecture.reads_regions)
    estimator.offsets = _restore_offsets(record["offsets"], arrays)
    estimator.baseline_hazard = restore_part(BaselineHazard, record["baseline_hazard"], "baseline_hazard", arrays)
    estimator.class_means = class_means
    has_network = record["history"] is not None
    if has_network:
        estimator.history = pd.DataFrame(record["history"]).set_index("epoch").astype(float)
    estimator.saved_fingerprint = record["fingerprint"]
    estimator.best_epoch = record["best_epoch"]
    estimator.degree = record["degree"]
    estimator.doubt = arrays.get("doubt")
    estimator.sketches = arrays.get("sketches")
    estimator.held_out = restore_table(record["held_out"])
    estimator.cell_types = _restore_cell_types(record["cell_types"], arrays)
    n_types = estimator.cell_types.n_codes if estimator.cell_types else 1
    as_trained = replace(architecture, branches=trained_branches)
    estimator.predictor = Predictor.untrained(as_trained, estimator.task, n_types, with_network=has_network)
    weights = {name.removeprefix(_WEIGHTS): array for name, array in arrays.items() if name.startswith(_WEIGHTS)}
    set_weights(estimator.predictor, weights)
    return estimator


def _flatten_offsets(offsets: Offsets | None, arrays: Arrays) -> Record | None:
    if offsets is None:
        return None
    levels = flatten_part(offsets.levels, "offsets.levels", arrays)
    return flatten_part(offsets, "offsets", arrays, levels=levels, effects=flatten_table(offsets.effects))


def _restore_offsets(entry: Record | None, arrays: Arrays) -> Offsets | None:
    if entry is None:
        return None
    levels = restore_part(BatchLevels, entry["levels"], "offsets.levels", arrays)
    return restore_part(Offsets, entry, "offsets", arrays, levels=levels, effects=restore_table(entry["effects"]))


def _flatten_cell_types(cell_types: CellTypes | None, arrays: Arrays) -> list | None:
    if cell_types is None:
        return None
    if cell_types.loadings is not None and cell_types.centroids is not None:
        arrays["cell_types.loadings"] = cell_types.loadings
        arrays["cell_types.centroids"] = cell_types.centroids
    return cell_types.names


def _restore_cell_types(names: list | None, arrays: Arrays) -> CellTypes | None:
    if names is None:
        return None
    return CellTypes(names, arrays.get("cell_types.loadings"), arrays.get("cell_types.centroids"))


def _flatten_branch(estimator: BINNEstimator, name: str, prefix: str, arrays: Arrays) -> Record:
    encoder, prior = estimator.architecture.branches[name]
    trained = estimator.predictor.architecture.branches[name].hierarchy
    entry = {
        "name": name,
        "encoder": flatten_encoder(encoder),
        "prior": _flatten_hierarchy(prior, f"{prefix}.prior", arrays),
    }
    if trained is not prior:
        entry["trained"] = _flatten_hierarchy(trained, f"{prefix}.trained", arrays)
    arrays[f"{prefix}.class_means"] = estimator.class_means[name].means
    arrays[f"{prefix}.class_sizes"] = estimator.class_means[name].sizes
    if (contacts := estimator.class_means[name].contacts) is not None:
        arrays[f"{prefix}.class_contacts"] = contacts
    return entry


def _flatten_hierarchy(hierarchy: Hierarchy, prefix: str, arrays: Arrays) -> dict[str, list]:
    """Put a hierarchy's masks among the arrays, and return its terms."""
    for level, mask in enumerate(hierarchy.masks, start=1):
        arrays[f"{prefix}.mask{level}"] = np.stack(mask.nonzero()).astype(np.int32)
    if hierarchy.repressed is not None:
        arrays[f"{prefix}.repressed"] = np.stack(hierarchy.repressed.nonzero()).astype(np.int32)
    return hierarchy.terms.to_dict("list")


def _restore_hierarchy(terms: dict[str, list], prefix: str, arrays: Arrays, n_features: int) -> Hierarchy:
    widths = [n_features, *np.bincount(terms["level"])[1:]]
    masks = []
    for level in range(1, len(widths)):
        rows, columns = arrays[f"{prefix}.mask{level}"]
        masks.append(boolean_matrix(rows, columns, (widths[level], widths[level - 1])))
    repressed = None
    if f"{prefix}.repressed" in arrays:
        rows, columns = arrays[f"{prefix}.repressed"]
        repressed = boolean_matrix(rows, columns, masks[0].shape)
    return Hierarchy(pd.DataFrame(terms), masks, repressed)
