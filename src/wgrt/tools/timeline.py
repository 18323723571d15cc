"""A profile as one HTML file that needs no other."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import jinja2

from wgrt.tools import Report


def page(report: Report, sources: Sequence[str]) -> str:
    """`sources` has the shader of each of the report's kernels."""
    shaders = {source: number for number, source in enumerate(dict.fromkeys(sources))}
    kernels = [kernel | {"shader": shaders[source]} for kernel, source in zip(report["kernels"], sources)]
    template = jinja2.Environment(loader=jinja2.PackageLoader("wgrt.tools", ""), autoescape=True)
    data = report | {"kernels": kernels, "shaders": list(shaders)}
    return template.get_template("timeline.html").render(title=Path(report["model"]).name, data=data)
