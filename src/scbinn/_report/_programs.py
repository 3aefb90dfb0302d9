"""The page for data without a label: its programmes and, in a tissue, its niches."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import pandas as pd

from scbinn import get, pl
from scbinn._anndata.access import Data, obs_column
from scbinn._anndata.graphs import is_spatial
from scbinn._checks import checked_setup, find_coordinates
from scbinn._data import Setup
from scbinn._programs import ProgramModel
from scbinn.pl._style import wrapped

from ._analysis import KEY
from ._figures import Image, image, tissue_plotter
from ._log import Steps, kept_warnings
from ._page import fill
from ._verdict import Verdict
from ._words import counted, joined

if TYPE_CHECKING:
    from scbinn.model import BINN

_N_NAMED = 3
_NICHES = f"{KEY} niche"


@dataclass(frozen=True)
class ProgramTools:
    """The functions of `tl`, with the data and the user's arguments filled in."""

    train: Callable[[], "BINN"]
    find_niches: Callable[..., None]


def program_page(data: Data, tools: ProgramTools, title: str | None, rng: Any) -> tuple[str, Verdict]:
    """Run the analysis, and return the HTML and its verdict."""
    steps = Steps()
    with kept_warnings(steps.warnings):
        checked_setup(data, Setup.read(data))
        model = tools.train()
    fitted = model.program_model
    graph_key = fitted.plan.setup.graph_key
    is_tissue = graph_key is not None and is_spatial(data, graph_key)
    niches = None
    figures = {}
    if is_tissue:
        with steps.step("niches"):
            tools.find_niches(model, key_added=_NICHES)
            niches = _niche_table(data)
    with plt.ioff(), plt.style.context("default"):
        if niches is not None:
            with steps.step("figure of niches"):
                caption = "What sets each niche apart, beside the other niches."
                figures["figure of niches"] = [image(pl.niches(data, key=_NICHES), caption)]
        if is_tissue and (spatial_key := find_coordinates(data)):
            with steps.step("tissue maps"):
                figures["tissue maps"] = _maps(data, model, spatial_key, with_niches=niches is not None)
    verdict = _verdict(fitted, data.n_obs, niches, steps.warnings)
    page = fill(
        "programs.html",
        title=title or ("Programmes and niches" if is_tissue else "Programmes"),
        verdict=verdict,
        left_out=steps.left_out,
        programs=_program_table(fitted.programs),
        niches=niches,
        is_tissue=is_tissue,
        figures=figures,
        methods=" ".join(_methods(data, fitted, rng, with_niches=niches is not None)),
    )
    return page, verdict


def _verdict(fitted: ProgramModel, n_rows: int, niches: pd.DataFrame | None, warnings: list[str]) -> Verdict:
    programs = fitted.programs
    found = [counted(len(programs), "programme")] * (not programs.empty)
    if niches is not None:
        found.append(counted(len(niches), "niche"))
    if not found:
        statement = f"Among {n_rows:,} rows, no features vary together more than by chance."
        return Verdict("Nothing was found.", [statement], warnings, is_positive=False)
    statements = ["Nothing is compared or tested here: the setup has no label, and the call no design."]
    if not programs.empty:
        r2 = fitted.held_out.query("kept")["r2"].max()
        statements[:0] = [
            f"The strongest programmes: {'; '.join(programs['name'].head(_N_NAMED))}.",
            f"In rows that it was not fitted to, the model predicts {r2:.0%} of the variance of hidden values.",
        ]
    if not fitted.is_resolved:
        few = (
            f"{n_rows:,} rows cannot tell apart processes that move together. Several programmes may follow one cause."
        )
        warnings = [*warnings, few]
    return Verdict(f"{joined(found)}, in {n_rows:,} rows.", statements, warnings, is_positive=True)


def _program_table(programs: pd.DataFrame) -> pd.DataFrame:
    def marked(row: Any) -> str:
        return ", ".join(gene + "°" * (gene in row.outside.split(", ")) for gene in row.genes.split(", "))

    table = pd.DataFrame({"Programme": programs["name"], "Leading genes": list(map(marked, programs.itertuples()))})
    table["Variance"] = programs["variance"].map("{:.1%}".format)
    if "spatial" in programs:
        table["Spatial"] = programs["spatial"].map("{:.2f}".format)
    return table


def _niche_table(data: Data) -> pd.DataFrame:
    rows = get.niches(data, key=_NICHES, n_top=_N_NAMED)
    lists = rows.groupby(["niche", "kind"], observed=True)["name"].agg("; ".join).unstack(fill_value="")
    sizes = obs_column(data, _NICHES, "key").value_counts().map("{:,}".format)
    table = lists.rename(columns=lambda kind: f"Higher {kind}s")
    return pd.concat([sizes.rename("Cells"), table], axis=1).rename_axis("Niche").reset_index()


def _maps(data: Data, model: "BINN", spatial_key: str, *, with_niches: bool) -> list[Image]:
    draw, remark = tissue_plotter(data, spatial_key)
    images = []

    def add(column: str, title: str, caption: str) -> None:
        ax = draw(color=column)
        ax.set_title(wrapped(title, 45, 2))
        images.append(image(ax, caption + remark, "png"))

    if with_niches:
        add(_NICHES, "Niches", "The niches.")
    scores = model.get_latent_representation()
    for program in model.programs.nlargest(_N_NAMED, "spatial").itertuples():
        data.obs[KEY] = scores[program.Index].clip(*scores[program.Index].quantile([0.01, 0.99])).array
        add(
            KEY, program.name, f"The score of one of the most spatial programmes, with Moran's I {program.spatial:.2f}."
        )
    return images


def _methods(data: Data, fitted: ProgramModel, rng: Any, *, with_niches: bool) -> list[str]:
    setup = fitted.plan.setup
    steps = joined(dict.fromkeys(scaler.steps for scaler in fitted.preprocessor.scalers.values()))
    sentences = [f"The data were analysed with scbinn {version('scbinn')} (rng={rng}). Values were {steps}."]
    if adjusted := [f"“{key}”" for key in [setup.batch_key, *setup.covariate_arguments] if key]:
        sentences.append(f"They were adjusted for {joined(adjusted)}.")
    sentences.append(
        "Genes that vary little were damped, and the direction of sequencing depth was removed. Principal components "
        "were kept as far as they predicted hidden values in held-out rows."
    )
    priors = joined(
        f"{key} ({params['release']})" if params.get("release") else key for key, params in fitted.plan.priors.items()
    )
    if not fitted.is_resolved:
        sentences.append(f"Each was shared out among the terms of {priors} whose genes stood out along it.")
    else:
        sentences.append(f"They were rotated by varimax, and named for a term of {priors} where its genes led.")
    if with_niches:
        values = "the components" if fitted.states is None else "soft clusters of cells"
        sentences.append(
            f"For niches, {values} were averaged over the graph “{setup.graph_key}” out to "
            f"{counted(data.uns[f'{_NICHES}_programs']['hops'], 'hop')}, and clustered by a Gaussian mixture. Their "
            "number was chosen for the stability and separation of the clusters."
        )
    return sentences
