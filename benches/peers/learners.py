"""One model of one library, on five contiguous folds and one thread.

    python learners.py LIBRARY MODEL FILE FEATURES

The file holds rows of float32, each ending with its label. It prints the seconds and the predictions as JSON.
"""

import importlib
import json
import sys
import time
import warnings
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

CLASSES = {
    "lr": ("linear_model", "LogisticRegression"),
    "svm": ("svm", "SVC"),
    "knn": ("neighbors", "KNeighborsClassifier"),
    "tree": ("tree", "DecisionTreeClassifier"),
    "forest": ("ensemble", "RandomForestClassifier"),
    "mlp": ("neural_network", "MLPClassifier"),
    "boost": ("ensemble", "HistGradientBoostingClassifier"),
}


def learner(library: str, model: str) -> Any:
    if library == "lightgbm":
        return importlib.import_module(library).LGBMClassifier(n_jobs=1, verbose=-1, random_state=42)
    module, name = CLASSES[model]
    made = getattr(importlib.import_module(f"{library}.{module}"), name)()
    # Every booster grows its hundred trees.
    wanted = {"random_state": 42, "n_jobs": 1, "early_stopping": False}
    return made.set_params(**{key: value for key, value in wanted.items() if key in made.get_params()})


def main(library: str, model: str, file: str, features: str) -> None:
    warnings.simplefilter("ignore")
    table = np.fromfile(file, dtype="<f4").reshape(-1, int(features) + 1)
    x, y = np.ascontiguousarray(table[:, :-1]), table[:, -1].astype(int)
    steps = make_pipeline(
        *([] if model in ["tree", "forest", "boost"] else [StandardScaler()]), learner(library, model)
    )
    with threadpool_limits(1):
        # Some libraries load their kernels on first use.
        steps.fit(x[:200], y[:200]).predict(x[:10])
        began = time.perf_counter()
        predicted = cross_val_predict(steps, x, y, cv=KFold(5))
        print(json.dumps({"seconds": time.perf_counter() - began, "predicted": predicted.astype(bool).tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
