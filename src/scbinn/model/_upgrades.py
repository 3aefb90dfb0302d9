"""From each earlier format of a saved model to the next. A step never changes once it is released."""

import re
from collections.abc import Mapping

import numpy as np

from scbinn._base.hashing import checksum
from scbinn._base.versions import Record


def _from_version_1(record: Record) -> Record:
    return _unchecked(_unadjusted(_without_damping(_without_linear_path(_name_the_weights(record)))))


def _unchecked(record: Record) -> Record:
    """Spell out that no model looked for donors, or for zeros that were not measured."""
    return record | {"setup": record["setup"] | {"check_donors": False, "check_zeros": False}}


def _unadjusted(record: Record) -> Record:
    """Spell out that no model allowed for batches, covariates or depth, imputed features, or kept a baseline hazard."""
    setup = record["setup"] | {"batch_key": None, "categorical_covariate_keys": [], "continuous_covariate_keys": []}
    modalities = [entry | {"depth": None, "factor_model": None} for entry in record["modalities"]]
    nothing: Record = {"covariates": [], "batches": None, "offsets": None, "baseline_hazard": None}
    return record | {"setup": setup, "modalities": modalities, **nothing}


def _without_damping(record: Record) -> Record:
    """Drop the encoders' settings of an optimiser that is gone. They steered training only, and no prediction."""
    branches = []
    for entry in record["branches"]:
        encoder = {name: value for name, value in entry["encoder"].items() if name not in {"shrinkage", "pace"}}
        encoder["gene_dropout"] = encoder["gene_dropout"] or 0.0
        branches.append(entry | {"encoder": encoder})
    return record | {"branches": branches}


def _without_linear_path(record: Record) -> Record:
    """Spell out that no model had a linear path, and so none had cell types or scores on inner folds."""
    branches = [entry | {"encoder": entry["encoder"] | {"linear_path": False}} for entry in record["branches"]]
    arrays = dict(record["arrays"])
    for place in range(len(branches)):
        for name in [f"branch{place}.class_means", f"branch{place}.class_sizes"]:
            arrays[name] = arrays[name][:, None]  # All cells are of one type.
    setup = record["setup"] | {"cell_type_key": None}
    return record | {"setup": setup, "branches": branches, "arrays": arrays, "cell_types": None, "held_out": None}


def _name_the_weights(record: Record) -> Record:
    """Rename the weights, which were saved under their paths among the torch modules."""
    renamings = [
        (r"^network\.encoders\.(\d+)\.blocks\.(\d+)\.linear\.weight$", r"network.branch\1.block\2.edges"),
        (r"^network\.encoders\.(\d+)\.blocks\.(\d+)\.", r"network.branch\1.block\2."),
        (r"^network\.heads\.(\d+)\.bend\.0\.", r"network.branch\1.head.hidden."),
        (r"^network\.heads\.(\d+)\.bend\.2\.", r"network.branch\1.head.output."),
        (r"^network\.heads\.(\d+)\.", r"network.branch\1.head."),
        (r"^network\.pools\.(\d+)\.score\.0\.", r"network.branch\1.pool.hidden."),
        (r"^network\.pools\.(\d+)\.score\.2\.", r"network.branch\1.pool.output."),
        (r"^network\.fusion\.output\.2\.", r"network.fusion.output."),
    ]
    arrays = {}
    for name, array in record["arrays"].items():
        for pattern, replacement in renamings:
            name = re.sub(pattern, replacement, name)
        arrays[name] = array
    return record | {"arrays": arrays}


def _from_version_2(record: Record) -> Record:
    return _unshifted(_with_hops(_without_unused_network(record)))


def _unshifted(record: Record) -> Record:
    """Spell out that no model was shifted towards the classes' shares after its fit."""
    return record | {"arrays": record["arrays"] | {"network.shift": np.zeros(len(record["classes"]) or 1)}}


def _with_hops(record: Record) -> Record:
    """Spell out that a linear path of cells had a scale for each level, over a cell and its senders in any graph."""
    branches = []
    for entry in record["branches"]:
        encoder = entry["encoder"]
        has_scales = encoder["conv"] and encoder["linear_path"] and record["setup"]["sample_key"] is None
        n_hops = max(entry["prior"]["level"]) if has_scales else 0
        branches.append(entry | {"encoder": encoder | {"hops": list(range(1, n_hops + 1))}})
    return record | {"branches": branches, "is_tissue": False}


def _without_unused_network(record: Record) -> Record:
    """Drop a network that had no part in any prediction. The model keeps the fingerprint that its results name."""
    weights = {name: array for name, array in record["arrays"].items() if name.startswith("network.")}
    encoders = [entry["encoder"] for entry in record["branches"]]
    # "gcn" may have been the automatic choice.
    needs_network = any(
        encoder["conv"] in ("gat", "mpnn") or encoder["mask"] != "prior" or not encoder["linear_path"]
        for encoder in encoders
    )
    branches = [entry | {"encoder": entry["encoder"] | {"needs_network": False}} for entry in record["branches"]]
    record = record | {"fingerprint": hash_of_weights(weights), "needs_network": needs_network, "branches": branches}
    if weights.get("network.linear.nonlinear_weight", 1):
        return record
    is_unused = re.compile(r"network\.(branch|fusion)").match
    arrays = {name: array for name, array in record["arrays"].items() if not is_unused(name)}
    return record | {"arrays": arrays, "history": None, "best_epoch": None}


def hash_of_weights(weights: Mapping[str, np.ndarray]) -> str:
    """Return a short hash, which is the same in every release."""
    return checksum(*(weights[name].tobytes() for name in sorted(weights)))[:8]


UPGRADES = [_from_version_1, _from_version_2]
