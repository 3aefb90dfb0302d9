"""Score `resolve_antibodies` against the public panels in $SCBINN_DATA/priors/antibody_panels.tsv."""

import os
import re
import zlib
from pathlib import Path

import pandas as pd

from scbinn._priors._antibodies import resolve_antibodies

OUTCOMES = ["right", "wrong", "unresolved"]


def score(path: Path) -> pd.DataFrame:
    """Resolve the human, conflict-free rows. Vendors name one gene of a complex, so any overlap is right."""
    rows = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False).query("species == 'human' and conflict == '0'")
    resolved = resolve_antibodies(rows["name"].tolist())
    return rows.assign(
        status=[found.status for found in resolved],
        outcome=[_outcome(found.genes, truth) for found, truth in zip(resolved, rows["true_genes"], strict=True)],
        half=["second" if zlib.crc32(panel.encode()) % 2 else "first" for panel in rows["panel"]],
    )


def shares(rows: pd.DataFrame) -> pd.Series:
    """Give the share of each outcome among the rows that have a truth."""
    return rows.query("true_genes != ''")["outcome"].value_counts(normalize=True).reindex(OUTCOMES, fill_value=0)


def _outcome(genes: tuple[str, ...], truth: str) -> str:
    if not genes:
        return "unresolved"
    return "right" if set(genes) & set(re.split(r"[|,; ]+", truth)) else "wrong"


def main() -> None:
    """Print the outcomes, and the statuses that the controls get."""
    rows = score(Path(os.environ["SCBINN_DATA"]) / "priors" / "antibody_panels.tsv")
    spelled = rows.query("name_as_in_data == '1'")
    groups = {
        "as spelled in data": spelled,
        "  first half of the panels": spelled.query("half == 'first'"),
        "  second half of the panels": spelled.query("half == 'second'"),
        "all spellings": rows,
    }
    for label, group in groups.items():
        outcomes = ", ".join(f"{share:.1%} {outcome}" for outcome, share in shares(group).items())
        print(f"{label}: {outcomes} of {(group['true_genes'] != '').sum()} names")
    print("controls:", rows.query("is_control == '1'")["status"].value_counts().to_dict())


if __name__ == "__main__":
    main()
