"""Time layersim beside NumPy and the peers that are installed (pip install -r bench/requirements.txt).

Each contender runs in a process of its own, in alternating rounds, and its best round counts. Memory is the peak
beyond the input during its first call (on Linux), and error is the largest distance from float64 NumPy.
"""

import argparse
import sys

from bench import cache, inputs, machine, report
from bench.measure import measure
from bench.rows import GROUPS, ROWS
from bench.worker import Worker


def _options() -> argparse.Namespace:
    listing = [f"{group}:\n" + "".join(f"  {k:<13}{ROWS[k].title}\n" for k in keys) for group, keys in GROUPS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join([*listing, f"Inputs and reference values are kept in {cache.ROOT} (LAYERSIM_BENCH_CACHE)."]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="rows or groups below (default: all but models)")
    parser.add_argument(
        "--inputs",
        nargs="+",
        choices=inputs.SOURCES,
        default=[inputs.default_source()],
        help="real downloads GPT-2 and DistilGPT2 once, and is the default from then on",
    )
    parser.add_argument("--slow", action="store_true", help="also run the peers that take many seconds")
    parser.add_argument("--rounds", type=int, default=5, help="rounds after the first call (default: %(default)s)")
    machine.add_options(parser)
    report.add_options(parser)
    options = parser.parse_args()
    names = options.rows or [group for group in GROUPS if group != "models"]
    options.rows = list(dict.fromkeys(key for name in names for key in GROUPS.get(name, [name])))
    if unknown := [key for key in options.rows if key not in ROWS]:
        parser.error(f"unknown row {unknown[0]!r}: choose from {', '.join([*GROUPS, *ROWS])}")
    return options


def main() -> int:
    options = _options()
    machine.configure(options)
    with Worker() as worker:
        description = worker.run(machine.describe) | {"forced_avx2": options.avx2, "unfolded": options.no_fold}
    print(report.machine_text(description), flush=True)
    rows = []
    for row in map(ROWS.get, options.rows):
        for source in ["real"] if row.needs_models else options.inputs:
            rows.append(measure(row, source, description, options.slow, options.rounds))
            print(report.row_text(rows[-1]), flush=True)
    report.save({"machine": description, "rows": rows}, options)
    return any("failed" in row["contenders"][0] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
