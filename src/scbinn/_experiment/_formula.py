"""A comparison from a formula over `obs`, through formulaic."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._anndata.access import Data, keys, obs_column
from scbinn._anndata.controls import named_control
from scbinn._anndata.labels import numbers, plain
from scbinn._base.messages import described, examples
from scbinn._data import Dataset

from ._comparison import Comparison
from ._formula_words import sum_in_words, term_in_words
from ._samples import Samples

Contrast: TypeAlias = str | Mapping[str, float] | pd.Series | None


def read_variables(data: Data, design: str) -> pd.DataFrame:
    """Return the columns of `obs` that a formula names, as numbers or with the control as their first category."""
    if not isinstance(design, str):
        raise TypeError(f"design must be a formula such as '~ genotype * treatment', not {described(design)}.")
    # formulaic cannot list the variables inside a spline before it has the data.
    spellings = {spelling for key in keys(data, "obs") for spelling in (key, key.rpartition(":")[2])}
    named = [key for key in sorted(spellings) if re.search(rf"(?<![\w.]){re.escape(key)}(?![\w(]|\s*=[^=])", design)]
    if not named:
        raise ValueError(f"design={design!r} names no column of .obs, which has {examples(keys(data, 'obs'), 30)}.")
    return pd.DataFrame({key: as_variable(obs_column(data, key, "design"), "design") for key in named})


def as_variable(column: pd.Series, argument: str) -> pd.Series:
    """Make a column numbers, or else categories in their own order but for the control, which comes first."""
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        values = pd.Series(numbers(column, argument))
        return values.astype(int) if column.dtype.kind in "iu" and values.notna().all() else values
    values = plain(column)
    own_order = pd.Categorical(column).codes if isinstance(column.dtype, pd.CategoricalDtype) else values
    classes = pd.Series(own_order)[values.notna()].groupby(values).first().sort_values().index.tolist()
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    if classes and not is_ordered:
        classes.insert(0, classes.pop(named_control(classes) or 0))
    return pd.Series(pd.Categorical(values, classes))


def formula_comparison(
    dataset: Dataset, samples: Samples, variables: pd.DataFrame, design: str, contrast: Contrast
) -> Comparison:
    """Evaluate a formula on the samples' cells, and test one of its terms or a weighted sum of its columns."""
    cells = samples.of_cell >= 0
    used = variables[cells].apply(_without_unused_categories)
    matrix, spec = _evaluated(used, design)
    by_cell = sparse.eye_array(len(cells), format="csc")[:, cells] @ matrix
    columns = samples.means(by_cell)
    if not np.isfinite(columns).all():
        raise ValueError(f"design={design!r} is not finite for some cells, as after a logarithm of 0. Use np.log1p.")
    whole_design = samples.nuisance(dataset).after(columns)
    everything = np.arange(len(samples))

    term = _find_term(spec, contrast)
    if term is None:
        weights = _weights(spec, {contrast: 1} if isinstance(contrast, str) else contrast)
        terms = [each for each, places in spec.term_indices.items() if weights[places].any()]
        is_slope = any(_is_slope(spec, each) for each in terms)
        return Comparison(everything, whole_design, weights[None], weights[None], sum_in_words(spec, weights), is_slope)

    places = spec.term_indices[term]
    picks = np.eye(columns.shape[1])[places]
    if len(places) == 1:
        words = term_in_words(spec, term, is_whole=False)
        return Comparison(everything, whole_design, picks, picks, words, _is_slope(spec, term))
    own = [key for key in used if key in spec.term_variables[term]]
    settings, names = _settings(columns[:, places], variables[own], samples)
    effects = (settings[1:] - settings[0]) @ picks
    tests = effects if len(effects) == 1 else (settings - settings.mean(axis=0)) @ picks
    words = term_in_words(spec, term, is_whole=len(tests) > 1)
    return Comparison(everything, whole_design, tests, effects, words, _is_slope(spec, term), tuple(names[1:]))


