"""The manual's Python blocks run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"^```.*?^```$|`[^`\n]*`", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#]+)[^)]*\)")


def script_of(page):
    """The page with all but its Python blanked, so that a traceback gives the page's line numbers."""
    parts = PYTHON_BLOCK.split(page.read_text(encoding="utf-8"))
    return "".join("\n" + part if place % 2 else "\n" * part.count("\n") for place, part in enumerate(parts))


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page).strip()], ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path):
    script, folder = tmp_path / f"{page.stem}_md.py", tmp_path / "empty"
    script.write_text(script_of(page), encoding="utf-8")
    folder.mkdir()
    environment = {**os.environ, "MPLBACKEND": "agg", "HF_HUB_OFFLINE": "1"}
    result = subprocess.run([sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = LOCAL_LINK.findall(CODE.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
