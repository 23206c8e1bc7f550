"""Checks that onnxruntime gives the probabilities in a table from `predict --features`."""

import json
import sys

import numpy as np
import onnxruntime
import pandas as pd

session = onnxruntime.InferenceSession(sys.argv[1])
rows = pd.read_parquet(sys.argv[2])
names = json.loads(session.get_modelmeta().custom_metadata_map["features"])
inputs = {"features": rows[names].to_numpy(np.float32), "minute_of_week": rows[["minute_of_week"]].to_numpy(np.float32)}
assert np.isnan(inputs["features"]).any() and rows["probability"].nunique() > 2
np.testing.assert_allclose(session.run(["probability"], inputs)[0][:, 0], rows["probability"], rtol=0, atol=1e-4)
