"""ONNX Runtime and OpenVINO as peers for compare.py, on a file from `peer.py export`.

OpenVINO chooses bf16 by itself where the CPU has it. ONNX Runtime's int8 is its dynamic
quantisation of the matrix products, which needs no calibration, like ours.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from processes import Result, peak_mebibytes, serve

Loaded = tuple[Callable[[np.ndarray], Any], list[int], str]  # the model, its input's shape, a type


def quantise(file: Path, out: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(file)
    del model.graph.value_info[:]  # the quantiser transposes weights, and trips on their old shapes
    quantize_dynamic(model, out, ["MatMul", "Gemm"], per_channel=True)


def load_onnxruntime(file: Path, threads: int, int8: bool) -> Loaded:
    import onnxruntime

    if int8:
        original, file = file, file.with_suffix(".int8.onnx")
        apart = multiprocessing.Process(target=quantise, args=(original, file))  # for its memory
        apart.start()
        apart.join()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between its turns
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    given = session.get_inputs()[0]
    return lambda x: session.run(None, {given.name: x}), given.shape, "int8" if int8 else "f32"


def load_openvino(file: Path, threads: int) -> Loaded:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    model = openvino.Core().compile_model(str(file), "CPU", settings)
    precision = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return model, list(model.input().shape), precision


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=["onnxruntime", "onnxruntime-int8", "openvino"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if options.runtime == "openvino":
        model, shape, precision = load_openvino(options.file, options.threads)
    else:
        int8 = options.runtime.endswith("int8")
        model, shape, precision = load_onnxruntime(options.file, options.threads, int8)
    crops = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    def rate() -> float:
        start = time.perf_counter()
        model(crops)
        return len(crops) / (time.perf_counter() - start)

    def measure() -> Result:
        return {
            "images_per_second": statistics.median(rate() for _ in range(options.steps)),
            "precision": precision,
            "peak_memory_mib": peak_mebibytes(),
        }

    rate()
    serve(measure)


if __name__ == "__main__":
    main()
