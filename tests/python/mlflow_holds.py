"""Checks through MLflow's own client that the server holds each of these run folders once, and whole."""

import json
import sys
from pathlib import Path

import mlflow
import numpy as np

uri, *folders = sys.argv[1:]
mlflow.set_tracking_uri(uri)
client = mlflow.MlflowClient()
for folder in map(Path, folders):
    summary = json.loads((folder / "summary.json").read_text())
    rounds = [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
    [run] = client.search_runs([client.get_experiment_by_name(folder.name).experiment_id])
    assert (run.info.status, run.data.metrics["mcc"]) == ("FINISHED", summary["mcc"])
    assert (run.data.params["batcher.every"], run.data.params["simulated"]) == ("12h", "true")
    assert {"report.html", "summary.json"} < {file.path for file in client.list_artifacts(run.info.run_id)}

    own = [round for round in rounds if round["house"] == "simulated-01"]
    history = client.get_metric_history(run.info.run_id, "simulated-01/lr/mcc")
    expected = [(round["round"], round["scores"]["lr"]["mcc"]) for round in own if round["scores"]]
    assert len(expected) > 1 and sorted((metric.step, metric.value) for metric in history) == expected

    name, stored = f"{folder.name}.simulated.simulated-01", [round for round in own if round["file"]]
    sources = sorted(Path(version.source).name for version in client.search_model_versions(f"name = '{name}'"))
    assert sources == sorted(Path(round["file"]).stem for round in stored if round["promoted"] or round is stored[-1])
    assert client.get_model_version_by_alias(name, "champion").source.endswith(Path(stored[-1]["file"]).stem)
    champion = mlflow.pyfunc.load_model(f"models:/{name}@champion")
    answer = champion.predict(
        {"features": np.zeros((1, 7), np.float32), "minute_of_week": np.zeros((1, 1), np.float32)}
    )
    assert 0 < answer["probability"][0][0] < 1
