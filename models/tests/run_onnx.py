"""Check an ONNX file and run it in onnxruntime: python3 run_onnx.py MODEL.onnx COLUMNS ROWS.f32

The rows are little-endian float32 and feed the file's only input. Prints its metadata and its outputs as JSON.
"""

import json
import sys

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped, unused-ignore]


def main(model: str, columns: str, rows_path: str) -> None:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (source,) = session.get_inputs()
    rows = np.fromfile(rows_path, dtype="<f4").reshape(-1, int(columns))
    outputs = {}
    for output, values in zip(session.get_outputs(), session.run(None, {source.name: rows}), strict=True):
        if values.dtype != np.float32 or values.shape != (len(rows), 1):
            sys.exit(f"{output.name} holds {values.dtype} in the shape {values.shape}")
        outputs[output.name] = values.ravel().tolist()
    metadata = session.get_modelmeta().custom_metadata_map
    json.dump({"input": source.name, "metadata": metadata, "outputs": outputs}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
