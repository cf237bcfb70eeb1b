"""`farspan pack` on 10,000 files, beside gitingest and repomix, which must be on the PATH."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from farspan.errors import FarspanError
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.inputs.workloads import text

FILES, MEAN_CHARS, ROUNDS = 10_000, 4000, 3
_RULES = "\n".join(f"*.ext{n}\nbuild{n}/\n/out{n}" for n in range(40))


def run(options: Options) -> Iterator[Ratio]:
    if missing := [name for name in ("gitingest", "repomix") if not shutil.which(name)]:
        raise FarspanError(f"put {' and '.join(missing)} on the PATH")
    with tempfile.TemporaryDirectory() as scratch:
        full, quarter = (_project(Path(scratch, str(n)), n) for n in (FILES, FILES // 4))
        ours = [sys.executable, "-m", "farspan", "pack", "--model", options.model]
        commands = {
            "farspan": [*ours, full],
            "quarter": [*ours, quarter],
            "gitingest": ["gitingest", full, "--output", f"{scratch}/out"],
            "repomix": ["repomix", full, "--output", f"{scratch}/out"],
        }
        runs = [{name: _cost(command) for name, command in commands.items()} for _ in range(ROUNDS)]
    seconds, mib = (
        {name: statistics.median(each[name][column] for each in runs) for name in commands}
        for column in (0, 1)
    )
    name = f"{FILES:,} files"
    for peer in ("gitingest", "repomix"):
        yield Ratio(name, "s", seconds["farspan"], seconds[peer], peer, at_most=1)
        yield Ratio(name, "MiB", mib["farspan"], mib[peer], peer)
    for unit, cost in (("s", seconds), ("MiB", mib)):
        yield Ratio(name, unit, cost["farspan"], cost["quarter"], "a quarter of them", at_most=4.4)


def _project(root: Path, files: int) -> str:
    """The .gitignore counts as one of them: gitingest stops at 10,000."""
    rng = random.Random(0)
    for number in range(files - 1):
        path = root / f"package_{number // 500}" / f"part_{number // 25}" / f"module_{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text(rng, rng.randint(MEAN_CHARS // 10, MEAN_CHARS * 19 // 10)), "utf-8")
    (root / ".gitignore").write_text(_RULES)
    return str(root)


def _cost(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MiB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as out:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise FarspanError(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024
