import json
import os

import numpy as np
import pandas as pd
import pytest
from helpers import WITH_NETWORK, train

import scbinn as sb

load = sb.model.BINN.load


@pytest.mark.parametrize("encoder", [sb.Encoder(), WITH_NETWORK, sb.Encoder.paper(conv="gat", n_heads=2)])
def test_a_loaded_model_predicts_and_explains_the_same(adata, encoder, tmp_path):
    model = train(adata, encoder)
    model.save(tmp_path / "new" / "model")
    loaded = load(tmp_path / "new" / "model", adata[:, ::-1].copy())
    pd.testing.assert_frame_equal(loaded.predict(), model.predict(), check_exact=True)
    pd.testing.assert_frame_equal(sb.get.branches(loaded), sb.get.branches(model))
    if model.module.network is not None:
        pd.testing.assert_frame_equal(loaded.history, model.history, check_exact=True)
    for key, each in [("a", model), ("b", load(str(tmp_path / "new" / "model")))]:
        sb.tl.attribute(adata, each, key_added=key)
    pd.testing.assert_frame_equal(sb.get.flows(adata, key="a"), sb.get.flows(adata, key="b"), check_exact=True)


def test_the_folder_is_json_and_plain_arrays(model, tmp_path):
    model.save(tmp_path)
    lock, arrays, description = sorted(tmp_path.iterdir())
    assert lock.name == ".lock"
    assert json.loads(description.read_text())["format_version"] == 3
    with np.load(arrays, allow_pickle=False) as stored:
        assert {value.dtype.kind for value in stored.values()} == {"f", "i"}
    with pytest.raises(ValueError, match="loaded without data"):
        load(tmp_path).predict()


def test_nothing_is_overwritten_unasked(adata, model, tmp_path):
    model.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    other = train(adata)
    for path in [tmp_path, tmp_path / "notes.txt"]:
        with pytest.raises(FileExistsError):
            other.save(path)
    pd.testing.assert_frame_equal(load(tmp_path).predict(adata), model.predict(adata))
    other.save(tmp_path, overwrite=True)
    pd.testing.assert_frame_equal(load(tmp_path).predict(adata), other.predict())
    assert ((tmp_path / "notes.txt").read_text(), len(list(tmp_path.iterdir()))) == ("mine", 4)


@pytest.mark.parametrize("n_writes", [0, 1])
def test_a_save_cut_short_leaves_the_old_model(adata, model, tmp_path, monkeypatch, n_writes):
    model.save(tmp_path)
    other, writes = train(adata), iter(range(n_writes))

    def full_disk(_):
        if next(writes, None) is None:
            raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        other.save(tmp_path, overwrite=True)
    pd.testing.assert_frame_equal(load(tmp_path).predict(adata), model.predict(adata))


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("*.npz", lambda content: content[:-50], "damaged"),
        ("*.npz", lambda content: content[:500] + b"x" + content[501:], "damaged"),
        ("*.npz", None, "incomplete"),
        ("*.json", lambda content: content[:-50], "damaged"),
        ("*.json", lambda content: content.replace(b'"normal"', b'"zebra"'), "edited"),
        ("*.json", lambda _: b'{"format_version": 99}', "version 99, from a newer scbinn"),
        ("*.json", None, "not a saved BINN"),
    ],
)
def test_a_damaged_or_newer_model_names_the_cause(model, tmp_path, pattern, damage, message):
    model.save(tmp_path)
    [path] = tmp_path.glob(pattern)
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load(tmp_path)
