"""An encoder as plain text, also if its operator is a layer of PyTorch Geometric."""

import copy
import inspect
from contextlib import suppress
from dataclasses import asdict, replace

import torch
from torch import nn

from scbinn._base.versions import Record, restore
from scbinn._encoder import Encoder
from scbinn.nn import PyGPropagation

_N_TEST_CELLS = 8


def flatten_encoder(encoder: Encoder) -> Record:
    """Return its fields. A layer is its class's name and the arguments that build it again."""
    if not callable(encoder.conv):
        return asdict(encoder)
    layer = encoder.conv
    names = [*inspect.signature(type(layer)).parameters, "aggr", "flow"]
    arguments = {name: vars(layer)[name] for name in names if isinstance(vars(layer).get(name), int | float | str)}
    for without_bias in ({}, {"bias": False}):
        entry = {"layer": type(layer).__name__, "arguments": arguments | without_bias}
        with suppress(AttributeError, TypeError, ValueError, RuntimeError):
            if _are_alike(layer, _built(entry)):
                return asdict(replace(encoder, conv=None)) | {"conv": entry}
    raise ValueError(
        f"A model is saved as plain text and arrays, and {encoder.conv_name} cannot be built again from those. Use a "
        "layer of torch_geometric.nn whose arguments are numbers or names, or keep the model in memory."
    )


def restore_encoder(record: Record) -> Encoder:
    """Undo `flatten_encoder`."""
    conv = record["conv"]
    return restore(Encoder, record | {"conv": _built(conv) if isinstance(conv, dict) else conv})


def _built(entry: Record) -> nn.Module:
    from torch_geometric.nn import conv  # Only such models need it.

    if entry["layer"] not in conv.classes:
        raise ValueError(f"{entry['layer']!r} is no layer of PyTorch Geometric.")
    with torch.random.fork_rng(devices=[]):
        return getattr(conv, entry["layer"])(**entry["arguments"])


@torch.no_grad()
def _are_alike(layer: nn.Module, rebuilt: nn.Module) -> bool:
    """Try both with the same random weights on a small graph."""
    generator = torch.Generator().manual_seed(0)
    layer = copy.deepcopy(layer)
    for weight in layer.parameters():
        weight.normal_(generator=generator)
    rebuilt.load_state_dict(layer.state_dict())
    h = torch.randn(_N_TEST_CELLS, 2, generator=generator)
    edge_index = torch.combinations(torch.arange(_N_TEST_CELLS)).T
    outputs, of_rebuilt = (PyGPropagation(each, 2).eval()(h, edge_index) for each in (layer, rebuilt))
    return type(layer) is type(rebuilt) and torch.allclose(outputs, of_rebuilt)
