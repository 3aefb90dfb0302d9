"""The module that makes a model's predictions. It has no part that does not count."""

from collections.abc import Iterable
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from scbinn._batching import Batch
from scbinn._tasks import OutputScale, Task

from ._architecture import Architecture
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
                self.paths[str(place)] = LinearPath(hierarchy, *sizes, pooled=architecture.pooled)
        self.register_buffer("centre", torch.zeros((), dtype=torch.float64))
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))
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
            path.coefficients.copy_(torch.from_numpy(terms.linear[name].weights))
            path.bias.copy_(torch.from_numpy(terms.linear[name].bias))
        return predictor

    @property
    def terms(self) -> Terms:
        """What `of` takes, for one with linear paths."""
        linear = {
            name: Coefficients(path.coefficients.double().numpy(), path.bias.double().numpy())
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
        return OutputScale(float(self.centre), float(self.spread))

    def set_output_scale(self, scale: OutputScale) -> None:
        """Replace the `output_scale`."""
        self.centre.fill_(scale.centre)
        self.spread.fill_(scale.spread)

    @property
    def n_parameters(self) -> int:
        """The number of the linear paths' weights that are not zero, and of the network's."""
        n_linear = sum(int(path.coefficients.count_nonzero()) for path in self.linear_paths.values())
        return n_linear + sum(weight.numel() for weight in self.parameters())

    def forward(self, batch: Batch) -> Tensor:
        """Return (cases x outputs), before the `output_scale`."""
        paths = self.linear_paths
        linear = [paths[name](branch, len(batch.cases)) for name, branch in batch.branches.items() if name in paths]
        return self.add_up(linear, None if self.network is None else self.network(batch), len(batch.cases))

    def add_up(self, linear: Iterable[Tensor], of_network: Tensor | None, n_cases: int) -> Tensor:
        """Sum the parts' outputs."""
        if of_network is not None and not self.paths:
            return of_network
        outputs = sum(linear, self.intercepts.expand(n_cases, -1))
        return outputs if of_network is None else outputs + self.network_weight * of_network
