"""Show results as text, as a Markdown table or as a chart.

``python -m bench.report RESULTS.json [MORE.json ...]`` joins saved runs; a later run of a row replaces an earlier one.
"""

import argparse
import json
from pathlib import Path

VERDICTS = {True: "met", False: "missed", None: "not judged"}


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if abs(seconds) >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def _figures(contender: dict) -> list[str]:
    if "seconds" not in contender:
        return [contender.get("skipped", "failed"), "", ""]
    memory, error = contender["memory"], contender["error"]
    return [
        duration(contender["seconds"]),
        "" if memory is None else f"{memory / 1e6:,.0f} MB",
        "" if error is None else f"{error:.0e}" if error else "0",
    ]


def _verdict(row: dict) -> list[str]:
    return [
        f"{row['ratio']:.2f}× {row['rival']}" if "ratio" in row else "",
        f"{row['target']}: {VERDICTS[row['met']]}" if "target" in row else "",
        f"{row['share_of_peak']:.0%} of {row['arithmetic']}" if "share_of_peak" in row else "",
    ]


def _title(row: dict) -> str:
    return row["title"] + (f", less {row['floor']}" if row["floor"] else "")


def machine_text(machine: dict) -> str:
    peaks = ", ".join(f"{rate / 1e9:,.0f} in {kind}" for kind, rate in machine["peak"].items())
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['processor']}, {machine['cores']} cores. layersim: {machine['isa']}, threads: {machine['threads']}. "
        f"BLAS: {machine['blas']}, threads: {machine['blas_threads']}.\n"
        f"Measured peak, Gop/s: {peaks}.\n{versions}.\n"
    )


def row_text(row: dict) -> str:
    ratio, target, share = _verdict(row)
    lines = [f"{row['key']}. {_title(row)} ({row['inputs']})"]
    for contender in row["contenders"]:
        time, memory, error = _figures(contender)
        lines.append(f"    {contender['name']:<22}{time:>14}{memory:>11}   {error and 'error ' + error}".rstrip())
        lines += [f"        {line}" for line in contender.get("failed", "").splitlines()]
    summary = "; ".join(filter(None, [ratio, target and f"target {target}", share and f"{share} peak"]))
    return "\n".join([*lines, f"    {summary}"] if summary else lines)


def markdown(results: dict) -> str:
    header = ["row", "work", "inputs", "contender", "time", "memory", "error", "ratio", "target", "share of peak"]
    table = [header, ["---"] * len(header)]
    for row in results["rows"]:
        ours, *peers = row["contenders"]
        table.append([row["key"], _title(row), row["inputs"], ours["name"], *_figures(ours), *_verdict(row)])
        table += [["", "", "", peer["name"], *_figures(peer), "", "", ""] for peer in peers if "skipped" not in peer]
    return machine_text(results["machine"]) + "\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in table)


def chart(results: dict, path: Path) -> None:
    """A bar for each row that races another library, in times the speed of its rival."""
    from matplotlib.figure import Figure

    rows = [row for row in results["rows"] if "ratio" in row and not row["floor"] and row["key"] != "cli"]
    mixed = len({row["inputs"] for row in rows}) > 1
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(rows)), [row["ratio"] - 1 for row in rows], left=1, color="#31688e")
    for place, row in enumerate(rows):
        axes.text(1.03 * max(row["ratio"], 1), place, f"{row['ratio']:.1f}× {row['rival']}", va="center", fontsize=9)
    axes.set_yticks(range(len(rows)), [row["title"] + (f" ({row['inputs']})" if mixed else "") for row in rows])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    ratios = [1, *(row["ratio"] for row in rows)]
    axes.set(xlim=(min(ratios), 2.5 * max(ratios)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("layersim's speed over the peer's")
    axes.spines[["top", "right"]].set_visible(False)
    machine = results["machine"]
    figure.suptitle(f"{machine['processor']}, {machine['isa']}, threads: {machine['threads']}", fontsize=10)
    figure.savefig(path, dpi=130)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="save a table")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="save a chart, as .png or .svg")


def save(results: dict, options: argparse.Namespace) -> None:
    if options.json:
        options.json.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    if options.markdown:
        options.markdown.write_text(markdown(results), encoding="utf-8")
    if options.chart:
        chart(results, options.chart)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RESULTS")
    add_options(parser)
    options = parser.parse_args()
    runs = [json.loads(path.read_text(encoding="utf-8")) for path in options.runs]
    if len({tuple(run["machine"][key] for key in ("processor", "isa", "threads", "blas")) for run in runs}) > 1:
        parser.error("these runs differ in processor, instruction set, threads or BLAS, so one table would mislead")
    rows = {(row["key"], row["inputs"]): row for run in runs for row in run["rows"]}
    results = {"machine": runs[-1]["machine"], "rows": list(rows.values())}
    print(machine_text(results["machine"]), *map(row_text, results["rows"]), sep="\n")
    save(results, options)


if __name__ == "__main__":
    main()
