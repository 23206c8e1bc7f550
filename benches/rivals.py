#!/usr/bin/env python3
"""Time each model beside the fastest library that has it, and single predictions beside ONNX Runtime.

    python benches/rivals.py target/release/mlflow-iot [--shapes 10000x9] [--models lr,boost] [--patience 600]

All sides get one core, five contiguous folds of a simulated table, and their default capacity. The exit status is 1
when a target is missed. It needs cargo, lightgbm, scikit-learn-intelex, onnxruntime and what models.py needs.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from sklearn.metrics import matthews_corrcoef

from models import LABEL, Score, mixture, scores

ROOT = Path(__file__).resolve().parents[1]
# The likely fastest is first. Once one has finished, another is stopped as soon as it can neither beat that one nor come
# within the target's ratio of ours.
PEERS = {
    "lr": ["sklearnex", "sklearn", "linfa", "smartcore"],
    "svm": ["sklearnex", "sklearn", "linfa", "smartcore"],
    "knn": ["sklearnex", "sklearn", "smartcore"],
    "tree": ["smartcore", "sklearn", "linfa"],
    "forest": ["sklearnex", "sklearn", "smartcore", "linfa"],
    "mlp": ["sklearn"],
    "boost": ["lightgbm", "sklearn"],
}
LEAST_RATIO, MCC_GAP, LEAST_MCC = 2.0, 0.02, 0.3
START_SECONDS, MOST_BYTES, SINGLE_ROWS = 4.0, 12 << 30, 2000


def example(manifest: Path, name: str, *options: str) -> Path:
    """Builds it, and gives its program."""
    command = ["cargo", "build", "--release", "--manifest-path", str(manifest), "--example", name, *options]
    messages = subprocess.run([*command, "--message-format", "json"], check=True, stdout=subprocess.PIPE).stdout
    return next(Path(own) for line in messages.splitlines() if (own := json.loads(line).get("executable")))


def fastest(
    model: str, table: Path, features: int, rust: Path, patience: float, ours: float
) -> tuple[str, Score] | None:
    labels, best = np.fromfile(table, dtype="<f4")[features :: features + 1] > 0.5, None
    for library in PEERS[model]:
        program = [rust] if library in ["linfa", "smartcore"] else [sys.executable, ROOT / "benches/peers/learners.py"]
        try:
            done = subprocess.run(
                [str(word) for word in [*program, library, model, table, features]],
                capture_output=True,
                check=False,
                timeout=(min(patience, LEAST_RATIO * ours) if best else patience) + START_SECONDS,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES)),
            )
        except subprocess.TimeoutExpired:
            continue
        if done.returncode != 0:
            print(f"{library} failed on {model}: {done.stderr.decode().strip()[-200:]}", file=sys.stderr)
        elif (result := json.loads(done.stdout))["seconds"] < patience:
            patience = result["seconds"]
            best = library, Score(patience, matthews_corrcoef(labels, result["predicted"]))
    return best


def single_rows(table: Path, features: int, program: Path) -> bool:
    rows, is_met = np.fromfile(table, dtype="<f4").reshape(-1, 1, features + 1)[:SINGLE_ROWS, :, :-1].copy(), True
    timed = subprocess.run([program, table, str(features), table.parent], check=True, stdout=subprocess.PIPE, text=True)
    for model, ours in map(str.split, timed.stdout.splitlines()):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(table.parent / f"{model}.onnx", options)
        feeds = [{session.get_inputs()[0].name: row} for row in rows]
        session.run(None, feeds[0])
        began = time.perf_counter()
        for feed in feeds:
            session.run(None, feed)
        theirs = (time.perf_counter() - began) * 1e6 / len(feeds)
        ratio = theirs / float(ours)
        miss = " SLOW" if ratio < LEAST_RATIO else ""
        print(f"{'one row, µs':12}{model:7}{'onnxruntime':12}{theirs:9.2f}{float(ours):9.2f}{ratio:8.1f}{miss}")
        is_met &= not miss
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="path of mlflow-iot")
    parser.add_argument("--shapes", default="10000x9,10000x50,100000x9,100000x50", help="(default: %(default)s)")
    parser.add_argument("--models", default=",".join(PEERS), help="(default: %(default)s)")
    parser.add_argument("--patience", type=float, default=600, help="seconds for a peer (default: %(default)s)")
    args = parser.parse_args()
    rust = example(ROOT / "benches/peers/rust/Cargo.toml", "learners")
    one_row = example(ROOT / "models/Cargo.toml", "one_row")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    print(f"{'table':12}{'model':7}{'peer':12}{'peer s':>9}{'our s':>9}{'ratio':>8}{'peer MCC':>10}{'gap':>8}")
    is_met = True
    for shape in args.shapes.split(","):
        rows, features = map(int, shape.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            csv, raw = Path(folder, "table.csv"), Path(folder, "table.f32")
            table = mixture(rows, features, (features + 1) // 2, 0.05).astype("float32")
            table.astype({LABEL: int}).to_csv(csv, index=False)
            np.ascontiguousarray(table.to_numpy()).tofile(raw)
            for model in args.models.split(","):
                train = ["train", csv, "--label", LABEL, "--model", model, "--threads", "1", "--json"]
                ours = scores([args.binary.resolve(), *map(str, train)])[model]
                found = fastest(model, raw, features, rust, args.patience, ours.seconds)
                if not found:
                    print(f"{shape:12}{model:7}{'none in time':21}{ours.seconds:9.3f}", flush=True)
                    continue
                library, peer = found
                ratio, gap = peer.seconds / ours.seconds, ours.mcc - peer.mcc
                misses = [" SLOW" * (ratio < LEAST_RATIO), " WEAK" * bool(peer.mcc > LEAST_MCC and gap < -MCC_GAP)]
                figures = f"{peer.seconds:9.3f}{ours.seconds:9.3f}{ratio:8.1f}{peer.mcc:10.3f}{gap:+8.3f}"
                print(f"{shape:12}{model:7}{library:12}{figures}", *misses, sep="", flush=True)
                is_met &= not any(misses)
            if rows <= 10_000:
                is_met &= single_rows(raw, features, one_row)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
