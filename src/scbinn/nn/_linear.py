import hashlib
import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from . import _ops
from ._pattern import Pattern
from ._tiles import SparseTiles

if TYPE_CHECKING:
    from scipy import sparse

Mask: TypeAlias = "Tensor | np.ndarray | sparse.sparray | sparse.spmatrix"
MASK_HASH = "mask_hash"


class MaskedLinear(nn.Module):
    """A linear map `x @ W.T` that stores one weight per permitted edge, and has no bias.

    Its state dict has a hash of the mask, and one for another mask is refused.

    Parameters
    ----------
    mask
        An (outputs x inputs) tensor, NumPy array or SciPy matrix that is nonzero at the permitted edges.
    init
        "small" (0.05, SD 0.02) and "ones" also divide each weight by the square root of its output's fan-in.
        "glorot" draws weights as for a dense layer of the same shape.
    dropout
        The share of inputs dropped during training. A call drops the same ones in all its rows, which costs nothing.

    Examples
    --------
    >>> layer = MaskedLinear(torch.tensor([[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]]), init="ones")
    >>> layer.weight.shape, layer(torch.ones(1, 5)).tolist()
    (torch.Size([5]), [[2.0, 1.0]])
    """

    in_features: int
    out_features: int
    scale: Tensor

    def __init__(
        self, mask: Mask, *, init: Literal["small", "ones", "glorot"] = "glorot", dropout: float = 0.0
    ) -> None:
        super().__init__()
        if init not in {"small", "ones", "glorot"}:
            raise ValueError(f"init={init!r} is not one of 'small', 'ones', 'glorot'.")
        self.init = init
        self.dropout = nn.Dropout(dropout)
        rows, columns = edges_of(mask)
        self.out_features, self.in_features = mask.shape
        self.pattern = Pattern(rows, columns, (self.out_features, self.in_features))
        self.weight = nn.Parameter(torch.empty(len(self.pattern), device=rows.device))
        fan_in = self.pattern.row_starts.diff()
        scale = fan_in[self.pattern.rows].rsqrt()
        if init == "glorot":
            scale = torch.ones_like(scale)
        self.register_buffer("scale", scale, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights anew."""
        if self.init == "small":
            nn.init.normal_(self.weight, mean=0.05, std=0.02)
        elif self.init == "glorot":
            bound = math.sqrt(6 / (self.in_features + self.out_features))
            nn.init.uniform_(self.weight, -bound, bound)
        else:
            nn.init.ones_(self.weight)

    def edge_weights(self) -> Tensor:
        """Return the weights as they are applied, in the mask's row-major order."""
        return self.weight * self.scale

    def forward(self, x: Tensor | SparseTiles) -> Tensor:
        """Map (cells x inputs), dense or sparse, to dense (cells x outputs). A sparse input gets no gradient."""
        if len(x.shape) != 2 or x.shape[1] != self.in_features:
            raise ValueError(f"Expected a tensor of shape (cells, {self.in_features}), not {tuple(x.shape)}.")
        if isinstance(x, Tensor) and x.layout != torch.strided:
            x = SparseTiles.from_csr(x.to_sparse_csr())
        return _ops.linear(x, self.pattern, self._weights_after_dropout())

    def _weights_after_dropout(self) -> Tensor:
        weights = self.edge_weights()
        if self.training and self.dropout.p:
            # Dropping an input's weights drops it in all rows, and leaves `x` as it is.
            input_mask = self.dropout(weights.new_ones(self.in_features))
            weights = weights * input_mask[self.pattern.columns]
        return weights

    def extra_repr(self) -> str:
        """Describe the shape."""
        return f"{self.in_features} -> {self.out_features}, {len(self.pattern)} edges"

    @cached_property
    def _mask_hash(self) -> list[int]:
        parts = [
            np.array(self.pattern.shape),
            self.pattern.row_starts.cpu().numpy(),
            self.pattern.columns.cpu().numpy(),
        ]
        return list(hashlib.sha256(np.concatenate(parts).astype("<i8").tobytes()).digest()[:8])

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Bytes, which a state dict keeps when it is cast to half precision.
        destination[prefix + MASK_HASH] = torch.tensor(self._mask_hash, dtype=torch.uint8)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any, **kwargs: Any) -> None:
        # The weights are a flat list, which would fit any mask with as many edges.
        saved = state_dict.pop(prefix + MASK_HASH, None)
        if saved is not None and saved.tolist() != self._mask_hash:
            raise RuntimeError(
                f"{prefix}weight was saved for another mask. Build the layer from the mask that it was trained with, "
                "with the features and units in the same order."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def edges_of(mask: Mask) -> Tensor:
    """List a mask's nonzero places as (2 x edges)."""
    if not isinstance(mask, Tensor):
        return torch.from_numpy(np.stack(mask.nonzero())).long()
    entries = mask.to_sparse_coo().coalesce()
    return entries.indices()[:, entries.values() != 0]
