from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from scbinn._base.arguments import check_choice
from scbinn._base.files import FilePath
from scbinn._base.messages import ALPHA, described, examples, logger

from ._format import CROSS_VALIDATION, flatten, restore_table
from ._hazard_ratios import hazard_ratios
from ._metrics import best_first
from ._paired import Comparison, jackknife_test, t_test, wilcoxon

if TYPE_CHECKING:
    from ._pooled import Pooled

_PRINTED_METRICS = {"auprc", "balanced_accuracy", "log_loss", "brier", "mae", "calibration_slope"}  # beside the default


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """What `tl.cross_validate` found.

    Attributes
    ----------
    scores
        A row per `model`, `repeat` and `fold`: a column per metric, the active parameters (`n_parameters`), `seconds`,
        whether all predictions `collapsed` to one class or value, and a `note` on why a score is NaN.
    predictions
        A row per model, repeat and labelled cell or sample (`case`): its `fold`; its `group`, which without a
        `group_key` is the case itself; any `batch` and, for survival, covariates; its `label` (and `time`); and what
        was predicted while it was held out, as "p(class)" for each class, or as `prediction`. Probabilities that
        follow how common the classes are come with the shares that they assume, as "prior(class)".
    homophily
        `tl.homophily` of the graph, where there is one and the labels are classes.
    params
        The `task`, its `metrics` and `classes`, the `target` class of two, the `baselines`, and the protocol.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> models = {"prior": sb.Encoder(), "shuffled": sb.Encoder(mask="shuffled")}
    >>> cv = sb.tl.cross_validate(adata, models, n_folds=2, n_repeats=1, baselines=False, max_epochs=10)
    >>> sorted(cv.summary().index)
    ['prior', 'shuffled']
    >>> list(cv.compare("prior").loc["shuffled"].index)
    ['difference', 'ci_low', 'ci_high', 'pval', 'n_folds']
    """

    scores: pd.DataFrame
    predictions: pd.DataFrame
    homophily: pd.Series | None
    params: dict[str, Any]

    @property
    def metrics(self) -> list[str]:
        """The task's metrics. The first is the default."""
        return list(self.params["metrics"])

    def summary(self) -> pd.DataFrame:
        """Return a row per model, best first: each metric's mean and SD over the folds, and the costs of a fit.

        `pooled`, `ci_low` and `ci_high` are those of the method `pooled`, for the first metric.
        """
        by_model = self.scores.groupby("model", sort=False)
        columns = {
            metric + suffix: by_model[metric].agg(statistic)
            for metric in self.metrics
            for suffix, statistic in [("", "mean"), ("_sd", "std")]
        }
        costs = {name: by_model[name].mean() for name in ["n_parameters", "seconds"]}
        table = pd.DataFrame(columns | costs | {"n_collapsed": by_model["collapsed"].sum()})
        table = table.join(self._first_metric_pooled.drop(columns="n_groups").rename(columns={"score": "pooled"}))
        return table.sort_values([self.metrics[0], "pooled"], ascending=False, kind="stable")

    def pooled(self, metric: str | None = None) -> pd.DataFrame:
        """Score each model's predictions from all folds together, with an interval over the groups.

        This works where a fold has no score of its own, as when one donor is left out at a time. Folds' probabilities
        differ a little in level, which pulls a weak model's pooled AUROC below its mean over the folds.

        Parameters
        ----------
        metric
            By default AUROC, R² or the C-index.

        Returns
        -------
        A row per model, best first: the `score`, averaged over the repeats; its 95% interval `ci_low` to `ci_high`, by
        a jackknife over the groups; and `n_groups`. The interval takes the fitted models as given.
        """
        metric = metric or self.metrics[0]
        check_choice("metric", metric, self.metrics)
        rows = {}
        for name in self._models:
            predictions = self._pooled(name)
            rows[name] = predictions.interval(metric) | {"n_groups": len(predictions.group_names)}
        table = pd.DataFrame.from_dict(rows, "index").rename_axis("model")
        return table.loc[best_first(table["score"], metric).index]

    def by_group(self, model: str | None = None) -> pd.DataFrame:
        """Score one model in each donor, patient or section.

        Parameters
        ----------
        model
            By default the first.

        Returns
        -------
        A row per group: `n_cases`, its mean predictions, and each metric, averaged over the repeats. A metric that
        needs two classes is NaN in a group of one.
        """
        if "group" not in self.predictions:
            raise ValueError("These results are from scbinn 0.1.0, which kept no groups. Cross-validate again.")
        model = self._model(model)
        predictions = self._pooled(model)
        by_group = self.of_model(model).reset_index().groupby("group")
        means = by_group[[f"p({label})" for label in self.params["classes"]] or ["prediction"]].mean()
        scores = {group: predictions.score(self.metrics, rows) for group, rows in by_group.indices.items()}
        n_cases = by_group.size().rename("n_cases") // self.params["n_repeats"]
        return pd.concat([n_cases, means, pd.DataFrame.from_dict(scores, "index")], axis=1).rename_axis("group")

    def hazard_ratios(self, model: str | None = None) -> pd.DataFrame:
        """Fit a Cox model on one model's out-of-fold risks and the covariates, stratified by fold and batch.

        Parameters
        ----------
        model
            By default the first.

        Returns
        -------
        A row for the genes, which are what the covariates leave of the risk, and one for each covariate, per unit and
        without the genes: the `hazard_ratio`, its 95% interval `ci_low` to `ci_high`, and `pval`. A patient's cells or
        samples count once.
        """
        return hazard_ratios(self.of_model(model))

    def of_model(self, model: str | None = None) -> pd.DataFrame:
        """Return one model's `predictions`. In results without groups, the first repeat's folds stand in for them.

        Parameters
        ----------
        model
            By default the first.
        """
        predictions = self.predictions[self.predictions["model"] == self._model(model)]
        if "group" in predictions:
            return predictions
        return predictions.assign(group=predictions.groupby("case")["fold"].transform("first"))

    def compare(
        self,
        model: str | None = None,
        *,
        metric: str | None = None,
        test: Literal["corrected", "t", "wilcoxon", "pooled"] | None = None,
    ) -> pd.DataFrame:
        """Compare one model with each of the others, fold by fold.

        Parameters
        ----------
        model
            By default the first.
        metric
            By default AUROC, R² or the C-index. For `log_loss`, `brier` and `mae`, a negative difference favours the
            model. For `calibration_slope`, whose ideal is 1, the sign favours neither.
        test
            Folds share most of their training rows, so their scores are not independent. "corrected" is the t-test
            that allows for it (Nadeau and Bengio 2003). The paired "t" and "wilcoxon" do not, and claim too much.
            "pooled" compares the scores of `pooled`, by a jackknife over the groups. By default "corrected" or, if
            fewer than two folds have a score, "pooled".

        Returns
        -------
        A row per other model: `difference` (the model's score less the other's), its 95% interval `ci_low` to
        `ci_high`, `pval` (two-sided, not adjusted), and `n_folds` in which both have a score. A t-test is NaN if
        the difference is the same in every fold.
        """
        model = self._model(model)
        metric = metric or self.metrics[0]
        check_choice("metric", metric, self.metrics)
        check_choice("test", test, [None, "corrected", "t", "wilcoxon", "pooled"])
        rows = {other: self._compare(model, other, metric, test) for other in self._models if other != model}
        found = pd.DataFrame.from_dict(rows, "index", columns=[*Comparison._fields, "n_folds"])
        untested = found.index[found["pval"].isna()]
        if len(untested):
            logger.info(f"No test against {examples(untested)}: the differences do not vary between folds.")
        return found.rename_axis(f"{model} less")

    def save(self, folder: FilePath, *, overwrite: bool = False) -> None:
        """Save as JSON and plain arrays.

        Parameters
        ----------
        folder
            A new or empty folder.
        overwrite
            Whether to replace results that are already there.
        """
        record = flatten({"scores": self.scores, "predictions": self.predictions}, self.homophily, self.params)
        CROSS_VALIDATION.write(folder, record, overwrite=overwrite)

    @classmethod
    def load(cls, folder: FilePath) -> Self:
        """Read saved results. Nothing is unpickled.

        Parameters
        ----------
        folder
            What `save` wrote.
        """
        record = CROSS_VALIDATION.read(folder)
        homophily = None if record["homophily"] is None else pd.Series(record["homophily"], dtype=float)
        return cls(restore_table(record, "scores"), restore_table(record, "predictions"), homophily, record["params"])

    def __repr__(self) -> str:
        params = self.params
        first = self.metrics[0]
        protocol = f"{params['n_repeats']} x {params['n_folds']} folds of {params['split_by']}"
        if params["transductive"]:
            protocol += ", transductive"
        if params["target"] is not None:
            protocol += f". The positive class is {params['target']!r}"
        others = [metric for metric in self.metrics if metric in _PRINTED_METRICS]
        table = self.summary()[
            [first, f"{first}_sd", "pooled", "ci_low", "ci_high", *others, "n_parameters", "seconds", "n_collapsed"]
        ]
        formats = {"float_format": "{:.3f}".format, "formatters": {"n_parameters": "{:,.0f}".format}}
        lines = [protocol, table.to_string(index_names=False, **formats)]
        if self.homophily is not None:
            lines.append("Homophily: " + ", ".join(f"{name} {value:.3f}" for name, value in self.homophily.items()))
        if "Covariates" in self.params["baselines"]:
            lines.append(self._beside_covariates())
        n_undefined = self.scores.groupby(["repeat", "fold"])[first].count().eq(0).sum()
        if n_undefined:
            lines.append(f"{first} is undefined in {n_undefined} fold(s): see scores['note'].")
        return "\n".join(lines)

    @property
    def _models(self) -> list[str]:
        return self.scores["model"].unique().tolist()

    @cached_property
    def _first_metric_pooled(self) -> pd.DataFrame:
        return self.pooled()

    def _model(self, model: str | None) -> str:
        model = self._models[0] if model is None else model
        check_choice("model", model, self._models)
        return model

    def _pooled(self, model: str) -> "Pooled":
        from ._pooled import Pooled  # The tasks load torch.

        return Pooled(self.of_model(model), self.params)

    def _beside_covariates(self) -> str:
        """Say whether the genes add to the covariates."""
        model = self._model(None)
        difference, low, high, pval, _ = self._compare(model, "Covariates", self.metrics[0], None)
        verdict = "add" if pval < ALPHA and difference > 0 else "are not shown to add"
        interval = "" if np.isnan(pval) else f" (95% interval {low:+.3f} to {high:+.3f}, p = {pval:.2g})"
        return (
            f"The genes {verdict} to the covariates: {model} changes {self.metrics[0]} by {difference:+.3f}{interval}."
        )

    def _compare(self, model: str, other: str, metric: str, test: str | None) -> tuple[float, ...]:
        table = self.scores.pivot(index=["repeat", "fold"], columns="model", values=metric)
        differences = (table[model] - table[other]).dropna()
        if test is None:
            test = "corrected" if differences.index.get_level_values("fold").nunique() > 1 else "pooled"
        if test == "pooled":
            ours = self._pooled(model)
            theirs = self._pooled(other)
            difference = ours.score([metric])[metric] - theirs.score([metric])[metric]
            leaving_one_out = ours.leaving_one_out(metric) - theirs.leaving_one_out(metric)
            return *jackknife_test(difference, leaving_one_out), len(differences)
        if self.params["same_folds"]:  # With a group to each fold, repeats are no further evidence.
            differences = differences.groupby("fold").mean()
        if len(differences) < 2:
            comparison = Comparison(differences.mean())
        elif test == "wilcoxon":
            comparison = wilcoxon(differences.to_numpy())
        else:
            overlap = 1 / (self.params["n_folds"] - 1) if test == "corrected" else 0
            comparison = t_test(differences.to_numpy(), overlap)
        return *comparison, len(differences)


def check_results(cv: object) -> None:
    """Refuse anything but the results of cross-validation."""
    if not isinstance(cv, CrossValidation):
        raise TypeError(f"Expected what sb.tl.cross_validate returns, not {described(cv)}.")
