"""docs/operators.md."""

import runpy
from pathlib import Path


def test_the_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operators.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python scripts/operators.py"
