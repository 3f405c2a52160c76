"""The instruction set is chosen at import, so each other one gets the numerical tests in a process of its own."""

import pytest
from support import TESTS, output_of, run_python

from layersim._native import LEVELS, available_levels, core

PRINT_LEVEL = "from layersim._native import core; print(core.level)"

NUMERICAL = ["golden", "tiling", "differential", "hard_rank", "small_calls"]
THE_REST = ["hard_precision", "hard_shapes", "routes", "invariances", "measures", "compare", "stream"]


@pytest.mark.parametrize("files", [NUMERICAL, pytest.param(THE_REST, marks=pytest.mark.slow)], ids=["kernels", "rest"])
@pytest.mark.parametrize("level", [level for level in available_levels() if level != core.level])
def test_the_numerical_tests_pass_on_the_other_levels(level, files):
    script = f"{PRINT_LEVEL}; import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-k", "not test_reference"]
    output = output_of(
        script, *options, *(next(TESTS.glob(f"*/test_{name}.py")) for name in files), timeout=900, LAYERSIM_ISA=level
    )
    assert output.splitlines()[0] == level


def test_the_best_level_is_the_default():
    assert output_of(PRINT_LEVEL, LAYERSIM_ISA="") == available_levels()[-1]


@pytest.mark.parametrize("level", ["avx1024", *(level for level in LEVELS if level not in available_levels())])
def test_a_level_that_is_not_there_is_an_error(level):
    result = run_python(PRINT_LEVEL, LAYERSIM_ISA=level)
    assert result.returncode == 1
    assert f"LAYERSIM_ISA is {level!r}" in result.stderr
    assert "portable" in result.stderr
