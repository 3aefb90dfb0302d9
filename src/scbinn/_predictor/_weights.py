"""The names of a predictor's arrays. Saved models have these names, so the modules' own paths are free to change.

A new weight or buffer needs a line here, and an upgrade in `model/_upgrades.py` that gives older models their value.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from scbinn._base.messages import examples
from scbinn._base.versions import check_names
from scbinn.nn._linear import MASK_HASH

from ._predictor import Predictor

# Each table maps a name to a path in the state dict. A predictor has only some of them.
_OF_BLOCK = {
    "edges": "linear.weight",
    "bias": "bias",
    "propagation.own": "propagation.own",
    "propagation.mean": "propagation.mean",
    "propagation.receiver": "propagation.receiver",
    "propagation.sender": "propagation.sender",
    "norm.weight": "norm.weight",
    "norm.bias": "norm.bias",
    "norm.running_mean": "norm.running_mean",
    "norm.running_var": "norm.running_var",
    "norm.num_batches_tracked": "norm.num_batches_tracked",
}
_OF_BRANCH = {
    "head.weight": "heads.{}.weight",
    "head.bias": "heads.{}.bias",
    "head.hidden.weight": "heads.{}.bend.0.weight",
    "head.hidden.bias": "heads.{}.bend.0.bias",
    "head.output.weight": "heads.{}.bend.2.weight",
    "head.output.bias": "heads.{}.bend.2.bias",
    "pool.hidden.weight": "pools.{}.score.0.weight",
    "pool.hidden.bias": "pools.{}.score.0.bias",
    "pool.output.weight": "pools.{}.score.2.weight",
}
_OF_LINEAR_PATH = {name: name for name in ["coefficients", "bias", "arrangement", "noise", "routes"]}
_OF_NETWORK = {
    "scales.weight": "scales.weight",
    "scales.bias": "scales.bias",
    "scales.centre": "scales.centre",
    "scales.output.weight": "scales.output.weight",
    "fusion.absence": "fusion.absence",
    "fusion.hidden.weight": "fusion.hidden.weight",
    "fusion.hidden.bias": "fusion.hidden.bias",
    "fusion.output.weight": "fusion.output.2.weight",
    "fusion.output.bias": "fusion.output.2.bias",
}
_OF_PREDICTOR = {
    "linear.intercepts": "intercepts",
    "linear.nonlinear_weight": "network_weight",
    "centre": "centre",
    "spread": "spread",
    "shift": "shift",
}


def get_weights(predictor: Predictor) -> dict[str, np.ndarray]:
    """Copy all of a predictor's weights and buffers, by name."""
    state = predictor.state_dict()
    return {name: state[path].cpu().numpy().copy() for name, path in _paths(predictor).items()}


def set_weights(predictor: Predictor, weights: Mapping[str, np.ndarray]) -> None:
    """Replace all of them, or refuse those of another architecture."""
    paths = _paths(predictor)
    check_names(weights.keys(), paths.keys(), "weights")
    state = predictor.state_dict()
    for name, path in paths.items():
        if weights[name].shape != state[path].shape:
            raise ValueError(
                f"The weights {name!r} have the shape {weights[name].shape}, and this network needs "
                f"{tuple(state[path].shape)}. They are from other masks or encoders."
            )
    predictor.load_state_dict({path: torch.from_numpy(weights[name]) for name, path in paths.items()})


def _paths(predictor: Predictor) -> dict[str, str]:
    # A saved model has the masks themselves.
    present = {path for path in predictor.state_dict() if not path.endswith(MASK_HASH)}
    paths = {name: path for name, path in _possible_paths(predictor) if path in present}
    unnamed = sorted(present - set(paths.values()))
    if unnamed:
        raise NotImplementedError(f"{examples(unnamed)} has no name in {__name__}, and could not be saved.")
    return paths


def _possible_paths(predictor: Predictor) -> Iterator[tuple[str, str]]:
    yield from _OF_PREDICTOR.items()
    for name, path in _OF_NETWORK.items():
        yield name, f"network.{path}"
    for branch, (encoder, hierarchy) in enumerate(predictor.architecture.branches.values()):
        # The layer names its own.
        layer_paths: list[str] = list(encoder.conv.state_dict()) if callable(encoder.conv) else []
        of_layer = {f"propagation.layer.{path}": f"propagation.layer.{path}" for path in layer_paths}
        for name, path in _OF_BRANCH.items():
            yield f"branch{branch}.{name}", f"network.{path.format(branch)}"
        for name, path in _OF_LINEAR_PATH.items():
            yield f"linear.branch{branch}.{name}", f"paths.{branch}.{path}"
        for block in range(hierarchy.n_levels):
            for name, path in (_OF_BLOCK | of_layer).items():
                yield f"branch{branch}.block{block}.{name}", f"network.encoders.{branch}.blocks.{block}.{path}"
