"""Telling the user what a network does not read of some data, and how that differs from the training data."""

from collections.abc import Callable

import numpy as np

from scbinn._base.messages import Refusal, examples, logger, of
from scbinn._data import Coverage, Dataset, MatrixStats, Preprocessor, Scaler

from ._confounders import check_covariate_scale, report_unknown_values

_MIN_RETAINED = 0.25
_NEAR_ZERO = 0.05  # standard errors, within which 4% of the means of a random sample lie
_MIN_CENTRED_SHARE = 0.3
_MIN_CENTRED = 8
_N_SAMPLED = 300
_MIN_EMPTY_ROWS = 10  # A few spots may have no counts.
_MAX_VARIANCE_RATIO = 1.8


def report_gaps(coverage: Coverage) -> None:
    """Say which branches, modalities, cells and cases stay empty, or refuse if all do."""
    dataset = coverage.dataset
    is_read = coverage.is_read
    if not is_read.any():
        raise Refusal("No branch reads any of these cells. Check the encoders' cells= against obs.")
    for name, scope in coverage.scopes.items():
        if not scope.cells.any():
            logger.warning(
                f"The branch {name!r} has no cells in this data, which shifts every prediction. "
                "Check that obs spells its cells= as the training data did."
            )
    for modality, matrix in dataset.matrices.items():
        n_lacking = is_read.sum() - is_read[matrix.cells].sum()
        if n_lacking:
            lacked = repr(modality) if modality else "values"
            logger.info(f"{n_lacking:,} cells lack {lacked}. That is marked missing, and sits at the training mean.")
    if not is_read.all():
        logger.info(f"No branch reads {(~is_read).sum():,} of the {dataset.n_cells:,} cells.")
    uncovered = dataset.case_names[~coverage.covered]
    if len(uncovered):
        logger.warning(
            f"{len(uncovered):,} {dataset.setup.noun} are in no branch and get NaN, such as {examples(uncovered, 3)}."
        )


def check_new_data(
    coverage: Coverage,
    preprocessor: Preprocessor,
    training_degree: float,
    has_training_cells: Callable[[], bool],
    *,
    check_scale: bool,
) -> None:
    """Tell of new batches and of a graph of another density than in training, and refuse values on another scale."""
    dataset = coverage.dataset
    degree = coverage.mean_degree(coverage.covered)
    if dataset.n_cells > 1 and not 0.5 < (1 + degree) / (1 + training_degree) < 2:
        logger.warning(
            f"Cells have {degree:.1f} neighbours here, and had {training_degree:.1f} in training. That "
            "shifts predictions. Build the graph as for the training data, and again after subsetting cells."
        )
    if check_scale:
        check_covariate_scale(dataset.confounders.covariates, preprocessor.terms)
    report_unknown_values(dataset.confounders.covariates, preprocessor.terms, dataset.setup.noun)
    if preprocessor.batches is not None:
        names = np.array(dataset.confounders.batch_names)
        is_new_batch = ~np.isin(names, preprocessor.batches.names)
        if is_new_batch.any() and all(names):
            logger.info(f"Training did not see {examples(names[is_new_batch])}. Each is aligned from its own rows.")
    for modality in dataset.matrices:
        _check_values(dataset, modality, coverage.is_read, preprocessor, has_training_cells, check_scale)


def check_panel(dataset: Dataset, preprocessor: Preprocessor, retained_share: Callable[[], float]) -> None:
    """Say how the features that some data lacks are filled, or refuse it if too little of the model is left."""
    for modality, matrix in dataset.matrices.items():
        n_absent = matrix.absent.sum()
        if not 0 < n_absent < matrix.n_features:
            continue
        features = f"{n_absent:,} of {matrix.n_features:,} features{of(modality)}"
        if modality not in preprocessor.factor_models:
            logger.warning(f"Filled {features} with their training means. A model trained anew would predict them.")
            continue
        retained = retained_share()
        if retained < _MIN_RETAINED:
            raise Refusal(
                f"The data lacks {features}, and the others carry only {retained:.0%} of the model's signal, where "
                f"{_MIN_RETAINED:.0%} is needed. Train a model on the features that both datasets have."
            )
        logger.warning(f"Predicted {features} from the others, which keeps {retained:.0%} of the model's signal.")


