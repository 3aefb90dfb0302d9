"""Which class is the control. Rankings, formulas, attributions, scores and the report all ask here."""

import re
from collections.abc import Sequence

from .labels import Label

_WORD = re.compile(
    r"(s[ghi] ?)?(controls?|ctr?l|scr(ambled?)?|ntc?|non ?target(ing)?)|healthy|hc|normal|wt|wild ?type|parental"
    r"|veh(icle)?|dmso|pbs|placebo|mock|sham|na[iï]ve|none|un(treated|infected|stim[a-z]*)|baseline|pre|before|low"
)
_NAME = re.compile(rf"({_WORD.pattern})( ?({_WORD.pattern}|\d+))*")
_NEGATION = re.compile(r"(non|not|no|un) ?(.+)")


def named_control(classes: Sequence[Label]) -> int | None:
    """Return the place of the first class that is named like a control or, of two, that denies the other.

    >>> named_control(["E2", "veh"]), named_control(["malignant", "non-malignant"]), named_control(["B", "naive T"])
    (1, 1, None)
    """
    names = [re.sub(r"[\W_]+", " ", str(label)).strip().lower() for label in classes]
    for place, name in enumerate(names):
        negation = _NEGATION.fullmatch(name)
        if _NAME.fullmatch(name) or (negation and len(names) == 2 and negation[2] in names):
            return place
    return None
