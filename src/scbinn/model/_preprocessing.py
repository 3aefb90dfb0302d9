"""The part of a saved model that says how values are read, with or without a label."""

from collections.abc import Mapping
from dataclasses import asdict

from scbinn._base.versions import Record, restore
from scbinn._data import BatchShifts, CovariateTerm, FactorModel, Features, Preprocessor, Scaler, ValueProfile

from ._records import Arrays, flatten_part, restore_part

_SCALER_ARRAYS = ["typical", "mean", "scale"]


def flatten_preprocessor(preprocessor: Preprocessor, features: Mapping[str, Features], arrays: Arrays) -> Record:
    """Put its arrays among the `arrays`, and return its entries of the record."""
    if preprocessor.slopes is not None:
        arrays["covariates.slopes"] = preprocessor.slopes
    modalities = []
    for place, (name, own) in enumerate(features.items()):
        prefix = f"modality{place}"
        scaler = preprocessor.scalers[name]
        arrays |= {f"{prefix}.{field}": getattr(scaler, field) for field in _SCALER_ARRAYS}
        entry = {
            "name": name,
            "features": asdict(own),
            "profile": asdict(scaler.profile),
            "method": scaler.method,
            "depth": preprocessor.depths.get(name),
            "factor_model": flatten_part(preprocessor.factor_models.get(name), f"{prefix}.factor_model", arrays),
        }
        modalities.append(entry)
    covariates = [asdict(term) for term in preprocessor.terms]
    batches = flatten_part(preprocessor.batches, "batches", arrays)
    return {"covariates": covariates, "batches": batches, "modalities": modalities}


def restore_features(record: Record) -> dict[str, Features]:
    """Return each modality's."""
    return {entry["name"]: restore(Features, entry["features"]) for entry in record["modalities"]}


def restore_preprocessor(record: Record) -> Preprocessor:
    """Undo `flatten_preprocessor`."""
    arrays = record["arrays"]
    scalers = {}
    depths = {}
    factor_models = {}
    for place, entry in enumerate(record["modalities"]):
        name = entry["name"]
        scalers[name] = _restore_scaler(entry, f"modality{place}", arrays)
        if entry["depth"] is not None:
            depths[name] = entry["depth"]
        factor_model = restore_part(FactorModel, entry["factor_model"], f"modality{place}.factor_model", arrays)
        if factor_model is not None:
            factor_models[name] = factor_model
    terms = [restore(CovariateTerm, entry) for entry in record["covariates"]]
    batches = restore_part(BatchShifts, record["batches"], "batches", arrays)
    return Preprocessor(scalers, depths, terms, arrays["covariates.slopes"] if terms else None, batches, factor_models)


def _restore_scaler(entry: Record, prefix: str, arrays: Arrays) -> Scaler:
    fields = {name: arrays[f"{prefix}.{name}"] for name in _SCALER_ARRAYS}
    return restore(Scaler, {"profile": restore(ValueProfile, entry["profile"]), "method": entry["method"], **fields})
