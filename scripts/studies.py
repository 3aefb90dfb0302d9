"""Print, as Markdown, how the default model explains studies with a known answer and predicts real labels.

    python scripts/studies.py [answers] [shuffled] [prediction] [names of studies or tasks]

`SCBINN_DATA` names the folder with `data/known_answers.tsv`, `data/prediction_tasks.tsv` and their files. As a module:

    studies.explain("heat shock")  # the level-1 terms, in order
    studies.answer("heat shock")  # its row of the table
    studies.cross_validate("sex, new study")
"""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import anndata as ad
import cohorts
import mudata as md
import numpy as np
import pandas as pd

import scbinn as sb
from scbinn._priors import bundled_ontology

MAX_FOLDS = 4
N_SHUFFLES = 5
SCORE_MARGIN = 0.02
LOG_LOSS_MARGIN = 0.05
DEFAULT = "BINN"
# The simple models that the default has to keep up with.
RIVALS = ["Ridge", "Lasso", "Multi-scale ridge", "Composition"]
SHORT_NAMES = {
    "Pseudobulk ridge": "Ridge",
    "Pseudobulk lasso": "Lasso",
    "Ridge, multi-scale": "Multi-scale ridge",
    "Pseudobulk elastic net": "Elastic net",
    "Pseudobulk boosting": "Boosting",
}


def known_answers() -> pd.DataFrame:
    """Return a row per study, by name."""
    return read_table("known_answers.tsv")


def prediction_tasks() -> pd.DataFrame:
    """Return a row per task, by name."""
    return read_table("prediction_tasks.tsv")


def study_data(name: str, *, shuffle: int | None = None, with_batch: bool = False) -> ad.AnnData:
    """Return a study, set up. `shuffle` is a seed with which to shuffle its labels within pairs or batches."""
    study = known_answers().loc[name]
    adata = _read_rna(study["file"])
    if study["subset"]:
        adata = adata[adata.obs.eval(study["subset"])].copy()
    if shuffle is not None:
        block_key = study["pair"] or study["batch"]
        blocks = adata.obs[block_key] if block_key else None
        adata.obs[study["label"]] = shuffled(adata.obs[study["label"]], blocks, np.random.default_rng(shuffle))
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(
        adata,
        labels_key=study["label"],
        group_key=study["pair"] or None,
        batch_key=(with_batch and study["batch"]) or None,
    )
    return adata


def shuffled(labels: pd.Series, blocks: pd.Series | None, rng: np.random.Generator) -> pd.Series:
    """Permute labels within blocks. A draw that only renames the classes is no shuffle, and is drawn again."""
    codes = np.zeros(len(labels)) if blocks is None else pd.factorize(blocks)[0]
    for _ in range(1000):
        order = np.arange(len(labels))
        for code in np.unique(codes):
            order[codes == code] = rng.permutation(order[codes == code])
        drawn = labels.iloc[order].set_axis(labels.index)
        if drawn.groupby(labels, observed=True).nunique().max() > 1:
            return drawn
    raise ValueError(f"{labels.name!r} cannot be shuffled within these blocks.")


def explain(name: str, *, shuffle: int | None = None, **train_args: Any) -> pd.DataFrame:
    """Train and attribute once, and return the annotated level-1 terms in the order of `get.attributions`."""
    adata = study_data(name, shuffle=shuffle)
    model = sb.tl.train(adata, progress_bar=False, **train_args)
    sb.tl.attribute(adata, model, target=known_answers().loc[name, "target"])
    return sb.get.attributions(adata).query("annotated")


def right_terms(answers: Sequence[str], ontology: sb.Ontology) -> set[str]:
    """Return the answers, their descendants, and those of their direct parents that are not top-level."""
    relations = ontology.relations
    parents = relations.loc[relations["child"].isin(answers), "parent"]
    terms = set(parents[parents.isin(relations["child"])])
    unvisited = list(answers)
    while unvisited:
        term = unvisited.pop()
        terms.add(term)
        unvisited += ontology.children[term]
    return terms


def term_ids(terms: pd.DataFrame) -> pd.Index:
    """Return the terms' ids. The unit for a term's other genes counts as that term."""
    return terms.index.str.removesuffix(":other")


