"""Saying what a contrast of a formula compares. `spec`, `term` and `factor` are formulaic's."""

from typing import Any

import numpy as np

from ._comparison import Words


def term_in_words(spec: Any, term: Any, *, is_whole: bool) -> Words:
    """Say what a term compares, and at which values of the factors that it interacts with."""
    parts = [_factor_in_words(spec, factor, is_whole=is_whole) for factor in term.factors]
    comparison = parts[0].comparison
    if len(parts) > 1:
        comparison = "interaction of " + " with ".join(f"({part.comparison})" for part in parts)
    if is_whole:
        comparison = f"largest change: {comparison}"
    wider = [other for other in spec.terms if set(term.factors) < set(other.factors)]
    held = dict.fromkeys(factor for other in wider for factor in other.factors if factor not in term.factors)
    if held:
        comparison += ", where " + " and ".join(_baseline(spec, factor) for factor in held)
    first, *others = parts
    if not others:
        return Words(first.target, first.reference, comparison)
    # An interaction compares two effects, and no two groups.
    *between, last = others
    effect = "the effect of " + " with ".join(f"({part.comparison})" for part in [first, *between])
    return Words(f"{effect} at {last.target}", f"that at {last.reference}", comparison)


def sum_in_words(spec: Any, weights: np.ndarray) -> Words:
    """Write out a weighted sum of columns."""

    def side(sign: int) -> str:
        parts = [(sign * weight, name) for weight, name in zip(weights, spec.column_names, strict=True)]
        return " + ".join(name if weight == 1 else f"{weight:.3g} {name}" for weight, name in parts if weight > 0)

    baselines = sorted(_baseline(spec, factor) for factor in spec.factor_contrasts)
    target = side(1) or "the baseline"
    reference = side(-1) or "the baseline"
    remark = f" ({', '.join(baselines)})" if baselines and not (side(1) and side(-1)) else ""
    return Words(target, reference, f"{target} against {reference}{remark}")


def _factor_in_words(spec: Any, factor: Any, *, is_whole: bool) -> Words:
    name = _name(spec, factor)
    if factor not in spec.factor_contrasts:
        phrase = f"along {name}, from its lowest value" if is_whole else f"per unit of {factor}"
        return Words(f"higher {name}", f"lower {name}", phrase)
    baseline, others = _classes(spec, factor)
    if baseline is None:
        return Words(str(factor), "its mean", str(factor))
    if len(others) > 1:
        return Words(f"another {name}", f"{name} = {baseline}", f"any other {name} against {baseline}")
    return Words(f"{name} = {others[0]}", f"{name} = {baseline}", f"{name} = {others[0]} against {baseline}")


def _baseline(spec: Any, factor: Any) -> str:
    if factor not in spec.factor_contrasts:
        return f"{factor} = 0"
    baseline, _ = _classes(spec, factor)
    return f"{_name(spec, factor)} is averaged over" if baseline is None else f"{_name(spec, factor)} = {baseline}"


def _classes(spec: Any, factor: Any) -> tuple[object, list]:
    """Return the class that has no column of its own, if any, and the others."""
    coding = spec.factor_contrasts[factor].get_coding_matrix(reduced_rank=True)
    has_column = (coding != 0).any(axis=1)
    return next(iter(coding.index[~has_column]), None), coding.index[has_column].tolist()


def _name(spec: Any, factor: Any) -> str:
    return " and ".join(sorted(spec.factor_variables[factor] & spec.variables_by_source["data"]))
