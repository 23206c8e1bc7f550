"""Check an ONNX file and run it in onnxruntime.

Reads JSON with the `file` as a list of bytes, and the `bits` of the float32 values that fill the `columns` of its only
input. Prints its metadata and its outputs as JSON.
"""

import json
import sys

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped, unused-ignore]


def main(file: list[int], columns: int, bits: list[int]) -> None:
    model = bytes(file)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (source,) = session.get_inputs()
    rows = np.array(bits, dtype=np.uint32).view(np.float32).reshape(-1, columns)
    outputs = {}
    for output, values in zip(session.get_outputs(), session.run(None, {source.name: rows}), strict=True):
        if values.dtype != np.float32 or values.shape != (len(rows), output.shape[1]):
            sys.exit(f"{output.name} holds {values.dtype} in the shape {values.shape}")
        outputs[output.name] = values.ravel().tolist()
    metadata = session.get_modelmeta().custom_metadata_map
    json.dump({"input": source.name, "metadata": metadata, "outputs": outputs}, sys.stdout)


if __name__ == "__main__":
    main(**json.load(sys.stdin))
