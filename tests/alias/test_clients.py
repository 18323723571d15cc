"""Unchanged programs for real packages give the same results under `wgrt exec` as on the CPU provider."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "clients"


def compared(package):
    example = runpy.run_path(str(FOLDER / "compare.py"))
    results, differences = example["compare"](str(FOLDER / f"with_{package}.py"))
    assert max(differences.values()) <= example["TOLERANCE"], differences
    return results


def test_magika():
    assert compared("magika")["types"].tolist() == ["python", "json", "html", "csv"]


def test_rapidocr():
    assert compared("rapidocr")["text"].tolist() == ["Invoice 2048", "Total 73.50"]


@pytest.mark.network
def test_fastembed():
    cat, shares, kitten, _ = compared("fastembed")["from a worker"]
    assert cat @ kitten > cat @ shares + 0.3


@pytest.mark.network
def test_piper():
    assert compared("piper")["samples"].std() > 0.05
