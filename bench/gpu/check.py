"""Gets all that it can from a few minutes on a GPU, and writes it to one file.

    python3 ppap-gpu/check.py [--out results.json] [--minutes 7.8]
    python3 ppap-gpu/check.py --rehearse    # small sizes, with the CPU in the GPU's place

Run it from the unpacked bundle, with the Python that has PyTorch. Each step is a process of its
own, since a fault spoils a process's GPU for good. A step that fails or hangs does not stop the
others. The file is rewritten after each, and the exit status is 1 unless every step passed or
could not apply.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

TOP = Path(__file__).resolve().parent
PLAIN = "cublas,cudnn,flash,graphs"
SKIPPED = 77  # the test programs' exit status

# The kernels that a ViT-B step spends its time in.
HOT_OPS = [
    ("linear", "x=[{batch},257,768] weight=[2304,768]:weight bias=[2304]:wide"),
    ("linear_epilogue", "x=[{batch},257,768] weight=[3072,768]:weight bias=[3072]:wide quick_gelu"),
    ("self_attention", "qkv=[{batch},257,2304] heads=12"),
    ("layer_norm", "x=[{batch},257,768] scale=[768]:wide shift=[768]:wide"),
    ("batch_norm", "x=[{batch},64,64,256] relu"),
    ("conv_transpose2d", "x=[{batch},16,16,785] filters=[785,4,4,256]:weight stride=2 padding=1"),
]


def library_path() -> str:
    """Adds PyTorch's copies of NVIDIA's libraries, as the host may have no others."""
    packages = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"))
    return ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *map(str, packages)]))


class Check:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.out, self.rehearsal, self.scratch = options.out, options.rehearse, scratch
        self.device = "cpu" if self.rehearsal else "cuda"
        self.end = time.monotonic() + 60 * options.minutes
        self.steps: dict[str, dict[str, Any]] = {}

    def note(self, name: str, outcome: str, **details: Any) -> dict[str, Any]:
        step = self.steps[name] = {"outcome": outcome, **details}
        print(f"{outcome:<12}{details.get('seconds', 0):6.1f} s  {name}", flush=True)
        report = {
            "version": (TOP / "VERSION").read_text().strip(),
            "device": "none: a rehearsal on the CPU" if self.rehearsal else "cuda",
            "steps": self.steps,
        }
        self.out.write_text(json.dumps(report, indent=1) + "\n")
        return step

    def run(self, name: str, words: list[Any], limit: float, **variables: str) -> dict[str, Any]:
        """Keeps the command's JSON if it prints any, and the end of its other output."""
        command = [str(word) for word in words]
        if not shutil.which(command[0]):
            return self.note(name, "skipped", log=f"{command[0]} is not installed")
        start = time.monotonic()
        limit = min(limit, self.end - start)
        if limit < 2:
            return self.note(name, "out of time")
        environment = os.environ | {"LD_LIBRARY_PATH": library_path()} | variables
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
            child = subprocess.Popen(
                command, stdout=out, stderr=log, env=environment, start_new_session=True
            )
            try:
                outcome = {0: "passed", SKIPPED: "skipped"}.get(child.wait(limit), "failed")
            except subprocess.TimeoutExpired:
                outcome = "timed out"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)  # with any compile workers
            out.seek(0)
            log.seek(0)
            printed, said = out.read().decode(errors="replace"), log.read().decode(errors="replace")
        try:
            result = {"result": json.loads(printed)}
        except ValueError:
            result = {"output": printed[-6000:]}
        seconds = round(time.monotonic() - start, 1)
        return self.note(
            name, outcome, seconds=seconds, command=command, log=said[-6000:], **result
        )

    def ppap(self, name: str, words: list[Any], limit: float, **variables: str) -> dict[str, Any]:
        command = [TOP / "bin/ppap", *words, "--device", self.device, "--json"]
        return self.run(name, command, limit, **variables)

    def correctness(self) -> None:
        self.run("the card", ["nvidia-smi"], 10)
        table = self.ppap("PTX and the op table", ["doctor"], 60)
        if table["outcome"] != "passed":
            self.ppap("the op table on plain kernels", ["doctor"], 40, PPAP_CUDA_OFF=PLAIN)
            for name in table.get("result", {}).get("failed", [])[:5]:
                self.ppap(f"{name} alone", ["doctor", name.replace("PTX", "softmax")], 8)
        tests = TOP / "bin" / ("test_emulated" if self.rehearsal else "test_gpu")
        for name, source in [
            ("odd layouts", "kernels"),
            ("memory, transfers and graphs", "runtime"),
            ("training: replay against eager and the CPU", "training"),
        ]:
            self.run(name, [tests, f"--source-file=*/{source}_test.cpp"], 30)

    def demo(self) -> None:
        shorter = ["--set", "epochs=1"] if self.rehearsal else []
        self.ppap("demo", ["demo", "--out", self.scratch / "demo", *shorter], 60)

    def speed(self, peer: str, limit: float) -> None:
        small = ["tiny:train:2", "tiny:infer:1", "--steps", 3] if self.rehearsal else []
        compare = [sys.executable, TOP / "bench/compare.py", *small, "--ppap", TOP / "bin/ppap"]
        options = ["--device", self.device, "--peers", peer, "--rounds", 1]
        print(self.run(f"speed beside {peer} PyTorch", compare + options, limit).get("output", ""))

    def kernel_rates(self) -> None:
        for name, inputs in HOT_OPS:
            shape = inputs.format(batch=1 if self.rehearsal else 64)
            timing = ["bench", "op", name, shape, "--precision", "bf16", "--seconds", 0.1]
            self.ppap(f"rate of {name}", timing, 15)

    def real_shapes(self) -> None:
        rows = ["linear", "linear_epilogue", "conv_transpose2d", "self_attention", "layer_norm"]
        chosen = rows[-1:] if self.rehearsal else rows
        self.ppap("real shapes", ["doctor", "--large", "--precision", "bf16", *chosen], 60)

    def sanitizers(self) -> None:
        rows = ["self_attention", "layer_norm", "batch_norm", "linear_epilogue", "adamw"]
        doctor = [TOP / "bin/ppap", "doctor", "--device", self.device, "--precision", "bf16"]
        for tool, chosen in [("memcheck", rows), ("racecheck", rows[:3])]:
            watch = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1]
            command = [*watch, "--target-processes", "all", *doctor, *chosen]
            self.run(f"compute-sanitizer {tool}", command, 40, PPAP_CUDA_OFF="cache,cublas,cudnn")

    def everything(self) -> None:
        """What matters most comes first, in case time runs out."""
        self.correctness()
        self.speed("eager", 90)
        self.demo()
        self.kernel_rates()
        self.real_shapes()
        self.sanitizers()
        self.speed("compiled", 300)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("results.json"))
    parser.add_argument("--minutes", type=float, default=7.8, help="for everything")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not (TOP / "bin/ppap").is_file():
        parser.error("run the copy in the unpacked bundle, which bench/gpu/bundle.sh makes")
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(options, Path(scratch))
        check.everything()
    print(f"Everything is in {options.out}")
    return any(step["outcome"] not in ("passed", "skipped") for step in check.steps.values())


if __name__ == "__main__":
    sys.exit(main())
