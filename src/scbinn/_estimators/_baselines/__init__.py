"""The simple models that a network has to beat, on the same features and folds."""

from ._choices import baselines_for
