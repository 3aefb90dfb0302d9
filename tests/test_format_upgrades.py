"""The saved formats can grow: what earlier releases stored opens through a chain of upgrades."""

import gzip
import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import prepare, tissue, train

import scbinn as sb
from scbinn._anndata import slots
from scbinn._base.versions import Format
from scbinn._predictor import Network, _weights
from scbinn.get import _stored
from scbinn.model import _format, _layers

FORMAT1 = Path(__file__).parent / "data" / "format1"


@pytest.fixture
def cells(tmp_path):
    (tmp_path / "cells.h5ad").write_bytes(gzip.decompress((FORMAT1 / "cells.h5ad.gz").read_bytes()))
    return anndata.read_h5ad(tmp_path / "cells.h5ad")


@dataclass(frozen=True)
class LaterEncoder(sb.Encoder):
    gain: float = 3.0


def add_weight(monkeypatch):
    """A later release divides the outputs by a learned temperature, which starts at 2."""
    init, read_out = Network.__init__, Network.read_out

    def later_init(network, *args):
        init(network, *args)
        network.temperature = torch.nn.Parameter(torch.tensor(2.0))

    monkeypatch.setattr(Network, "__init__", later_init)
    monkeypatch.setattr(Network, "read_out", lambda network, *args: read_out(network, *args) / network.temperature)


def name_weight(monkeypatch):
    monkeypatch.setitem(_weights._OF_NETWORK, "temperature", "temperature")


def add_field(monkeypatch):
    """A later release multiplies each branch by a setting of its encoder, by default 3."""
    read_out = Network.read_out

    def later_read_out(network, encoded, batch):
        gains = {name: branch.encoder.gain for name, branch in network.architecture.branches.items()}
        return read_out(network, {name: gains[name] * top for name, top in encoded.items()}, batch)

    monkeypatch.setattr(_layers, "Encoder", LaterEncoder)
    monkeypatch.setattr(Network, "read_out", later_read_out)


def add_upgrade(monkeypatch):
    def neither_temperature_nor_gain(record):
        branches = [entry | {"encoder": entry["encoder"] | {"gain": 1.0}} for entry in record["branches"]]
        arrays = record["arrays"] | {"network.temperature": np.array(1, np.float32)}
        return record | {"branches": branches, "arrays": arrays}

    upgrades = [*_format.MODEL.upgrades, neither_temperature_nor_gain]
    monkeypatch.setattr(_format, "MODEL", replace(_format.MODEL, upgrades=upgrades))


def test_old_models_predict_the_same_after_a_weight_and_a_field_are_added(cells, monkeypatch, tmp_path):
    sb.model.BINN.load(FORMAT1 / "cells").save(tmp_path / "today")
    for change in [add_weight, name_weight, add_field, add_upgrade]:
        change(monkeypatch)
    sb.model.BINN.load(FORMAT1 / "cells").save(tmp_path / "later")
    expected = pd.read_csv(FORMAT1 / "cells_predictions.csv", index_col=0)
    for folder in [FORMAT1 / "cells", tmp_path / "today", tmp_path / "later"]:
        np.testing.assert_allclose(sb.model.BINN.load(folder).predict(cells), expected, atol=1e-5)
    versions = [
        json.loads((tmp_path / name / "model.json").read_text())["format_version"] for name in ["today", "later"]
    ]
    assert versions[1] == versions[0] + 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([add_field], "fields of LaterEncoder .* Missing: 'gain'"),
        ([add_weight, name_weight], "weights .* Missing: 'temperature'"),
        ([add_weight], "temperature' has no name"),
    ],
)
def test_without_an_upgrade_no_new_default_reaches_an_old_model(changes, message, monkeypatch):
    for change in changes:
        change(monkeypatch)
    with pytest.raises((ValueError, NotImplementedError), match=message):
        sb.model.BINN.load(FORMAT1 / "cells")


@pytest.mark.parametrize("name", ["cells", "samples"])
def test_an_upgraded_model_has_every_array_that_was_saved(name, tmp_path):
    sb.model.BINN.load(FORMAT1 / name).save(tmp_path)
    contents = []
    for folder in (FORMAT1 / name, tmp_path):
        with np.load(*folder.glob("*.npz")) as arrays:
            contents.append(Counter(array.tobytes() for array in arrays.values()))
    assert contents[0] <= contents[1]


def test_upgrades_run_in_order_from_the_stored_version():
    steps = [lambda record: record | {"log": record["log"] + "a"}, lambda record: record | {"log": record["log"] + "b"}]
    stored_as = Format("thing", steps)
    stamps = [{}, {"format_version": 1}, {"format_version": np.int64(2)}, stored_as.stamp({})]
    assert [stored_as.upgrade({"log": ""} | stamp, "it")["log"] for stamp in stamps] == ["ab", "ab", "b", ""]


def test_results_in_uns_are_upgraded_as_they_are_read_and_stay_as_they_were(cells, monkeypatch):
    before = sb.get.attributions(cells)["score"]

    def in_percent(record):
        return record | {"scores": record["scores"].assign(score=100 * record["scores"]["score"])}

    with monkeypatch.context() as patch:
        patch.setattr(
            _stored, "ATTRIBUTION", replace(slots.ATTRIBUTION, upgrades=[in_percent, *slots.ATTRIBUTION.upgrades])
        )
        np.testing.assert_allclose(sb.get.attributions(cells)["score"], 100 * before)
    pd.testing.assert_series_equal(sb.get.attributions(cells)["score"], before)


@pytest.mark.parametrize(
    ("key", "read"),
    [
        ("binn_attribution", sb.get.attributions),
        ("reactome", sb.get.masks),
        ("knn", lambda adata: sb.model.BINN.setup_anndata(adata, labels_key="label", graph_key="knn")),
    ],
)
def test_a_record_from_a_newer_release_is_refused(key, read, tmp_path):
    adata = prepare(tissue())
    sb.pp.neighbors(adata, n_neighbors=3)
    sb.tl.attribute(adata, train(adata, max_epochs=1))
    adata.write_h5ad(tmp_path / "data.h5ad")
    adata = anndata.read_h5ad(tmp_path / "data.h5ad")
    read(adata)
    adata.uns[key]["format_version"] += 1
    with pytest.raises(ValueError, match=rf"uns\['{key}'\] .* from a newer scbinn"):
        read(adata)


def test_a_setup_from_a_newer_release_is_refused(adata):
    adata.uns["binn_setup"]["dose_key"] = "dose"
    with pytest.raises(ValueError, match="'dose_key', from a newer scbinn"):
        sb.model.BINN(adata)