def _without_unused_categories(column: pd.Series) -> pd.Series:
    return column.cat.remove_unused_categories() if isinstance(column.dtype, pd.CategoricalDtype) else column


def _evaluated(variables: pd.DataFrame, design: str) -> tuple[sparse.csr_array, Any]:
    import formulaic

    try:
        formula = None if "|" in re.sub("`.*?`", "", design) else formulaic.Formula(design)
        if not isinstance(formula, formulaic.SimpleFormula):
            raise ValueError("It must have a right-hand side only. Donors are named in the setup, and not after a |.")
        with np.errstate(all="ignore"):
            matrix = formula.get_model_matrix(variables, context={}, output="sparse", na_action="raise")
    except (formulaic.errors.FormulaicError, ValueError, SyntaxError) as error:
        raise ValueError(f"design={design!r} cannot be evaluated on .obs. {error}") from error
    return sparse.csr_array(matrix.__wrapped__), matrix.model_spec


def _find_term(spec: Any, contrast: Contrast) -> Any:
    """Return the term that is named, by its factors or their variables. `None` where columns are named."""
    terms = [term for term in spec.terms if term.degree]
    if contrast is None:
        if len(terms) != 1:
            raise ValueError(f"Say what to test with contrast=. The design's terms: {examples(terms, 30)}.")
        return terms[0]
    if not isinstance(contrast, str):
        return None

    def parts(text: object) -> list[str]:
        return sorted(re.sub(r"[\s`'\"]", "", str(text)).split(":"))

    def variables(term: Any) -> str:
        return ":".join(spec.term_variables[term] & spec.variables_by_source["data"])

    for spelled in (str, variables):
        found = [term for term in terms if parts(spelled(term)) == parts(contrast)]
        if len(found) == 1:
            return found[0]
    if contrast in spec.column_names:
        return None
    raise ValueError(
        f"contrast={contrast!r} is neither a term of the design nor one of its columns. The terms: "
        f"{examples(terms, 30)}. The columns: {examples(spec.column_names, 30)}."
    )


def _weights(spec: Any, contrast: object) -> np.ndarray:
    if not isinstance(contrast, Mapping | pd.Series):
        raise TypeError(f"contrast must be a term of the design, or weights by column, not {described(contrast)}.")
    weights = pd.Series(contrast, dtype=float)
    unknown = weights.index[(weights != 0) & ~weights.index.isin(spec.column_names)]
    if len(unknown):
        raise ValueError(
            f"contrast names {examples(unknown)}, and the design's columns are {examples(spec.column_names, 30)}. A "
            "class that is named like a control is the baseline, and has no column."
        )
    if not np.isfinite(weights).all() or not weights.any():
        raise ValueError("The weights in contrast must be finite, and not all 0.")
    return weights.reindex(spec.column_names, fill_value=0).to_numpy()


def _settings(columns: np.ndarray, variables: pd.DataFrame, samples: Samples) -> tuple[np.ndarray, list[str]]:
    """Return the values that a term's columns take, in their variables' order, and in words. Of a curve, some."""
    by_sample = samples.summaries(variables)
    order = by_sample.sort_values(list(by_sample), kind="stable").index
    distinct = pd.DataFrame(columns.round(9)).loc[order].drop_duplicates().index
    if not columns.any(axis=1).all():  # The baseline comes first, wherever its class stands.
        distinct = distinct[np.argsort(columns[distinct].any(axis=1), kind="stable")]
    n_kept = min(len(distinct), 2 * columns.shape[1] + 1)
    kept = distinct[np.linspace(0, len(distinct) - 1, n_kept).round().astype(int)]
    rows = by_sample.loc[kept].astype(object).map(lambda value: f"{value:.3g}" if isinstance(value, float) else value)
    return columns[kept], [", ".join(f"{key} = {value}" for key, value in row.items()) for _, row in rows.iterrows()]


def _is_slope(spec: Any, term: Any) -> bool:
    return bool(term.degree) and any(factor not in spec.factor_contrasts for factor in term.factors)