def answer(name: str, **train_args: Any) -> dict[str, Any]:
    """Return the rank of a study's first right term, which is NaN if there is none, and what came first."""
    terms = explain(name, **train_args)
    right = right_terms(known_answers().loc[name, "truth"].split(), bundled_ontology("reactome"))
    ranks = 1 + np.flatnonzero(term_ids(terms).isin(right))
    return {"Rank": ranks[0] if len(ranks) else np.nan, "Terms": len(terms), "First term": terms["name"].iloc[0]}


def task_data(name: str, **more_setup: Any) -> ad.AnnData:
    """Return a prediction task, set up."""
    task = prediction_tasks().loc[name]
    adata = _read_rna(task["file"])
    setup: dict[str, Any] = {"labels_key": task["label"], "time_key": task["time"] or None}
    if task["kind"] == "samples":
        setup["sample_key"] = task["group"]
        if "cell_type" in adata.obs:
            setup["cell_type_key"] = "cell_type"
    elif task["group"]:
        setup["group_key"] = task["group"]
    if task["graph"]:
        sb.pp.spatial_neighbors(adata, library_key="section")
        setup["graph_key"] = "spatial"
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, **setup | more_setup)
    return adata


def cross_validate(name: str, adata: ad.AnnData | None = None, **options: Any) -> sb.tl.CrossValidation:
    """Score the default and the baselines on up to four folds of whole groups. `options` go to `tl.cross_validate`."""
    task = prediction_tasks().loc[name]
    adata = task_data(name) if adata is None else adata
    n_folds = MAX_FOLDS
    if task["group"]:
        labelled = adata.obs[adata.obs[task["label"]].notna()]
        n_folds = min(MAX_FOLDS, labelled[task["group"]].nunique())
    protocol = {"n_folds": n_folds, "n_repeats": 1, "independent_rows": not task["group"], "progress_bar": False}
    return sb.tl.cross_validate(adata, **protocol | options)


def mean_scores(cv: sb.tl.CrossValidation, metric: str) -> dict[str, float]:
    """Return each model's mean over the folds, by its short name."""
    means = cv.scores.groupby("model", sort=False)[metric].mean()
    return means.rename(SHORT_NAMES).to_dict()


def print_answers(names: Sequence[str]) -> None:
    """Print where the right term ranks in each study."""
    table = pd.DataFrame([answer(name) for name in announced(names)], pd.Index(names, name="Study"))
    print_table("Known answers", table, decimals=0)
    n_first = (table["Rank"] == 1).sum()
    n_top_three = (table["Rank"] <= 3).sum()
    print(f"The right term is first in {n_first} of {len(table)} studies, and in the top three in {n_top_three}.\n")


def print_shuffled(names: Sequence[str]) -> None:
    """Print the terms that are most often in the top three when the labels mean nothing."""
    runs = []
    for name in announced(names):
        for seed in range(N_SHUFFLES):
            top_three = explain(name, shuffle=seed, rng=seed).head(3)
            runs.append(pd.DataFrame({"Study": name, "id": term_ids(top_three).unique()}))
    listings = pd.concat(runs)
    listings["Term"] = listings["id"].map(bundled_ontology("reactome").names)
    table = listings.groupby("Term")["Study"].agg(Runs="size", Studies="nunique")
    table = table.sort_values("Runs", ascending=False, kind="stable").head(5)
    print_table("Shuffled labels", table, decimals=0)
    n_listed = table["Runs"].iloc[0]
    print(
        f"The most frequent term is in the top three in {n_listed} of {len(runs)} runs ({n_listed / len(runs):.0%}).\n"
    )


def print_prediction(names: Sequence[str]) -> None:
    """Print each task's scores, its log losses or calibration slopes, and their summaries."""
    results = {name: cross_validate(name) for name in announced(names)}
    _print_scores(results)
    _print_log_losses({name: cv for name, cv in results.items() if "log_loss" in cv.metrics})
    slopes = {name: mean_scores(cv, "calibration_slope") for name, cv in results.items() if "c_index" in cv.metrics}
    if slopes:
        print_table("Calibration slope", _by_task(slopes))


def main(arguments: Sequence[str]) -> None:
    """Print the named tables, or all, for the named studies and tasks, or all."""
    studies = known_answers().index
    tasks = prediction_tasks().index
    tables = {
        "answers": (print_answers, studies),
        "shuffled": (print_shuffled, studies),
        "prediction": (print_prediction, tasks),
    }
    titles = [argument for argument in arguments if argument in tables] or list(tables)
    names = [argument for argument in arguments if argument not in tables]
    known = dict.fromkeys(name for title in titles for name in tables[title][1])
    unknown = [name for name in names if name not in known]
    if unknown:
        sys.exit(f"{unknown[0]!r} is neither a table, {list(tables)}, nor one of {list(known)}.")
    for title in titles:
        printer, choices = tables[title]
        chosen = [name for name in choices if not names or name in names]
        if chosen:
            printer(chosen)


