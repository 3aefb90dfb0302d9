"""The module that makes a model's predictions. It has no part that does not count."""

from collections.abc import Mapping
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from scbinn._batching import Batch, Neighborhoods
from scbinn._tasks import OutputScale, Task

from ._architecture import NETWORK, Architecture
from ._linear_path import LinearPath
from ._network import Network
from ._seed import seeded
from ._terms import Coefficients, Terms


class Predictor(nn.Module):
    """Outputs are `intercepts + linear paths + network_weight * network`. Either kind may be absent.

    The `output_scale` then takes them into the labels' units.
    """

    centre: Tensor
    spread: Tensor
    shift: Tensor
    intercepts: Tensor
    network_weight: Tensor

    def __init__(self, architecture: Architecture, task: Task, n_types: int, network: Network | None) -> None:
        super().__init__()
        self.architecture = architecture
        self.n_outputs = len(task.columns)
        self.network = network
        self.paths = nn.ModuleDict()  # by the branch's place, as not every name is a module's
        for place, (name, (encoder, hierarchy)) in enumerate(architecture.branches.items()):
            if encoder.linear_path:
                sizes = architecture.n_variants(name, n_types), self.n_outputs, len(task.contrast_classes)
                self.paths[str(place)] = LinearPath(
                    hierarchy, *sizes, pooled=architecture.pooled, reads_arrangement=architecture.reads_arrangement
                )
        self.register_buffer("centre", torch.zeros((), dtype=torch.float64))
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(self.n_outputs, dtype=torch.float64))
        if self.paths:
            self.register_buffer("intercepts", torch.zeros(self.n_outputs))
            self.register_buffer("network_weight", torch.ones(()))
        self.eval()

    @classmethod
    def untrained(cls, architecture: Architecture, task: Task, n_types: int = 1, *, with_network: bool = True) -> Self:
        """Build one without drawing on the user's random state."""
        with seeded(0):
            return cls(architecture, task, n_types, Network(architecture, len(task.columns)) if with_network else None)

    @classmethod
    def of(cls, terms: Terms, architecture: Architecture, task: Task, n_types: int) -> Self:
        """Take over what was learned. A network brings its own architecture."""
        network = terms.nonlinear
        predictor = cls(architecture if network is None else network.architecture, task, n_types, network)
        if predictor.paths:
            predictor.intercepts += torch.from_numpy(np.asarray(terms.intercepts))
            predictor.network_weight.fill_(0 if network is None else terms.nonlinear_weight)
        for name, path in predictor.linear_paths.items():
            of_features, of_surroundings = torch.from_numpy(terms.linear[name].weights).tensor_split([len(path.noise)])
            path.coefficients.copy_(of_features)
            path.arrangement.copy_(of_surroundings)
            path.bias.copy_(torch.from_numpy(terms.linear[name].bias))
        return predictor

    @property
    def terms(self) -> Terms:
        """What `of` takes, for one with linear paths."""
        linear = {
            name: Coefficients(
                torch.cat([path.coefficients, path.arrangement]).double().numpy(), path.bias.double().numpy()
            )
            for name, path in self.linear_paths.items()
        }
        return Terms(linear, self.intercepts.double().numpy(), self.network, float(self.network_weight))

    @property
    def linear_paths(self) -> dict[str, LinearPath]:
        """By branch."""
        names = list(self.architecture.branches)
        return {names[int(place)]: cast("LinearPath", path) for place, path in self.paths.items()}

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.centre.device

    @property
    def output_scale(self) -> OutputScale:
        """How outputs are moved and stretched."""
        return OutputScale(float(self.centre), float(self.spread), self.shift.cpu().numpy().copy())

    def set_output_scale(self, scale: OutputScale) -> None:
        """Replace the `output_scale`."""
        self.centre.fill_(scale.centre)
        self.spread.fill_(scale.spread)
        self.shift.copy_(torch.as_tensor(scale.shift))

    @property
    def n_parameters(self) -> int:
        """The number of the linear paths' weights that are not zero, and of the network's."""
        n_linear = sum(
            int(path.coefficients.count_nonzero() + path.arrangement.count_nonzero())
            for path in self.linear_paths.values()
        )
        return n_linear + sum(weight.numel() for weight in self.parameters())

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return what each part computes for a batch's cases, before any mean over scales."""
        paths = self.linear_paths
        parts = {
            name: paths[name](branch, len(batch.cases)) for name, branch in batch.branches.items() if name in paths
        }
        if self.network is not None:
            parts[NETWORK] = self.network.by_case(batch)
        return parts

    def mixed(self, parts: Mapping[str, Tensor], neighborhoods: Mapping[str, Neighborhoods]) -> dict[str, Tensor]:
        """Take the parts of all cases over the graph, which is linear in them."""
        mixed = {}
        for name, part in parts.items():
            if name == NETWORK:
                assert self.network is not None
                mixed[name] = self.network.mixed(part, neighborhoods.get(name))
            else:
                mixed[name] = neighborhoods[name].combined(part) if name in neighborhoods else part[:, 0]
        return mixed

    def add_up(self, mixed: Mapping[str, Tensor]) -> Tensor:
        """Return (cases x outputs), before the `output_scale`."""
        outputs = [part for name, part in mixed.items() if name != NETWORK]
        if self.network is not None:
            of_network = self.network.finish(mixed[NETWORK])
            outputs.append(self.network_weight * of_network if self.paths else of_network)
        return sum(outputs, self.intercepts if self.paths else self.centre.new_zeros((), dtype=torch.float32))
