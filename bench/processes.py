"""Each side of a comparison is a process of its own that prints JSON."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NoReturn

BENCH = Path(__file__).resolve().parent
Result = dict[str, Any]


def script(name: str) -> list[Any]:
    return [sys.executable, BENCH / name]


def report_failure(words: list[Any], log: IO[str]) -> NoReturn:
    log.seek(0)
    sys.exit(f"{' '.join(map(str, words))} failed:\n{log.read()[-3000:]}")


def run(words: list[Any], **variables: str) -> Result:
    """The command's JSON, with its own time and memory."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, words)), stdout=out, stderr=log, env=os.environ | variables
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status != 0:
            report_failure(words, log)
        out.seek(0)
        return {"seconds": seconds, "peak_memory_mib": usage.ru_maxrss / 1024} | json.load(out)


class Server:
    """A peer that compiles and warms up once, and then sleeps between its turns. See `serve`."""

    def __init__(self, words: list[Any]) -> None:
        self.words, self.log = words, tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            list(map(str, words)), stdin=pipe, stdout=pipe, stderr=self.log, text=True, bufsize=1
        )
        self.is_ready = False

    def answer(self) -> Result:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or report_failure(self.words, self.log))

    def wait_until_ready(self) -> None:
        self.is_ready = self.is_ready or self.answer()["ready"]

    def __call__(self) -> Result:
        print(file=self.process.stdin)
        return self.answer()

    def close(self) -> None:
        self.process.communicate()
        self.log.close()


def serve(measure: Callable[[], Result]) -> NoReturn:
    """The peer's side: one measurement for each line of input."""
    print(json.dumps({"ready": True}), flush=True)
    for _ in sys.stdin:
        print(json.dumps(measure()), flush=True)
    sys.exit()


def peak_mebibytes() -> float:
    """Of this process alone: getrusage would count what its parent held."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
