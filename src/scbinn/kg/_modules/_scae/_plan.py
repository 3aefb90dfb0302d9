import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule
from sklearn.metrics import adjusted_rand_score
from torch import Tensor

from scbinn._predictor import seeded
from scbinn.kg._modules._recipe import Recipe

from . import _losses
from ._inputs import Inputs
from ._layers import Messages
from ._network import Code, Decoder, Encoder, pair_logits
from ._sampling import EgoNets, draw_pairs, hidden_edges

_GATE_PACE = 10
_MOMENTUM = 0.9


class Plan(LightningModule):
    """Train until the modules are stable. An epoch's random numbers depend only on the seed and its number.

    `bank` has each node's running embedding, `volumes` the modules' shares of the affinity, and `modules_` the
    partition at the latest check, which comes every `window` epochs.
    """

    bank: Tensor
    volumes: Tensor
    modules_: Tensor

    def __init__(self, inputs: Inputs, recipe: Recipe, resolution: float, seed: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.recipe = recipe
        self.resolution = resolution
        self.seed = seed
        with seeded(seed):
            self.encoder = Encoder(inputs, recipe)
            self.decoder = Decoder(inputs, recipe)
        self.ego_nets = EgoNets(inputs) if recipe.n_ego_nets else None
        self.messages = self._messages(inputs, slice(None))
        code = self.encode()
        self.register_buffer("bank", code.embedding)
        self.register_buffer("volumes", self._volumes(code))
        self.register_buffer("modules_", code.assignment.argmax(dim=1))
        self.optimizer = self._adam()
        self.history: list[dict[str, float]] = []
        self.after_epoch: Callable[[], None] = lambda: None
        self._steps: list[dict[str, float]] = []

    @torch.no_grad()
    def encode(self) -> Code:
        """Encode the whole graph, with nothing left to chance."""
        code = self.encoder.eval()(self.inputs, self.messages)
        self.encoder.train()
        return code

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the course of training, however long it goes on."""
        recipe = {name: value for name, value in vars(self.recipe).items() if name not in {"min_epochs", "max_epochs"}}
        return recipe | {"resolution": self.resolution}

    @property
    def is_stable(self) -> bool:
        """Whether the last window of epochs changed little."""
        recipe = self.recipe
        epoch = len(self.history)
        if epoch < max(recipe.min_epochs, recipe.window + 1) or epoch % recipe.window:
            return False
        latest = self.history[-1]
        earlier = self.history[-1 - recipe.window]
        return latest["n_modules"] == earlier["n_modules"] and latest["agreement"] >= recipe.agreement

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Hand Lightning the optimiser."""
        return self.optimizer

    def train_dataloader(self) -> "Plan":
        """Hand Lightning the batches."""
        return self

    def __iter__(self) -> Iterator[tuple[Inputs, np.random.Generator]]:
        rng = np.random.default_rng([self.seed, len(self.history)])
        if self.ego_nets is None:
            yield self.inputs, rng
        else:
            batches = list(self.ego_nets.batches(self.recipe.n_ego_nets or 0, self.recipe.node_budget, rng))
            yield from ((self.inputs.among(nodes), rng) for nodes in batches)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        """Leave the arrays where they are."""
        return batch

    def training_step(self, batch: tuple[Inputs, np.random.Generator]) -> Tensor:
        """Return one graph's loss."""
        inputs, rng = batch
        recipe = self.recipe
        hidden = hidden_edges(inputs, recipe.edge_dropout, rng)
        messages = self._messages(inputs, ~hidden)
        # The corrected decoder predicts only edges that the encoder did not see.
        decoded = hidden if self.decoder.corrected else np.ones_like(hidden)
        pairs = draw_pairs(inputs, decoded, recipe, rng)
        with seeded(int(rng.integers(2**31))):
            code = self.encoder(inputs, messages)
            logits = pair_logits(pairs, *self.decoder(code, messages))
        self.encoder.gates.revive(code.demand)
        gates = self.encoder.gates.expected()
        gate_bits = _losses.entropy(gates / gates.sum()) / math.log(2)
        warmth = min(1, len(self.history) / recipe.warm_up)

        log_degrees = messages.log_degrees.expm1().sum(dim=1).log1p()  # Over all relations.
        terms = _losses.regularisers(code, log_degrees, gate_bits)
        terms["gates"] = warmth * gates.sum()
        terms["pair_gates"] = warmth * self.decoder.gates.expected().sum()
        if self.ego_nets is None:
            self.volumes = self._volumes(code)
        else:
            terms["consistency"] = (code.embedding - self.bank[inputs.nodes]).square().sum(dim=1).mean()
            self.bank[inputs.nodes] = self.bank[inputs.nodes].lerp(code.embedding.detach(), 1 - _MOMENTUM)
        if recipe.modularity:
            modularities = _losses.modularities(inputs, code.assignment, self.volumes, self.resolution)
            # Only an open module earns its part. A softmax alone would let all gates sink together.
            terms["modularity"] = 1 - gates @ modularities
        if recipe.compactness:
            terms["compactness"] = _losses.compactness(inputs, code.assignment)
        terms = {name: getattr(recipe, name) * term for name, term in terms.items() if getattr(recipe, name)}
        negative_weight = 1.0 if self.decoder.corrected else 1 / max(gate_bits.item(), 1)
        terms["reconstruction"] = _losses.reconstruction(logits, pairs, negative_weight)
        if self.encoder.anchored:
            terms["start"] = (1 - warmth) * _losses.start(inputs, code.assignment)
        loss = torch.stack(list(terms.values())).sum()

        diagnostics = {
            "loss": loss,
            **{f"{name}_loss": term for name, term in terms.items()},
            "expected_gates": gates.sum(),
            "gate_entropy_bits": gate_bits,
            "assignment_entropy": _losses.entropy(code.assignment).mean(),
            "positive_logit": logits[pairs.is_edge].mean(),
            "negative_logit": logits[~pairs.is_edge].mean(),
        }
        self._steps.append({name: value.item() for name, value in diagnostics.items()})
        if not loss.isfinite():
            raise FloatingPointError(
                f"The loss stopped being finite in epoch {len(self.history) + 1}. Lower lr={recipe.lr} in the recipe."
            )
        return loss

    def on_train_epoch_end(self) -> None:
        """Record the epoch, and stop if the modules are stable."""
        epoch = len(self.history) + 1
        row = pd.DataFrame(self._steps).mean().dropna().to_dict()
        self._steps.clear()
        if epoch % self.recipe.window == 0:
            code = self.encode()
            modules = code.assignment.argmax(dim=1)
            row["n_modules"] = len(modules.unique())
            row["agreement"] = adjusted_rand_score(modules, self.modules_)
            self.volumes = self._volumes(code)
            self.modules_ = modules
        self.history.append({name: float(value) for name, value in row.items()})
        for logger in self.loggers:
            logger.log_metrics(self.history[-1], epoch)
        self.trainer.should_stop = self.is_stable
        self.after_epoch()

    def _adam(self) -> torch.optim.Adam:
        """Make the optimiser, in which the gates have a rate of their own."""
        gates = [self.encoder.gates.logits, self.decoder.gates.logits]
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        others = [parameter for parameter in trained if all(parameter is not gate for gate in gates)]
        pace = _GATE_PACE if self.encoder.anchored else 1
        groups: list[dict[str, Any]] = [{"params": others}, {"params": gates, "lr": pace * self.recipe.lr}]
        return torch.optim.Adam(groups, self.recipe.lr)

    def _messages(self, inputs: Inputs, kept: np.ndarray | slice) -> Messages:
        edges = tuple(part[kept] for part in inputs.edges)
        return Messages(edges, (len(inputs.layers), len(inputs.nodes)), self.recipe.relation_balance)

    def _volumes(self, code: Code) -> Tensor:
        degrees = torch.from_numpy(self.inputs.affinity.sum(axis=1))
        return degrees @ code.assignment.detach() / degrees.sum().clamp(min=1e-9)
