"""The command's grammar. The measures and their options come from the table of measures."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from layersim._cli import compare, info
from layersim._cli.inputs import MEASURE_OPTIONS, flag
from layersim._cli.output import TEXT_SUFFIXES, picture_suffixes
from layersim._errors import unknown
from layersim._features import HOWS
from layersim._files import SUFFIXES as INPUT_SUFFIXES
from layersim._measures.table import GRADIENTS, MEASURES
from layersim._outliers import CHOICES as OUTLIER_CHOICES
from layersim._version import __version__


class UsageError(Exception):
    """The arguments themselves are wrong, whatever the files hold."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # argparse makes a formatter for every option, and asking for the terminal's width is slow.
        super().__init__(formatter_class=partial(argparse.HelpFormatter, width=80), **settings)

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Let options stand between A and B, and refuse a misspelt one by naming the nearest."""
        namespace, extras = super().parse_known_args(args, namespace)
        for extra in extras:
            if extra.startswith("-"):
                self.error(str(unknown("option", extra.partition("=")[0], self._option_string_actions)))
            if getattr(namespace, "b", "") is not None:
                self.error(f"unexpected argument {extra!r}")
            namespace.b = Path(extra)
        return namespace, []


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="layersim", description="How alike are the layers of two networks?", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"layersim {__version__}")
    commands = parser.add_subparsers(required=True, title="commands", metavar="{compare,info}")

    command = commands.add_parser(
        "compare",
        help="score every layer of A against every layer of B",
        description="Score every layer of A against every layer of B. Both hold the same samples, one a row.",
        usage="%(prog)s A [B] [--measure NAME]... [--json] [--out FILE] [--verify] [options]",
        allow_abbrev=False,
    )
    command.set_defaults(run=compare.run)
    command.add_argument("a", metavar="A", type=Path, help=f"a file ({', '.join(INPUT_SUFFIXES)}) or a folder of them")
    command.add_argument("b", metavar="B", type=Path, nargs="?", help="the same; without it, A against itself")
    for add_group in (_add_measures, _add_uncertainty, _add_output, _add_layers, _add_tables, _add_resources):
        add_group(command)

    command = commands.add_parser("info", help="show the instruction set, threads, versions and measures")
    command.set_defaults(run=info.run)
    command.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _add_measures(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("measures", "Each measure takes the options that it knows.").add_argument
    add(
        "--measure",
        "-m",
        action="append",
        type=_measure,
        metavar="NAME",
        help=f"repeat it for several from one pass: {', '.join(MEASURES)} (default: cka)",
    )
    add(
        "--tolerance",
        type=_literal,
        help="how far a score may be from the exact one, as in 1e-3, which saves most of the time on large layers; "
        "--seed seeds its method",
    )
    for option in MEASURE_OPTIONS:
        defaults = {name: measure.options[option] for name, measure in MEASURES.items() if option in measure.options}
        values = dict.fromkeys(str(value) for value in defaults.values() if value is not None)
        about = f"for {', '.join(defaults)}"
        if option in GRADIENTS:
            add(flag(option), type=Path, metavar="PATH", help=f"{about}: a file or folder laid out like its layers")
        elif all(value is False for value in defaults.values()):
            add(flag(option), action="store_true", default=None, help=about)
        else:
            add(flag(option), type=_literal, help=f"{about} (default: {' or '.join(values)})" if values else about)


def _add_uncertainty(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("uncertainty", "--seed seeds the shuffles and the resamples.").add_argument
    add("--permutations", type=int, metavar="N", help="test the scores against so many shuffles of B's rows, as in 999")
    add("--confidence", type=float, metavar="LEVEL", help="give each score a confidence interval, as in 0.95")
    add(
        "--groups",
        type=Path,
        metavar="FILE",
        help="a label for each row, such as its text or run, to keep groups whole (default: those of a capture)",
    )
    add("--strata", type=Path, metavar="FILE", help="a label for each row: shuffles stay within each stratum")


def _add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON in place of tables")
    add(
        "--out",
        "-o",
        action="append",
        default=[],
        type=_output,
        metavar="FILE",
        help=f"also write a file: {', '.join(TEXT_SUFFIXES)}, or a picture such as .png, .svg or .pdf; may be repeated",
    )
    add("--verify", action="store_true", help="check every score against the plain float64 reference, which is slow")


def _add_sided(group: argparse._ArgumentGroup, name: str, about: str, dest: str = "", **settings: Any) -> None:
    """An option for both sides, with unlisted twins that end in -a and -b for one."""
    dest = dest or name.removeprefix("--").replace("-", "_")
    group.add_argument(name, dest=dest, help=about, **settings)
    for side in "ab":
        group.add_argument(f"{name}-{side}", dest=f"{dest}_{side}", help=argparse.SUPPRESS, **settings)


def _add_layers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "layers", "Add -a or -b to any of the first seven for one side, as in --layers-a."
    )
    add = partial(_add_sided, group)
    add("--layers", "only the layers that match, as in 'block*'; may be repeated", action="append", metavar="PATTERN")
    add("--features", "how maps and tokens become features (default: flatten)", choices=HOWS)
    add("--channel-axis", "1 for PyTorch's maps, -1 for tokens", type=int, metavar="AXIS")
    add("--mask", "an array that is 1 where a position counts and 0 for padding", type=Path, metavar="FILE")
    add("--segments", "an array of word numbers, to pool tokens into words", type=Path, metavar="FILE")
    add("--size", "pool maps to this size first, as in 7 or 7,7", type=_literal)
    add("--split", "make a layer of each in a stack of precomputed dissimilarities", type=_literal, metavar="AXIS")
    group.add_argument(
        "--outliers",
        choices=OUTLIER_CHOICES,
        help="rows over 3 times the median length (default: drop a capture's outlier tokens, and keep any others)",
    )
    cells = group.add_mutually_exclusive_group()
    cells.add_argument(
        "--pairs",
        choices=("all", "matched", "adjacent"),
        help="matched: each layer with its counterpart only; adjacent: with the next",
    )
    cells.add_argument("--pair", nargs=2, action="append", metavar=("ROW", "COLUMN"), help="one cell; may be repeated")


def _add_tables(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tables", "For files that can be read in two ways. Add -a or -b for one side.")
    add = partial(_add_sided, group)
    add("--header", "the first row holds names", action="store_true", default=None)
    add("--no-header", "the first row is a sample", dest="header", action="store_false", default=None)
    add(
        "--index-column",
        "not a feature: a name, or a position from 1; may be repeated",
        action="append",
        metavar="COLUMN",
    )
    add("--no-index", "all other columns of numbers are features", action="store_true", default=None)
    add("--no-totals", "the last rows are samples, though they look like totals", action="store_true", default=None)
    add("--by-position", "pair the rows as they stand, whatever their labels", action="store_true", default=None)
    add("--decimal", "the decimal mark: . or ,", choices=(".", ","), metavar="MARK")


def _add_resources(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("resources").add_argument
    add("--threads", type=int, metavar="N", help="default: all that the process may use")
    add("--memory", metavar="SIZE", help="working memory, as in 2GB (default: half of what is free)")
    add("--precision", choices=("auto", "double"), help="double: float64 arithmetic for every input")
    add("--no-progress", dest="progress", action="store_false", default=None, help="show no progress bar")


def _measure(name: str) -> str:
    if name not in MEASURES:
        raise argparse.ArgumentTypeError(unknown("measure", name, MEASURES))
    return name


def _output(name: str) -> Path:
    suffix = Path(name).suffix.lower()
    if suffix not in TEXT_SUFFIXES and suffix not in picture_suffixes():
        raise argparse.ArgumentTypeError(f"{name} must end in one of {', '.join(TEXT_SUFFIXES + picture_suffixes())}")
    return Path(name)


def _literal(text: str) -> Any:
    """A number or a word, or a tuple of them if there are commas. The library checks the value."""
    if "," in text:
        return tuple(map(_literal, text.split(",")))
    parsers: tuple[Callable[[str], Any], ...] = (int, float)
    for parse in parsers:
        with suppress(ValueError):
            return parse(text)
    return text.strip()
