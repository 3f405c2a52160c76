"""Running the command in this process, and following what its errors advise."""

import contextlib
import io
import json
import re
from typing import NamedTuple

import numpy as np

from layersim._cli.program import main

_ADVICE = re.compile(r"--[a-z-]+(?: (?:[,.](?= |$)|-?\d[\d,]*\b))?(?:(?<=--index-column) \w+)?")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def grids(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def values(self):
        (grid,) = self.grids()
        return np.array(grid["values"], dtype=float)

    def advice(self, choice=0):
        """The flags that each fault's remedy names. "or" parts the choices."""
        assert self.status == 1
        remedies = (fault.rpartition(": ")[2] for fault in self.err.split("; and "))
        choices = ([each for each in re.split(r",? or ", remedy) if "--" in each] for remedy in remedies)
        return " ".join(flag for each in choices for flag in _ADVICE.findall(each[choice].strip()))


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(line.split())
    return Outcome(status, out.getvalue(), err.getvalue())


def advised(line, choice=0):
    """The outcome of a command that fails, run again with the flags that its error names."""
    return command(f"{line} {command(line).advice(choice)}")
