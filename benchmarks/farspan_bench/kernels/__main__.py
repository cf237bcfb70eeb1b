"""Check and time the attention kernels. Exits 1 if a result is wrong or a case fails."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from farspan_bench.kernels.flags import add_flags


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m farspan_bench.kernels", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print a list of rows")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for a report with plots")
    parser.add_argument("--quick", action="store_true", help="only 8K and 32K")
    add_flags(parser)
    given = {name: value for name, value in vars(parser.parse_args(argv)).items() if value}
    as_json = given.pop("json", False)

    from farspan_bench.kernels.sweep import Options, Sweep

    sweep, rows = Sweep(Options(**given)), []
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if sweep.options.out:
            from farspan_bench.kernels.run import reported

            rows = reported(sweep, sweep.options.out)
        else:
            print(", ".join(f"{name} {value}" for name, value in sweep.setup.items()))
            for row in chain.from_iterable(map(sweep.measure, sweep.cases)):
                rows.append(row)
                print("; ".join(f"{k} {cell}" for k, cell in row.cells.items() if cell), flush=True)
    if as_json:
        print(json.dumps([asdict(row) | sweep.setup for row in rows], indent=1))
    return int(bool(sweep.failed) or any(row.is_wrong for row in rows))


if __name__ == "__main__":
    sys.exit(main())
