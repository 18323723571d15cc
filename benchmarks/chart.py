"""Draw the speed-ups of the first table of docs/performance.md as docs/performance.svg. It needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| (\S+) \|.*\| ([\d.]+)x \| \S+ \|$", re.MULTILINE)

table = (DOCS / "performance.md").read_text("utf-8").split("\n## ")[1]
ratios = dict(sorted(((case, float(ratio)) for case, ratio in ROW.findall(table)), key=lambda row: row[1]))
plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "wgrt", "axes.spines.top": False, "axes.spines.right": False}
figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
axes.bar_label(
    axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1),
    map("{:.1f}".format, ratios.values()),
    padding=3,
)
axes.set(xscale="log", xlim=(1, None), xlabel="times as fast as ONNX Runtime's fastest mode")
axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
axes.margins(y=0.01)
figure.savefig(DOCS / "performance.svg", metadata={"Date": None})
