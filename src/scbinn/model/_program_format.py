"""A model of programmes as JSON and plain arrays."""

from dataclasses import asdict

from scbinn._base.versions import Record, restore
from scbinn._data import Setup
from scbinn._programs import ProgramModel, ProgramPlan, States, StateShifts

from ._preprocessing import flatten_preprocessor, restore_features, restore_preprocessor
from ._records import flatten_part, flatten_table, restore_part, restore_table

_ARRAYS = ["loadings", "weights", "means", "covariance"]


def flatten_programs(model: ProgramModel) -> Record:
    """Return all that scores and niches need."""
    arrays = {f"programs.{name}": getattr(model, name) for name in _ARRAYS}
    state_shifts = []
    for place, shifts in enumerate(model.state_shifts):
        states = flatten_part(shifts.states, f"state_shifts{place}.states", arrays)
        state_shifts.append(flatten_part(shifts, f"state_shifts{place}", arrays, states=states))
    return {
        "setup": asdict(model.plan.setup),
        "priors": model.plan.priors,
        "programs": flatten_table(model.programs),
        "held_out": flatten_table(model.held_out),
        "states": flatten_part(model.states, "states", arrays),
        "state_shifts": state_shifts,
        **flatten_preprocessor(model.preprocessor, model.plan.features, arrays),
        "arrays": arrays,
    }


def restore_programs(record: Record) -> ProgramModel:
    """Undo `flatten_programs`."""
    arrays = record["arrays"]
    programs, held_out = restore_table(record["programs"]), restore_table(record["held_out"])
    assert programs is not None
    assert held_out is not None
    state_shifts = []
    for place, entry in enumerate(record["state_shifts"]):
        states = restore_part(States, entry["states"], f"state_shifts{place}.states", arrays)
        shifts = restore_part(StateShifts, entry, f"state_shifts{place}", arrays, states=states)
        assert shifts is not None
        state_shifts.append(shifts)
    return ProgramModel(
        ProgramPlan(restore(Setup, record["setup"]), restore_features(record), record["priors"]),
        restore_preprocessor(record),
        programs.rename_axis("id"),
        held_out,
        states=restore_part(States, record["states"], "states", arrays),
        state_shifts=state_shifts,
        **{name: arrays[f"programs.{name}"] for name in _ARRAYS},
    )
