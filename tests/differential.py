"""Random cases on which the core must agree with the reference, and a command that runs any number of them.

    python tests/differential.py --cases 5000 --seed 1
    LAYERSIM_ISA=avx2 python tests/differential.py --cases 100 --seed 2 --size tall

It prints each measure's worst error, and each failing case as an expression that `evaluate` takes. Rows that start
with ~ count the cases that miss the promise for a reason that docs/promises.md gives as a limit. Each such
excuse bounds the error, none covers a missing score, and a run fails if too many cases need one.
"""

import argparse
import dataclasses
import json
import math
import random
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from accuracy_limits import excuses, stream_may_decline
from drawn_cases import SIZES, draw_case

import layersim as ls

STATUSES = ["scored", "undefined", "no promise", "failed"]
# Of a run that draws all the measures, beyond a few cases for chance.
MOST_EXCUSED_SHARE, EXCUSED_BY_CHANCE = 0.003, 3


@dataclass(frozen=True)
class Outcome:
    """One of `STATUSES`, with the evidence. "undefined" means that the core and the reference both say so."""

    status: str
    tolerance: float
    error: float = 0.0
    detail: str = ""


def evaluate(case):
    x, y = case.layers()
    tolerance = case.measure.tolerance(*(layer.astype(np.float64) if case.precision else layer for layer in (x, y)))

    def attempt(score):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.simplefilter("ignore", ls.InterpretationWarning)
                return score(x, y), ""
        except ValueError as error:
            return math.nan, f" ({error})"

    (value, refusal), (expected, cause) = attempt(case.score), attempt(case.measure.expected)
    failure = f"got {value}{refusal}, expected {expected}{cause}"
    if math.isnan(value) or math.isnan(expected):
        # A grid says why in a warning, and any other call in its error.
        if math.isnan(value) and cause and (refusal or case.interface in ("grid", "one side")):
            return Outcome("undefined", tolerance)
        if not cause and (reason := too_weak_for_a_stream(case, x, y, refusal)):
            return Outcome("no promise", tolerance, detail=reason)
        return Outcome("failed", tolerance, math.nan, failure)
    error = case.measure.error(value, x, y, expected)
    if (
        case.measure.name in ("hsic", "imd", "cknna", "information_imbalance", "shape_distance", "gulp")
        or abs(value) <= 1
    ):
        if error <= tolerance:
            return Outcome("scored", tolerance, error)
        for excuse in excuses(case, x, y):
            if error <= excuse.most_error:
                return Outcome("no promise", tolerance, error, excuse.reason)
    return Outcome("failed", tolerance, error, failure)


def too_weak_for_a_stream(case, x, y, refusal):
    """Why a stream may decline to give a score, or None. It must say so, and its remedy must give the right one."""
    if "pass whole arrays to compare" not in refusal:
        return None
    if evaluate(dataclasses.replace(case, interface="grid")).status not in ("scored", "no promise"):
        return None
    return stream_may_decline(case.measure, x, y)


def too_many_excuses(excused, cases):
    return excused > MOST_EXCUSED_SHARE * cases + EXCUSED_BY_CHANCE


def label(case, outcome):
    """The row of the report: the measure, its options that change the arithmetic, and the promise."""
    if outcome.status == "no promise":
        return f"~ {outcome.detail}"
    options = case.measure.options
    words = [case.measure.name.removesuffix("_r2") if "cca" in case.measure.name else case.measure.name]
    words += [options["kernel"]] if "kernel" in options else []
    words += [option for option in ("debiased", "ridge") if option in options]
    return f"{' '.join(words)}, promised {outcome.tolerance:.0e}"


def print_report(totals):
    width = max(map(len, totals))
    print("measure".ljust(width), *(f"{heading:>11}" for heading in [*STATUSES, "worst error"]))
    for name, row in sorted(totals.items()):
        print(name.ljust(width), *(f"{row[status]:>11}" for status in STATUSES), f"{row['worst error']:>11.1e}")
    print("all".ljust(width), *(f"{sum(row[status] for row in totals.values()):>11}" for status in STATUSES))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--measures", nargs="+", metavar="NAME", help="draw only these")
    parser.add_argument("--totals", type=Path, help="a JSON file that gathers the results of several runs")
    arguments = parser.parse_args()

    totals = json.loads(arguments.totals.read_text()) if arguments.totals and arguments.totals.exists() else {}
    source = random.Random(f"{arguments.size} {arguments.seed}")
    for _ in range(arguments.cases):
        case = draw_case(source, arguments.size)
        while arguments.measures and case.measure.name not in arguments.measures:
            case = draw_case(source, arguments.size)
        try:
            outcome = evaluate(case)
        except Exception as error:  # One crash should not hide the other cases.
            outcome = Outcome("failed", math.nan, math.nan, repr(error))
        row = totals.setdefault(label(case, outcome), dict.fromkeys([*STATUSES, "worst error"], 0))
        row[outcome.status] += 1
        if outcome.error > row["worst error"]:
            row["worst error"] = outcome.error
        if outcome.status == "failed":
            print(f"FAILED by {outcome.error:.1e}: {outcome.detail}\n  {case}", flush=True)
    if arguments.totals:
        arguments.totals.write_text(json.dumps(totals))

    print_report(totals)
    counts = {status: sum(row[status] for row in totals.values()) for status in STATUSES}
    if excessive := not arguments.measures and too_many_excuses(counts["no promise"], sum(counts.values())):
        print(f"FAILED: over {MOST_EXCUSED_SHARE:.1%} of the cases needed an excuse")
    return int(excessive or counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
