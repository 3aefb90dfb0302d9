import math
import re
import textwrap

import pandas as pd
from matplotlib.colors import LinearSegmentedColormap

from scbinn._base.messages import ALPHA
from scbinn.get._per_cell import MIN_COVERAGE

TOWARDS, AGAINST, NEUTRAL = "#c8442f", "#2f6fb0", "#8a8a8a"
DIVERGING = LinearSegmentedColormap.from_list("scores", [AGAINST, "#ededed", TOWARDS], N=255)
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#7b4fa3"]
DIRECTION_MARKS = {"up": " ↑", "down": " ↓", "both": " ↕"}
METRIC_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "f1": "F1",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "r2": "R²",
    "mae": "MAE",
    "c_index": "C-index",
    "calibration_slope": "Calibration slope",
}
# Of two classes, these depend on which is the target.
ONE_CLASS = {"auprc", "f1", "precision", "recall", "sensitivity", "specificity"}


def literal(text: str) -> str:
    r"""Keep matplotlib from reading the user's text as mathematics.

    >>> print(literal("$5 & $6"))
    \$5 & \$6
    """
    return text.replace("$", r"\$")


def contribution(params: dict, separator: str, branch: str | None = None) -> str:
    """Say what an attribution's scores are."""
    source = "" if branch is None else f" of branch {branch}"
    # Nothing tells whether rows are cells, spots or patients.
    kind = re.sub(r"^(\w+) (cells|rows)", r"\1 observations", params["cases"])
    cases = f"in {params['n_cases']:,} {kind}"
    cases = wrapped(cases, 48, 3) if separator == "\n" else literal(cases)
    return literal(f"Mean contribution{source} to {params['quantity']}{separator}") + cases


def provenance(params: dict, separator: str, *, of_all_cells: bool = False) -> str:
    """Say whether an attribution shows training rows, whether the model is linear, and how the model does on others."""
    share = params["cell_training_share" if of_all_cells else "training_share"]
    if math.isnan(share):
        rows = "May be training data"
    else:
        rows = {0: "No training data", 1: "Training data"}.get(
            share, f"{min(max(share, 0.01), 0.99):.0%} training data"
        )
    if params["is_linear"]:
        rows += ", linear model"
    if not params["held_out"]:
        return f"{rows}; no held-out score"
    parts = [f"{rows};", params["held_out"]]
    if params["held_out_pval"] >= ALPHA:
        parts = ["NOT SHOWN TO BEAT CHANCE.", *parts]
    elif math.isnan(params["held_out_pval"]):
        parts = ["TOO FEW REPLICATES FOR A TEST.", *parts]
    return literal(separator.join(parts))


def coverage_note(units: pd.DataFrame) -> str:
    """Return a further line if some terms are sums of only a part of their genes."""
    least = units["coverage"].min() if "coverage" in units else 1
    if not least < MIN_COVERAGE:
        return ""
    return f"\nOnly {least:.0%} of {'its' if len(units) == 1 else 'one'} score is kept by cell"


def arrow(shift: float) -> str:
    """Mark a feature as higher or lower in the target. Either can score towards it."""
    return " ↑" if shift > 0 else " ↓" if shift < 0 else ""


def wrapped(text: str, width: int, max_lines: int) -> str:
    """Break a name into lines. One that is too long loses its middle, since related names differ at their ends."""
    # A space after each underscore lets names such as MSigDB's break there.
    lines = [line.replace("_ ", "_") for line in textwrap.wrap(text.replace("_", "_ "), width)] or [""]
    if len(lines) > max_lines:
        n_last = (width - 2) // (2 if max_lines == 1 else 1)
        ending = "… " + (text[-n_last:].partition(" ")[2] or text[-n_last:])
        lines[max_lines - 1 :] = [text[:n_last] + ending if max_lines == 1 else ending]
    return literal("\n".join(lines))


def number(value: float, decimals: int = 3) -> str:
    """Write a number that may be undefined."""
    return "n/a" if math.isnan(value) else f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def decimals_of(metric: str, smallest: float) -> int:
    """Return how many decimals a metric's scores need. An error is in the labels' units, which may be of any size."""
    if metric == "mae" and smallest > 0:
        return max(0, 2 - math.floor(math.log10(smallest)))
    return 3


def signed(score: float) -> str:
    """Write a score with two significant digits or more.

    >>> [signed(score) for score in [12.345, 0.1234, 0.0001234, 0]]
    ['+12.35', '+0.12', '+0.00012', '0']
    """
    return f"{score:{'+#.2g' if abs(score) < 0.1 else '+.2f'}}".replace("-", "\N{MINUS SIGN}") if score else "0"


def mean_and_sd(mean: float, sd: float, decimals: int = 3) -> str:
    """Write a score over folds. That of a single fold has no SD.

    >>> mean_and_sd(0.9, 0.05), mean_and_sd(0.9, math.nan)
    ('0.900 ± 0.050', '0.900')
    """
    return number(mean, decimals) + ("" if math.isnan(sd) else f" ± {number(sd, decimals)}")
