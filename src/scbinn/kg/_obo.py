"""Any OBO ontology, with a table that annotates nodes to its terms."""

import io
from collections.abc import Mapping

import obonet
import pandas as pd

from scbinn._messages import examples, logger
from scbinn.io._text import FilePath, read_lines

from ._cells import ids, text
from ._sheets import Table, read_sheet


def read_obo(
    path: FilePath, table: Table | None, columns: Mapping[str, str] | None
) -> tuple[dict[str, str], pd.DataFrame, pd.DataFrame]:
    """Return the names by term, the (child, parent) pairs, and the (node, term) pairs."""
    parsed = obonet.read_obo(io.StringIO("".join(line.strip() + "\n" for line in read_lines(path))))
    terms = {term: tags for term, tags in parsed.nodes(data=True) if tags}
    if not terms:
        raise ValueError(f"{path} has no [Term]. Is it an OBO file?")
    current = {old: term for term, tags in terms.items() for old in tags.get("alt_id", [])} | {t: t for t in terms}
    pairs = [
        (child, current[parent])
        for child, parent, relation in parsed.edges(keys=True)
        if relation in {"is_a", "part_of"} and parent in current
    ]
    names = {term: tags.get("name", term) for term, tags in terms.items()}
    annotations = pd.DataFrame(columns=["node", "term"]) if table is None else _annotations(table, columns, current)
    return names, pd.DataFrame(pairs, columns=["child", "parent"]), annotations


def _annotations(table: Table, columns: Mapping[str, str] | None, current: dict[str, str]) -> pd.DataFrame:
    sheet = read_sheet(table, "annotation", ["node", "term"], ["qualifier"], columns)
    if "qualifier" in sheet:
        sheet = sheet[["NOT" not in each.upper().split("|") for each in text(sheet["qualifier"])]]
    terms = ids(sheet["term"])
    found = pd.DataFrame({"node": ids(sheet["node"]).to_numpy(), "term": terms.map(current).to_numpy()})
    if (unknown := found["term"].isna().to_numpy()).any():
        fault = (
            f"{unknown.sum():,} annotation(s) are to obsolete or unknown terms: {examples(terms[unknown].unique())}."
        )
        if unknown.all():
            raise ValueError(f"All {fault} The ontology has {examples(current, 3)}. Do the files belong together?")
        logger.warning(f"{fault} They are left out.")
    return found.dropna()