def _check_values(
    dataset: Dataset,
    modality: str,
    cells: np.ndarray,
    preprocessor: Preprocessor,
    has_training_cells: Callable[[], bool],
    check_scale: bool,
) -> None:
    matrix = dataset.matrices[modality]
    scaler = preprocessor.scalers[modality]
    trained = scaler.profile
    stats = MatrixStats(matrix.among(cells))
    new = stats.profile()
    if scaler.method and new.negative:
        raise Refusal(
            f"The model was trained on counts, but this data has negative values{of(modality)}. Pass the counts."
        )
    conflict = trained.conflict(new, method=scaler.method, measured=scaler.measured_share(matrix.absent))
    may_be_shifted = preprocessor.batches is not None and scaler.method is None and new.whole == trained.whole
    if check_scale and conflict and not (may_be_shifted and _is_aligned(dataset, modality, cells, preprocessor)):
        raise Refusal(
            f"The data{of(modality)} is on another scale than the model was trained on: {conflict}. Prepare it as the "
            "training data was prepared. If it is, and the difference is real, pass check_scale=False."
        )
    # Batches are aligned by their own means anyway. Data with training cells was centred together with them.
    is_suspect = check_scale and preprocessor.batches is None and _is_centred(stats, scaler, matrix.absent)
    if is_suspect and not has_training_cells():
        raise Refusal(
            f"The data{of(modality)} was centred or z-scored on its own. Its average row would pass for the average "
            "training row, even in a cohort of controls only. Train and predict on values from before that step, "
            "scale both datasets together, or train with the study as the batch_key. If the cohort has the training "
            "data's mix of labels, pass check_scale=False."
        )
    # A patient may have no mutation, but hardly no expression.
    is_all_zero = cells[matrix.cells].any() and not new.n_values and not new.missing
    if is_all_zero and trained.n_values and not trained.are_calls:
        message = f"All values{of(modality)} are zero, and would be read as no expression. Is this the right layer?"
        if check_scale and cells[matrix.cells].sum() >= _MIN_EMPTY_ROWS:
            raise Refusal(f"{message} Set what was not measured to NaN, or pass check_scale=False.")
        logger.warning(message)
    new.report_missing(modality)


def _is_aligned(dataset: Dataset, modality: str, cells: np.ndarray, preprocessor: Preprocessor) -> bool:
    """Tell whether some cells, once their batches are aligned, lie about as far from the mean as training cells do."""
    assert preprocessor.batches is not None
    zscores = preprocessor.zscores(dataset)
    place = list(dataset.matrices).index(modality)
    candidates = dataset.order[(cells & zscores.measured[:, place])[dataset.order]]
    sampled = np.bincount(candidates[:: -(-len(candidates) // _N_SAMPLED)], minlength=dataset.n_cells) > 0
    varies = preprocessor.scalers[modality].scale > 0
    columns = zscores.columns[modality]
    values = (zscores.load(sampled).dense() - preprocessor.batches.centre)[:, columns]
    variance = np.square(values[:, varies & ~zscores.absent[columns]]).mean()
    within_batches = 1 if dataset.pooled else preprocessor.batches.noise[place] / varies.sum()
    return bool(within_batches / _MAX_VARIANCE_RATIO < variance < _MAX_VARIANCE_RATIO)


def _is_centred(stats: MatrixStats, scaler: Scaler, absent: np.ndarray) -> bool:
    """Tell whether the features' means are far closer to zero than sampling would leave them."""
    if not stats.n_negative:
        return False
    is_judged = (scaler.scale > 0) & ~absent & (stats.n_observed > 1)
    errors = np.abs(stats.column_sums * scaler.scale)[is_judged] / np.sqrt(stats.n_observed[is_judged])
    return bool((errors < _NEAR_ZERO).sum() >= max(_MIN_CENTRED, _MIN_CENTRED_SHARE * len(errors)))
