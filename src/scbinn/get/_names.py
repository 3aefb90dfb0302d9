"""Finding terms by what the user calls them."""

from difflib import get_close_matches

import pandas as pd

from scbinn._messages import examples


def find_term(names: pd.Series, term: str, among: str) -> str:
    """Return the id that an id or a name stands for. `names` is indexed by id, and `among` says what it lists."""
    if term in names.index:
        return term
    found = names.index[names == term].unique()
    if len(found) > 1:
        raise ValueError(f"{term!r} is the name of {examples(found)}. Give one of those ids.")
    if found.empty:
        close = get_close_matches(str(term), names.unique().tolist(), cutoff=0.5)
        hint = f"The closest names: {examples(close)}" if close else f"They include {examples(names.unique())}"
        raise KeyError(f"{term!r} is no id or name among {among}. {hint}.")
    return found[0]
