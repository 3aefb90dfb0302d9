"""Train on scanpy's bundled blood cells, score held-out ones, and draw the pathways behind the monocyte call."""

import argparse
from pathlib import Path

import scanpy as sc
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import scbinn as sb


def main(picture: Path) -> None:
    """Run the demo, and write the Sankey diagram to `picture`."""
    adata = sc.datasets.pbmc68k_reduced().raw.to_adata()
    del adata.obsm["X_pca"]  # It has seen the cells that are held out below.
    labels = adata.obs["bulk_labels"]
    # The cells come from one donor, so there are no patients to hold out.
    parts = train_test_split(adata.obs_names, test_size=0.25, stratify=labels, random_state=0)
    train, test = (adata[cells].copy() for cells in parts)

    sb.pp.pathway_masks(train)
    sb.pp.neighbors(train, n_neighbors=5)
    sb.model.BINN.setup_anndata(train, labels_key="bulk_labels", graph_key="knn")
    model = sb.tl.train(train)
    sb.pp.neighbors(adata, n_neighbors=5)  # Held-out cells join the graph only now.

    linear = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    linear.fit(train.X.toarray(), train.obs["bulk_labels"])
    truth = test.obs["bulk_labels"].to_numpy()
    print(f"\n{test.n_obs} held-out cells, {len(model.classes)} classes")
    for name, probabilities in [
        ("scbinn", model.predict(adata).loc[test.obs_names].to_numpy()),
        ("logistic regression", linear.predict_proba(test.X.toarray())),
    ]:
        calls = linear.classes_[probabilities.argmax(axis=1)]
        print(
            f"{name:>20}: AUROC {roc_auc_score(truth, probabilities, multi_class='ovr'):.3f}, "
            f"accuracy {accuracy_score(truth, calls):.3f}, balanced {balanced_accuracy_score(truth, calls):.3f}"
        )

    sb.tl.attribute(adata, model, target="CD14+ Monocyte")
    picture.parent.mkdir(parents=True, exist_ok=True)
    sb.pl.sankey(adata).figure.savefig(picture, dpi=150)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    main(parser.parse_args().picture)
