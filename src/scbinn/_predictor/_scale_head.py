"""What a network makes of the cell states around each cell."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from scbinn._batching import gains

N_STATES = 32
_N_HIDDEN = 32
_MOMENTUM = 0.1


class ScaleHead(nn.Module):
    """From the mean states at each scale to the outputs, directly and through a hidden layer.

    `dropout` takes whole scales from a cell.

    Attributes
    ----------
    weight
        (scales x states x outputs and hidden units).
    centre
        The training cells' mean states. Only the distance from those takes a scale's gain.
    """

    def __init__(self, hops: tuple[int, ...], n_outputs: int, dropout: float) -> None:
        super().__init__()
        self._gains = gains(hops).tolist()
        shape = len(self._gains), N_STATES
        to_hidden = torch.randn(*shape, _N_HIDDEN) / (len(self._gains) * N_STATES) ** 0.5
        self.weight = nn.Parameter(torch.cat([torch.zeros(*shape, n_outputs), to_hidden], dim=2))
        self.bias = nn.Parameter(torch.zeros(n_outputs + _N_HIDDEN))
        self.output = nn.Linear(_N_HIDDEN, n_outputs, bias=False)
        self.dropout = nn.Dropout(dropout)
        # No buffer, so that it is averaged and restored with the weights.
        self.centre = nn.Parameter(torch.zeros(N_STATES), requires_grad=False)

    @property
    def slopes(self) -> Tensor:
        """The `weight` as it is applied."""
        return self.weight * self.weight.new_tensor(self._gains)[:, None, None]

    def follow(self, states: Tensor) -> None:
        """Move the `centre` towards a training batch's."""
        self.centre.lerp_(states.detach().mean(dim=0), _MOMENTUM)

    def mixed(self, means: Iterable[Tensor]) -> Tensor:
        """Return the direct outputs and the hidden layer's inputs, side by side."""
        total: Tensor = self.bias
        for mean, slopes in zip(means, self.slopes, strict=True):
            is_kept = self.dropout(mean.new_ones(len(mean), 1))
            total = torch.addmm(total, (mean - self.centre) * is_kept, slopes)
        return total

    def finish(self, mixed: Tensor) -> Tensor:
        """Return (cases x outputs)."""
        direct, hidden = mixed.split([self.output.out_features, _N_HIDDEN], dim=1)
        return direct + self.output(hidden.relu())
