import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from scbinn._dataset import Dataset, Projection

from ._estimator import Weights
from ._simple import SimpleEstimator

_SETTINGS = {"n_estimators": 200, "learning_rate": 0.05, "max_features": "sqrt"}
_UNSEEN_CLASS = -50.0


class BoostingEstimator(SimpleEstimator):
    """scikit-learn's gradient-boosted trees: on classes, and else on the task's residuals."""

    def weights(self) -> Weights:
        """Trees have none."""
        return {}

    @property
    def n_parameters(self) -> int:
        """The number of leaves."""
        return sum(tree.get_n_leaves() for tree in self.trees.estimators_.ravel())

    def _fit(
        self,
        x: np.ndarray,
        dataset: Dataset,
        rows: np.ndarray,
        known: np.ndarray | None,
        start: Weights | None,
        rng: np.random.Generator,
    ) -> None:
        if start:
            raise ValueError("Trees cannot start from weights.")
        targets = dataset.targets
        labelled = rows & targets.known
        seed = rng.integers(2**31)
        if self.task.classes:
            codes = targets.values[labelled].astype(int)
            weights = self.task.case_weights(targets, rows, self.class_weight)
            if known is not None:
                # Trees take no offsets. So weighted, the classes are alike in all that is known (Li and Li 2019).
                propensities = self.task.link(known[labelled])
                weights = weights / (propensities[np.arange(len(codes)), codes] * (1 / propensities).sum(axis=1))
            self.trees = GradientBoostingClassifier(**_SETTINGS, random_state=seed)
            self.trees.fit(x[labelled[rows]], codes, weights)
            return
        residuals = self.task.residuals(targets, labelled) / self.scale.spread
        if known is not None:
            residuals = Projection(self.preprocessor.design(dataset), labelled.astype(float)).residuals(residuals)
        self.trees = GradientBoostingRegressor(**_SETTINGS, random_state=seed)
        self.trees.fit(x[labelled[rows]], residuals[labelled, 0])

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        if not self.task.classes:
            return self.trees.predict(x)[:, None]
        logits = np.full((len(x), len(self.task.classes)), _UNSEEN_CLASS)
        logits[:, self.trees.classes_] = np.log(self.trees.predict_proba(x).clip(min=np.exp(_UNSEEN_CLASS)))
        return logits
