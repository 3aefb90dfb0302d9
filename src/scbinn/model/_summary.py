"""What a model says of itself."""

from scbinn._base.messages import examples
from scbinn._data import Setup
from scbinn._predictor import Architecture, Predictor
from scbinn._programs import ProgramModel, ProgramPlan
from scbinn._tasks import Task


def summary(setup: Setup, task: Task, architecture: Architecture, predictor: Predictor) -> str:
    """Describe the task, each branch with the encoder of any network, and the size."""
    outputs = examples(task.classes) if task.classes else task.name
    unit = f", per {setup.sample_key!r}" if architecture.pooled else ""
    lines = [f"BINN for {setup.labels_key!r} ({outputs}){unit}", *_adjustments(setup)]
    for name, branch in architecture.branches.items():
        hierarchy = predictor.architecture.branches[name].hierarchy
        widths = [int(hierarchy.is_wired().sum()), *(mask.shape[0] for mask in hierarchy.masks)]
        lines.append(f"{name}: widths {' - '.join(f'{width:,}' for width in widths)}")
        if predictor.network is not None:
            lines.append(f"  {branch.encoder}")
    if predictor.network is None:
        lines.append("A linear model: held-out cases did not support a network")
    lines.append(f"{predictor.n_parameters:,} parameters")
    return "\n".join(lines)


def program_summary(plan: ProgramPlan, fitted: ProgramModel | None) -> str:
    """Describe a model without a label."""
    n_features = sum(len(features.names) for features in plan.features.values())
    lines = [f"BINN without a label, on {n_features:,} features", *_adjustments(plan.setup)]
    if fitted is not None:
        kind = "linear" if fitted.states is None else f"with {len(fitted.states.centres)} cell states"
        lines.append(f"{len(fitted.programs)} programmes, {kind}")
    return "\n".join(lines)


def _adjustments(setup: Setup) -> list[str]:
    adjusted = [key for key in [setup.batch_key, *setup.covariate_arguments] if key is not None]
    return [f"Adjusted for {examples(adjusted, 20)}"] if adjusted else []


def no_network(wanted: str) -> str:
    """Say why a linear model lacks something."""
    return (
        f"This model is linear, and has no {wanted}: held-out cases did not support a network, so none was kept. For "
        "one that counts, train with sb.Encoder(needs_network=True)."
    )