def _print_scores(results: dict[str, sb.tl.CrossValidation]) -> None:
    scores = _by_task({name: mean_scores(cv, cv.metrics[0]) for name, cv in results.items()})
    rivals = scores.filter(RIVALS)
    gaps = scores[DEFAULT] - rivals.max(axis=1)
    protocols = _by_task(
        {name: {"Metric": cv.metrics[0], "Folds": cv.params["n_folds"]} for name, cv in results.items()}
    )
    print_table("Prediction", protocols.join(scores).assign(Gap=gaps))
    n_close = (gaps >= -SCORE_MARGIN).sum()
    print(
        f"The gap is the default's score less the best of {', '.join(rivals).lower()}. It is no worse than "
        f"-{SCORE_MARGIN} in {n_close} of {len(gaps)} tasks.\n"
    )
    print_table("Mean score against each baseline", _against_each(scores))


def _print_log_losses(results: dict[str, sb.tl.CrossValidation]) -> None:
    if not results:
        return
    losses = _by_task({name: mean_scores(cv, "log_loss") for name, cv in results.items()})
    coins = pd.Series([np.log(len(cv.params["classes"])) for cv in results.values()], losses.index, name="Coin")
    print_table("Log loss", pd.concat([coins, losses], axis=1))
    excesses = losses[DEFAULT] - coins
    print(
        f"The default's log loss is more than {LOG_LOSS_MARGIN} above a coin's in {(excesses > LOG_LOSS_MARGIN).sum()} "
        f"of {len(excesses)} tasks. At worst it differs by {excesses.max():+.3f} ({excesses.idxmax()}).\n"
    )
    print_table("Mean log loss against each baseline", _against_each(losses))


def _against_each(scores: pd.DataFrame) -> pd.DataFrame:
    """Average the default and each baseline over the tasks that have both."""
    rows = {}
    for baseline in scores.columns.drop(DEFAULT):
        both = scores[[DEFAULT, baseline]].dropna()
        default_mean, baseline_mean = both.mean()
        means = {DEFAULT: default_mean, "Baseline's": baseline_mean, "Difference": default_mean - baseline_mean}
        rows[baseline] = {"Tasks": len(both)} | means
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Baseline")


def _by_task(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="Task"))


def print_table(title: str, table: pd.DataFrame, decimals: int = 3) -> None:
    """Print a table with its index, as Markdown."""
    table = table.reset_index()
    lines = [list(table.columns), ["---"] * table.shape[1]]
    lines += [[_cell(value, decimals) for value in row] for row in table.itertuples(index=False)]
    print(f"## {title}\n")
    for line in lines:
        print(f"| {' | '.join(line)} |")
    print(flush=True)


def _cell(value: Any, decimals: int) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:z.{decimals}f}"
    return str(value)


def announced(names: Sequence[str]) -> Iterator[str]:
    """Show progress beside the tables, and not in them."""
    for place, name in enumerate(names, 1):
        print(f"{place}/{len(names)} {name}", file=sys.stderr, flush=True)
        yield name


def read_table(name: str) -> pd.DataFrame:
    """Read one of the lists of studies or tasks."""
    path = Path(os.environ["SCBINN_DATA"]) / "data" / name
    return pd.read_csv(path, sep="\t", index_col=0, dtype=str, keep_default_na=False)


def _read_rna(file: str) -> ad.AnnData:
    """Read a file. Of a MuData, take the RNA, with the columns of the whole."""
    data = cohorts.read(file)
    if not isinstance(data, md.MuData):
        return data
    adata = data["rna"].copy()
    for column in data.obs.columns.difference(adata.obs.columns):
        adata.obs[column] = data.obs[column]
    return adata


if __name__ == "__main__":
    if "SCBINN_DATA" not in os.environ:
        sys.exit("Set SCBINN_DATA to the folder that has data/known_answers.tsv and data/prediction_tasks.tsv.")
    logging.getLogger("scbinn").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="mudata")
    main(sys.argv[1:])
