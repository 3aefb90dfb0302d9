"""The statistics of right-censored times. `events` is 1 for an event and 0 for censoring."""

import numpy as np
import torch
from torch import Tensor

from scbinn._base.jit import kernel


class RiskSets:
    """Who was at risk at each event. Someone censored at the time of an event still was."""

    def __init__(self, times: np.ndarray, events: np.ndarray) -> None:
        latest_first = np.argsort(-times, kind="stable")
        failed = latest_first[events[latest_first] > 0]
        _, tie_starts, tie, tie_sizes = np.unique(
            -times[failed], return_index=True, return_inverse=True, return_counts=True
        )
        last_at_risk = np.searchsorted(-times[latest_first], -times[failed], side="right") - 1
        place_in_tie = np.arange(len(failed)) - tie_starts[tie]
        self.latest_first = torch.from_numpy(latest_first)
        self.failed = torch.from_numpy(failed)
        self.tie = torch.from_numpy(tie)
        self.last_at_risk = torch.from_numpy(last_at_risk)
        self.share_gone = torch.from_numpy(place_in_tie / tie_sizes[tie])

    def loss(self, risks: Tensor) -> Tensor:
        """Return the negative log partial likelihood (Cox 1972) of log hazards, with Efron's (1977) rule for ties.

        The k-th of d events at one time, from 0, adds `log(sum_at_risk exp(r) - k / d * sum_tied exp(r)) - r_own`.
        Given (cases x models), it returns one for each model.
        """
        models = risks.shape[1:]
        risks = risks.double().reshape(len(risks), -1)
        log_at_risk = risks[self.latest_first].logcumsumexp(dim=0).index_select(0, self.last_at_risk)
        shares = (risks[self.failed] - log_at_risk).exp()
        tied_shares = torch.zeros_like(shares).index_add(0, self.tie, shares).index_select(0, self.tie)
        return (
            (log_at_risk + (-self.share_gone[:, None] * tied_shares).log1p() - risks[self.failed])
            .sum(dim=0)
            .view(models)
        )


def concordance(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> float:
    """Return Harrell's C-index (1982): the share of comparable pairs in which the earlier event has the higher risk.

    Tied risks count half. Without a comparable pair it is NaN.
    """
    latest_first = np.lexsort((events > 0, -times))
    _, ranks = np.unique(risks, return_inverse=True)
    n_concordant, n_pairs = _count_pairs(times[latest_first], events[latest_first] > 0, ranks[latest_first])
    return n_concordant / n_pairs if n_pairs else np.nan


@kernel
def _count_pairs(times: np.ndarray, events: np.ndarray, ranks: np.ndarray) -> tuple[float, int]:
    """Go from the last time back, with the risk ranks of those who outlived the case in a Fenwick tree."""
    tree = np.zeros(len(ranks) + 1, dtype=np.int64)
    n_at_rank = np.zeros(len(ranks), dtype=np.int64)
    n_concordant = 0.0
    n_pairs = n_later = 0
    for case in range(len(ranks)):
        if not events[case]:
            continue
        while n_later < case and not (events[n_later] and times[n_later] == times[case]):
            n_at_rank[ranks[n_later]] += 1
            node = ranks[n_later] + 1
            while node < len(tree):
                tree[node] += 1
                node += node & -node
            n_later += 1
        node = ranks[case]
        while node > 0:
            n_concordant += tree[node]
            node -= node & -node
        n_concordant += n_at_rank[ranks[case]] / 2
        n_pairs += n_later
    return n_concordant, n_pairs
