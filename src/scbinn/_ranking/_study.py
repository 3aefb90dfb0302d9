"""A question put to a dataset: its comparisons, each in each group of cells that can answer it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data
from scbinn._base.messages import ALPHA, Refusal, examples, logger
from scbinn._checks import replicate_unit
from scbinn._data import Dataset
from scbinn._experiment import Comparison, Kinds, Samples, Sums, odd_replicate

from ._groups import Group, sizes_of
from ._question import Question

_MAX_GROUPS = 200
_MIN_REPLICATES = 3
_MIN_CELLS = 10
_MAX_TECHNICAL = 3  # Where samples have more rows on average, those are cells.


@dataclass(frozen=True, eq=False)
class Study:
    """The `samples` of a dataset, and what is `asked` of them.

    `unit` names what a replicate is, and `kinds` are the groups of `by` or the cell types.
    """

    dataset: Dataset
    question: Question
    unit: str
    samples: Samples
    asked: list[Comparison]
    kinds: Kinds

    @classmethod
    def read(cls, data: Data, dataset: Dataset, question: Question, cells: np.ndarray) -> Self:
        """Ask the marked cells, or refuse to treat cells as replicates."""
        unit = replicate_unit(data, dataset, question.independent_rows)
        samples, asked = question.comparisons(data, dataset, cells)
        kinds = Kinds.of(dataset, samples, question.by or dataset.setup.cell_type_key)
        if question.by is None and _follow_design(kinds, asked[0]):
            kinds = Kinds.of(dataset, samples, None)
        if question.by is not None and not 0 < len(kinds.names) <= _MAX_GROUPS:
            raise Refusal(
                f"by={question.by!r} has {len(kinds.names):,} different values, and must have from 1 to {_MAX_GROUPS}."
            )
        return cls(dataset, question, unit, samples, asked, kinds)

    @cached_property
    def wholes(self) -> dict[int, tuple[Group, str]]:
        """By place among those `asked`, each that can be answered: in all cells, and the name of any odd replicate."""
        sums = self.kinds.whole_sums()
        wholes = {}
        for place, comparison in enumerate(self.asked):
            if whole := Group.of("", comparison, sums, self.samples.n_cells):
                wholes[place] = self._without_odd(whole, sums)
        lacking = [comparison.words.comparison for place, comparison in enumerate(self.asked) if place not in wholes]
        if not wholes:
            raise Refusal(
                f"There is nothing to compare for {examples(lacking)}. Among the replicates of {self.unit}, that does "
                "not vary or follows from the batches, covariates and other terms, or else the values do not vary."
            )
        if lacking:
            logger.warning(f"The batches and covariates leave nothing of {examples(lacking, 20)} to test.")
        return wholes

    def groups(self, noun: str) -> Iterator[tuple[int, Group]]:
        """Yield each comparison's place and its groups, and log what is compared. `noun` says what is ranked."""
        self._log(noun)
        if self.question.by is None:
            yield from ((place, whole) for place, (whole, _) in self.wholes.items())
            return
        untested = []
        for place, (whole, _) in self.wholes.items():
            for code, kind in enumerate(self.kinds.names):
                group = Group.of(kind, whole.comparison, self.kinds.sums(code), self.kinds.n_cells[:, code])
                if group is not None and self._is_large_enough(group, whole):
                    yield place, group
                else:
                    untested.append(kind)
        needs = f"at least {_MIN_REPLICATES} replicates of {self.unit} and {_MIN_CELLS} cells on either side"
        if len(untested) == len(self.wholes) * len(self.kinds.names):
            raise Refusal(
                f"There is nothing to compare within any group of by={self.question.by!r}. One needs {needs}."
            )
        if untested:
            logger.warning(f"{examples(dict.fromkeys(untested), 20)} are not tested where they lack {needs}.")

    def labelled(self, table: pd.DataFrame, place: int) -> pd.DataFrame:
        """Say in a comparison's rows what it is, and who is left out of it."""
        whole, odd = self.wholes[place]
        return table.assign(left_out=odd, **whole.comparison.words._asdict())

    def with_columns(self, table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        """Keep those that mean something for this question."""
        absent = ["group", "padj_between"] * (self.question.by is None) + ["at"] * (not self.asked[0].is_whole)
        return table[[column for column in columns if column not in absent]].rename_axis("id")

    def _without_odd(self, whole: Group, sums: list[Sums]) -> tuple[Group, str]:
        logs = whole.widest.tested_logs
        n_tests = len(self.asked) * len(whole.unweighted)
        found = (odd_replicate(model.weighted(logs, by_side=False), logs, n_tests) for model in whole.unweighted)
        odd = next(filter(None, found), None)
        if odd is None:
            return whole, ""
        name = self.samples.names[odd.replicate]
        comparison = whole.comparison.among(whole.comparison.design.replicates != odd.replicate)
        is_left_out = odd.is_safe and not self.question.keep_odd
        rest = Group.of("", comparison, sums, self.samples.n_cells) if is_left_out else None
        outcome = "It is kept." if rest is None else "It is left out, unless you pass keep_odd=True."
        if not odd.is_safe:
            outcome = "It is kept, as the others are so few that they may agree by chance. Check it."
        logger.warning(
            f"For {comparison.words.comparison}, {name!r} is unlike all other replicates of {self.unit}, as if it were "
            f"spoilt or its labels swapped. {outcome}"
        )
        return (whole, "") if rest is None else (rest, name)

    def _is_large_enough(self, group: Group, whole: Group) -> bool:
        """Ask for some replicates and cells on either side. In a study that has fewer replicates, for all of them."""
        own, most = (sizes_of(each.unweighted[0], each.n_cells) for each in (group, whole))
        are_cells = self.kinds.n_cells[self.kinds.n_cells > 0].mean() > _MAX_TECHNICAL
        return all(
            own[f"n_{side}"] >= min(_MIN_REPLICATES, most[f"n_{side}"])
            and (own[f"n_cells_{side}"] >= _MIN_CELLS or not are_cells)
            for side in ["target", "reference"]
        )

    def _log(self, noun: str) -> None:
        wholes = [whole for whole, _ in self.wholes.values()]
        first = wholes[0]
        model = first.tests[0]
        words = first.comparison.words
        if len(wholes) > 1:
            logger.info(f"Ranking {noun} for each of {len(wholes):,} classes against {words.reference}.")
        else:
            pairing = f", {model.n_paired:,} compared within themselves" if model.n_paired else ""
            logger.info(
                f"Ranking {noun}, {words.comparison}: {len(model.replicates):,} replicates of {self.unit}{pairing}, "
                f"with {model.degrees_of_freedom:,} degrees of freedom."
            )
            has_samples = np.unique(model.design.replicates)
            if len(unused := np.setdiff1d(has_samples, model.replicates)) and not first.comparison.is_whole:
                logger.info(f"These cannot show that, and have no part: {examples(self.samples.names[unused])}.")
        if not any(whole.degrees_of_freedom for whole in wholes):
            logger.warning(f"Nothing can reach padj < {ALPHA}: there are too few replicates of {self.unit} for a test.")


def _follow_design(kinds: Kinds, comparison: Comparison) -> bool:
    """Tell whether each kind has one value of what is tested, as when the kinds are the label."""
    tested = comparison.design.columns[:, : comparison.tests.shape[1]] @ comparison.tests[0]
    return all(len(np.unique(tested[has_cells].round(9))) < 2 for has_cells in kinds.n_cells[comparison.samples].T > 0)
