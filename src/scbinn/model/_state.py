"""All that a model knows, and its form as JSON and plain arrays."""

from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from scbinn._encoder import Encoder
from scbinn._priors import Hierarchy, boolean_matrix
from scbinn._scale_check import ValueProfile
from scbinn._scaling import Scaler
from scbinn._training import Fitted, Network, seeded

from ._features import Features
from ._labels import Label
from ._setup import Setup


@dataclass(frozen=True)
class State:
    """A model's design and, once it is trained, what it learned."""

    setup: Setup
    name: str
    encoder: Encoder
    prior: dict[str, Any]
    features: Features
    hierarchy: Hierarchy
    classes: list[Label]
    fitted: Fitted | None = None

    def untrained_network(self) -> Network:
        """Build the network without drawing on the user's random state."""
        with seeded(0):
            return Network(self.hierarchy.masks, self.encoder, len(self.classes)).eval()

    def to_plain(self, fitted: Fitted) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Flatten into the saved format."""
        description = {
            "scbinn_version": version("scbinn"),
            "setup": asdict(self.setup),
            "encoders": {self.name: asdict(self.encoder)},
            "prior": self.prior,
            "classes": self.classes,
            "profile": asdict(fitted.scaler.profile),
            "best_epoch": fitted.best_epoch,
            "degree": fitted.degree,
            "history": fitted.history.reset_index().to_dict("list"),
            "features": asdict(self.features),
            "terms": self.hierarchy.terms.to_dict("list"),
        }
        arrays = {
            **{f"mask.{level}": np.stack(mask.nonzero()) for level, mask in enumerate(self.hierarchy.masks, start=1)},
            **{f"network.{name}": value.cpu().numpy() for name, value in fitted.network.state_dict().items()},
            **({} if fitted.scaler.counts is None else {"counts": fitted.scaler.counts}),
            "mean": fitted.scaler.mean,
            "scale": fitted.scaler.scale,
            "class_means": fitted.class_means,
            "class_sizes": fitted.class_sizes,
        }
        return description, arrays

    @classmethod
    def from_plain(cls, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Undo `to_plain`."""
        features, terms = Features(**description["features"]), pd.DataFrame(description["terms"])
        widths = [len(features.names), *terms.groupby("level").size()]
        masks = [
            boolean_matrix(*arrays[f"mask.{level}"], shape=(widths[level], widths[level - 1]))  # type: ignore[misc]
            for level in range(1, len(widths))
        ]
        [(name, encoder)] = description["encoders"].items()
        state = cls(
            Setup(**description["setup"]),
            name,
            Encoder(**encoder),
            description["prior"],
            features,
            Hierarchy(terms, masks),
            description["classes"],
        )
        network = state.untrained_network()
        network.load_state_dict({name: torch.from_numpy(arrays[f"network.{name}"]) for name in network.state_dict()})
        fitted = Fitted(
            network,
            Scaler(ValueProfile(**description["profile"]), arrays.get("counts"), arrays["mean"], arrays["scale"]),
            arrays["class_means"],
            arrays["class_sizes"],
            pd.DataFrame(description["history"]).set_index("epoch"),
            description["best_epoch"],
            description["degree"],
        )
        return replace(state, fitted=fitted)
