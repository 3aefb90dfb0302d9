"""Print the tables of docs/accuracy.md. Name some studies to run only those. Finished fits are kept in build/fits."""

import logging
import sys
import warnings
from collections.abc import Iterator
from functools import partial

import cohorts

import scbinn as sb

cross_validate = partial(sb.tl.cross_validate, checkpoint="build/fits", progress_bar=False)
Results = Iterator[tuple[str, sb.tl.CrossValidation]]


def spatial() -> Results:
    """Leave out one section at a time, in one batch and in batches of 512."""
    models = {"BINN": None, "Encoder.paper": sb.Encoder.paper(conv="gcn")}
    for name, n_repeats in [("starmap_mpfc", 3), ("her2st", 1)]:
        adata = cohorts.spatial(name)
        folds = {"n_folds": adata.obs["section"].nunique(), "n_repeats": n_repeats}
        yield name, cross_validate(adata, models, **folds)
        yield f"{name}, batches of 512", cross_validate(adata, baselines=False, batch_size=512, **folds)


def donors() -> Results:
    """Predict for donors."""
    for name in ["covid", "melanoma"]:
        yield name, cross_validate(cohorts.donors(name))


def bulk() -> Results:
    """Predict for patients."""
    patients = partial(cross_validate, independent_rows=True)
    yield "glioma survival", patients(cohorts.glioma(labels_key="os_event", time_key="os_days"))
    yield "glioma age", patients(cohorts.glioma(labels_key="age"))
    yield "lung, shuffled labels", patients(cohorts.shuffled_lung(), n_repeats=1, n_top_features=1000)
    yield "pancreas", patients(cohorts.pancreas("complete"), n_repeats=1, n_top_features=1000)


def cite_seq() -> Results:
    """Predict cell types with and without protein, and the donors' age group from three lineages."""
    for modalities in [["rna"], ["rna", "prot"]]:
        mdata = cohorts.marrow(modalities, labels_key="cell_type", group_key="donor")
        yield f"marrow cell types from {modalities}", cross_validate(mdata, n_folds=3, n_repeats=1)
    mdata = cohorts.marrow(["rna", "prot"], labels_key="condition", sample_key="donor", graph_key="knn")
    branches = {name: sb.Encoder(cells={"lineage": name}) for name in cohorts.LINEAGES}
    yield "marrow age group", cross_validate(mdata, {"BINN": branches}, n_folds=3, n_repeats=1)


def simulated() -> Results:
    """Learn labels that no mean or linear model can."""
    for signal in ["interaction", "neighbors"]:
        yield signal, cross_validate(cohorts.simulated(signal, n_donors=10), n_repeats=1)
    adata = cohorts.simulated("interaction", n_donors=10)
    sb.pp.spatial_neighbors(adata, library_key="donor")
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor", graph_key="spatial")
    yield "interaction, with an irrelevant graph", cross_validate(adata, n_repeats=1)
    adata = cohorts.simulated("donor", n_donors=60, n_cells=300, share=0.03, effect=1.5)
    pools = {pool: sb.Encoder(conv=None, cells={"lineage": "T"}, pool=pool) for pool in ["attention", "mean"]}
    yield "3% of T cells", cross_validate(adata, pools, n_repeats=1)


def paper() -> Results:
    """Compare the paper's blocks, under its early stopping."""
    studies = {
        "starmap_mpfc": (partial(cohorts.spatial, "starmap_mpfc"), {"n_folds": 3}),
        "melanoma": (partial(cohorts.donors, "melanoma", graph=True), {}),
        "covid": (partial(cohorts.donors, "covid", graph=True), {}),
        "pancreas": (partial(cohorts.pancreas, "mulgonet"), {"independent_rows": True, "n_top_features": 1000}),
        # With all genes, the dense mask has 14 million weights.
        "her2st": (partial(cohorts.spatial, "her2st"), {"n_folds": 8, "n_top_features": 2000}),
    }
    for name, (prepare, options) in studies.items():
        data = prepare()
        setup, keys = data.uns["binn_setup"], ["go_bp", "go_mf"] if name == "pancreas" else ["reactome"]
        is_spatial = setup["graph_key"] == "spatial"
        recipes = {
            "No graph": {"conv": None},
            "GCN": {"conv": "gcn"},
            "GAT": {"conv": "gat"} | ({"n_heads": 3, "norm": "layer"} if is_spatial else {}),
            "GCN, shuffled": {"conv": "gcn", "mask": "shuffled"},
            "GCN, dense": {"conv": "gcn", "mask": "dense"},
        } | ({"GCN, moments": {"conv": "gcn", "pool": "moments"}} if "sample_key" in setup else {})
        if name == "pancreas":  # Five dense levels of GO have 9 million weights, for 166 patients.
            del recipes["GCN, dense"]
        models = {model: {key: sb.Encoder.paper(key, **fields) for key in keys} for model, fields in recipes.items()}
        run = partial(
            cross_validate, data, n_repeats=1, early_stopping=True, max_epochs=150, logit_penalty=0, **options
        )
        yield name, run(models)
        if not is_spatial:  # No edge joins two sections, so there the protocols are the same.
            yield (
                f"{name}, transductive",
                run({key: models[key] for key in ["GCN", "GAT"]}, baselines=False, transductive=True),
            )


if __name__ == "__main__":
    logging.getLogger("scbinn").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="mudata")
    every = {each.__name__: each for each in [spatial, donors, bulk, cite_seq, simulated, paper]}
    for study in sys.argv[1:] or every:
        for title, cv in every[study]():
            comparison = cv.compare().round(3).to_string() if cv.scores["model"].nunique() > 1 else ""
            print(f"## {study}: {title}", cv, comparison, "", sep="\n", flush=True)
