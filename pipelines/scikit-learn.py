"""A trainer for `exec_trainer`: reads batches, and answers each with scikit-learn's extremely randomised trees."""

import json
import sys

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

for line in sys.stdin:
    batch = json.loads(line)
    rows, labels = np.array(batch["rows"], dtype=np.float32), np.array(batch["labels"])
    # With a column for each class, the mean in a leaf is that class's share.
    if isinstance(batch["target"], dict):
        labels = np.eye(len(batch["target"]["classes"]))[labels.astype(int)]
    forest = ExtraTreesRegressor(20, min_samples_leaf=10, max_features=0.3, random_state=batch["seed"])
    forest.fit(rows, labels, sample_weight=batch["weights"])
    trees = [
        {
            "left": tree.children_left.tolist(),
            "right": tree.children_right.tolist(),
            "feature": tree.feature.tolist(),
            "threshold": np.nan_to_num(tree.threshold).tolist(),
            "missing_left": tree.missing_go_to_left.astype(bool).tolist(),
            "value": (tree.value[:, :, 0] / len(forest)).tolist(),
        }
        for tree in (member.tree_ for member in forest)
    ]
    print(json.dumps({"trees": trees}), flush=True)
