"""Checks a run on classes or a number: its summary by scikit-learn, its labels by pandas, its last model by onnxruntime.

The arguments are the run's folder, its exported rows, the label's column, the table from `predict --features`, and the
ONNX file.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from sklearn import metrics

run, exported, column, again, model = sys.argv[1:]
summary = json.loads(Path(run, "summary.json").read_text())
served = pd.read_parquet(f"{run}/predictions.parquet").set_index("time")
labels = pd.read_parquet(exported).set_index("time")[column].dropna()
scored = served.dropna(subset="label")
later = labels.reindex(served.index + pd.Timedelta(summary["horizon"] or 0)).dropna()
assert len(scored) == summary["scored_rows"] and scored["label"].tolist() == later.tolist()

is_number = summary["target"] == "number"
scores = {"mcc": metrics.matthews_corrcoef, "accuracy": metrics.accuracy_score}
if is_number:
    scores = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
for name, score in scores.items():
    np.testing.assert_allclose(summary[name], score(scored["label"], scored["predicted"]), rtol=1e-9)
    if summary["horizon"]:
        now = labels.reindex(scored.index, method="ffill")
        np.testing.assert_allclose(summary["same_as_now"][name], score(scored["label"], now), rtol=1e-9)

rows = pd.read_parquet(again).set_index("time")
last = served[served["round"] == rows["round"].iloc[0]]
assert len(last) > 0 and last["predicted"].tolist() == rows.loc[last.index, "predicted"].tolist()

session = onnxruntime.InferenceSession(model)
about = session.get_modelmeta().custom_metadata_map
features = rows[json.loads(about["features"])].to_numpy(np.float32)
(found,) = session.run(None, {"features": features, "minute_of_week": rows[["minute_of_week"]].to_numpy(np.float32)})
if is_number:
    np.testing.assert_allclose(found[:, 0], rows["predicted"], rtol=1e-5, atol=1e-4)
else:
    places = rows["predicted"].map(json.loads(about["classes"]).index).to_numpy(int)
    np.testing.assert_allclose(found[np.arange(len(rows)), places], rows["probability"], atol=1e-4)
    np.testing.assert_allclose(found.max(axis=1), rows["probability"], atol=1e-4)
