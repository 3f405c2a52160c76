"""Race layersim against careful NumPy on freshly drawn shapes, dtypes, layouts, measures and interfaces.

Every result is checked against float64. The cases are listed slowest first, by NumPy's time over layersim's.
"""

import argparse
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from tqdm import tqdm

from bench import inputs, machine, report, sweep_calls, sweep_data
from bench.sweep_cases import Case, draw
from bench.worker import Worker, WorkerError, alternate

TURN_SECONDS = 0.02
BUDGET_SECONDS = 0.25


def run(case: Case, ours: Worker, numpy: Worker, rounds: int) -> dict:
    result = {"seed": case.seed, "index": case.index, "case": str(case)}
    with tempfile.TemporaryDirectory(prefix="layersim-sweep-") as name:
        folder = Path(name)
        try:
            numpy.run(sweep_data.write, case, folder)
            our_timing = ours.load(partial(sweep_calls.ours, case, folder))
            numpy_timing = numpy.load(partial(sweep_calls.numpy, case, folder))
            alternate([(ours, our_timing), (numpy, numpy_timing)], rounds, TURN_SECONDS, BUDGET_SECONDS)
            values = our_timing.value, numpy_timing.value
            error, tolerance = numpy.run(sweep_calls.error_and_tolerance, case, folder, *values)
        except WorkerError as failure:
            return result | {"failed": str(failure)}
    return result | {
        "ratio": numpy_timing.seconds / our_timing.seconds,
        "seconds": our_timing.seconds,
        "numpy_seconds": numpy_timing.seconds,
        "error": error,
        "tolerance": tolerance,
    }


def is_right(result: dict) -> bool:
    return "failed" not in result and result["error"] <= result["tolerance"]


def summary(results: list[dict]) -> str:
    lines = [f"{'case':>5}{'ratio':>8}{'layersim':>10}{'NumPy':>10}{'error':>7}"]
    for result in sorted(results, key=lambda result: result.get("ratio", 0)):
        if "failed" in result:
            lines.append(f"{result['index']:>5}  FAILED  {result['case']}: {result['failed'].splitlines()[-1]}")
            continue
        times = "".join(f"{report.duration(result[key]):>10}" for key in ("seconds", "numpy_seconds"))
        flag = "" if is_right(result) else f"  WRONG: promised {result['tolerance']:g}"
        lines.append(
            f"{result['index']:>5}{result['ratio']:>7.2f}×{times}{result['error']:>7.0e}  {result['case']}{flag}"
        )
    if ratios := [result["ratio"] for result in results if "ratio" in result]:
        mean, slower = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
        lines.append(
            f"\n{len(results)} cases: geometric mean {mean:.2f}×, lowest {min(ratios):.2f}×, "
            f"{slower} slower than NumPy, {len(results) - sum(map(is_right, results))} wrong or failed"
        )
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=200, help="how many to draw (default: %(default)s)")
    parser.add_argument("--start", type=int, default=0, help="the index of the first")
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX", help="run just these cases")
    parser.add_argument("--match", default="", metavar="TEXT", help="run just the cases described with this text")
    parser.add_argument(
        "--inputs",
        nargs="+",
        choices=inputs.SOURCES,
        default=sorted({inputs.default_source(), "synthetic"}),
        help="the cases take turns among these (default: both, once the real ones have been made)",
    )
    parser.add_argument("--limit", type=float, default=0.3, help="NumPy's rough seconds a case (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=4, help="rounds after the first call (default: %(default)s)")
    parser.add_argument("--list", action="store_true", help="describe the cases without running them")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure")
    parser.add_argument("--join", type=Path, nargs="+", metavar="FILE", help="summarise saved slices, running nothing")
    machine.add_options(parser)
    options = parser.parse_args()
    if options.limit < 0.01:
        parser.error("--limit must be at least 0.01")

    if options.join:
        saved = [result for path in options.join for result in json.loads(path.read_text(encoding="utf-8"))]
        results = list({(result["seed"], result["case"]): result for result in saved}.values())
    else:
        indices = options.only or range(options.start, options.start + options.cases)
        drawn = (draw(options.seed, index, options.limit, options.inputs) for index in indices)
        cases = [case for case in drawn if options.match in str(case)]
        if options.list:
            print("\n".join(f"{case.index:>5}  {case}" for case in cases))
            return 0
        machine.configure(options)
        with Worker() as ours, Worker() as numpy:
            print(report.machine_text(ours.run(machine.describe)), flush=True)
            results = [run(case, ours, numpy, options.rounds) for case in tqdm(cases, leave=False, disable=None)]
    print(summary(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return not all(map(is_right, results))


if __name__ == "__main__":
    sys.exit(main())
