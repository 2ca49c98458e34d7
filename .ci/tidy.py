"""Runs clang-tidy on every C++ file of a build: tidy.py BUILD [FILE...]."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(build: Path, chosen: list[str]) -> int:
    # The CPU kernels are compiled once for each instruction set. The last, widest build is checked.
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {
        entry["file"]: entry
        for entry in entries
        if entry["file"].endswith(".cpp") and build.resolve() not in Path(entry["file"]).parents
    }
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    # Clang is given the standard library of the GCC that builds, which need not be the system's.
    compiler = shlex.split(entries[0]["command"])[0]
    libgcc = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True)
    flags = ["--extra-arg=-w", f"--extra-arg=--gcc-install-dir={Path(libgcc).parent}"]

    def passes(file: str) -> bool:
        command = ["clang-tidy-22", "--quiet", "-p", str(database), *flags, file]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, chosen or commands))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
