"""What antigens are called, and which genes they are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import product

import pandas as pd

from ._bundle import DATA, read_table
from ._genes import Resolved, orthologs

CD_NUMBER = re.compile(r"CDW?\d{1,3}([A-Z]{1,2}\d?)?")
UNKNOWN = Resolved((), "unknown")
AMBIGUOUS = Resolved((), "ambiguous")
CONTROL = Resolved((), "control")

_GREEK = str.maketrans("αβßγδεζκλ", "abbgdezkl")
_SPELLED_OUT = re.compile(r"ALPHA|BETA|GAMMA|DELTA|EPSILON|ZETA|KAPPA|LAMBDA|RECEPTOR|LIGAND")
_FILLER = re.compile(r"CHAIN(?<!JCHAIN)|SUBUNIT")
# Families that number their proteins as they number their genes: galectin-9 is LGALS9.
_FAMILIES = {
    "ANXA": "ANNEXINA",
    "CASP": "CASPASE",
    "CAV": "CAVEOLIN",
    "CCN": "CYCLIN",
    "CDH": "CADHERIN",
    "CLDN": "CLAUDIN",
    "GYP": "GLYCOPHORIN",
    "GZM": "GRANZYME",
    "ITG": "INTEGRIN",
    "KRT": "CYTOKERATIN",
    "LGALS": "GALECTIN",
    "NRP": "NEUROPILIN",
    "SDC": "SYNDECAN",
}
_MIN_ALIAS_LENGTH = 4  # shorter ones are shared with too many things that are not genes


def words(name: str) -> list[str]:
    """Split a name into upper-case words.

    >>> words("IL-7 receptor alpha chain")
    ['IL', '7', 'R', 'A']
    """
    text = _SPELLED_OUT.sub(lambda word: word[0][0], name.translate(_GREEK).upper())
    return re.findall(r"[A-Z\d]+", _FILLER.sub(" ", text))


def spelling(parts: Sequence[str]) -> str:
    """Join words into what all spellings of a name share. Numbers stay apart, since CD3-1 is not CD31.

    >>> spelling(words("Tim-3")), spelling(words("CD3-1"))
    ('TIM3', 'CD3.1')
    """
    return re.sub(r"(?<=\d) (?=\d)", ".", " ".join(parts)).replace(" ", "")


@cache
def antigen_table() -> pd.DataFrame:
    """Load the `human` and `mouse` cells of antigens.tsv, by spelling."""
    table = pd.read_csv(DATA / "antigens.tsv", sep="\t", comment="#", dtype=str).fillna("")
    table = table.assign(names=table["names"].str.split("|")).explode("names")
    return table.set_index(table.pop("names").map(lambda name: spelling(words(name))))


@cache
def antigens(organism: str) -> dict[str, Resolved]:
    """Map the spellings that can be trusted: the antigen table, then gene symbols, then CD numbers."""
    listed = {name: _cell(cell) for name, cell in antigen_table()[organism].items() if cell}
    if organism == "human":
        numbers = {name: found for name, found in aliases("human").items() if CD_NUMBER.fullmatch(name)}
        return numbers | _families() | _symbols("human") | listed
    human = antigens("human")
    inherited = {name: _in_mouse(name, found) for name, found in human.items()}
    # Where a human antigen overrides a gene symbol, it does so in the mouse too.
    overrides = {name: inherited[name] for name in antigen_table().index if not human[name].genes}
    return inherited | _symbols("mouse") | overrides | listed


@cache
def aliases(organism: str) -> dict[str, Resolved]:
    """Map the proteins' aliases and former symbols, of which neither outranks the other here."""
    proteins = _proteins(organism)
    found = _by_spelling(
        (name, symbol)
        for column in proteins.columns.intersection(["aliases", "previous"])
        for symbol, names in zip(proteins["symbol"].tolist(), proteins[column].tolist(), strict=True)
        for name in names.split("|")
    )
    return {name: genes for name, genes in found.items() if len(name) >= _MIN_ALIAS_LENGTH}


def antibody(genes: Iterable[str]) -> Resolved:
    """Make the result for an antibody against these genes' proteins."""
    distinct = tuple(sorted(set(genes)))
    return Resolved(distinct, "antibody") if distinct else UNKNOWN


def _cell(cell: str) -> Resolved:
    if cell == "absent":
        return UNKNOWN
    return Resolved((), cell) if cell.islower() else antibody(cell.split("|"))


@cache
def _proteins(organism: str) -> pd.DataFrame:
    genes = read_table(f"genes_{organism}")
    return genes[genes["uniprot"] != ""] if "uniprot" in genes else genes


def _symbols(organism: str) -> dict[str, Resolved]:
    return _by_spelling((symbol, symbol) for symbol in _proteins(organism)["symbol"].tolist())


def _by_spelling(pairs: Iterable[tuple[str, str]]) -> dict[str, Resolved]:
    groups = defaultdict(set)
    for name, symbol in pairs:
        groups[spelling(words(name))].add(symbol)
    return {name: antibody(genes) if len(genes) == 1 else AMBIGUOUS for name, genes in groups.items()}


def _families() -> dict[str, Resolved]:
    symbols = _proteins("human")["symbol"].tolist()
    member = re.compile(rf"({'|'.join(_FAMILIES)})([A-Z]?\d*)")
    found = {_FAMILIES[match[1]] + match[2]: antibody([match[0]]) for match in map(member.fullmatch, symbols) if match}
    alphas, betas = ([name for name in symbols if re.fullmatch(rf"ITG{chain}(\d+|[A-Z])", name)] for chain in "AB")
    return found | {f"INTEGRIN{a[3:]}{b[3:]}": antibody([a, b]) for a, b in product(alphas, betas)}


def _in_mouse(name: str, human: Resolved) -> Resolved:
    """Take each chain's ortholog or, among several, the one that bears the gene's or the antigen's name."""
    genes: list[str] = []
    for gene in human.genes:
        candidates = orthologs("human", "mouse").get(gene, ())
        if len(candidates) > 1:
            named = aliases("mouse").get(name, UNKNOWN).genes
            candidates = tuple(other for other in candidates if other.upper() == gene or other in named)
            if not candidates:
                return AMBIGUOUS
        genes += candidates
    return antibody(genes) if human.genes else human
