"""The README's chart, from the first table of docs/benchmarks.md: python benchmarks/chart.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"

table = (DOCS / "benchmarks.md").read_text(encoding="utf-8").split("\n## ")[1]
rows = re.findall(r"^\| ([^|]+) \|.*?\| (over )?([\d.]+)x \|", table, re.M)[::-1]
ax = plt.subplots(figsize=(7, 0.27 * len(rows) + 0.9), layout="constrained")[1]
colours = ["C0" if float(ratio) >= 1 else "C3" for _, _, ratio in rows]
bars = ax.barh([r[0] for r in rows], [float(r[2]) - 1 for r in rows], left=1, color=colours)
ax.bar_label(bars, [f"{over}{ratio}x" for _, over, ratio in rows], padding=3, fontsize="small")
ax.set(xscale="log", xlabel="times as fast as the fastest peer, on two CPU cores")
ax.set_xticks([1, 2, 5, 10, 20, 50, 100], [1, 2, 5, 10, 20, 50, 100])
ax.set_xlim(0.6 * min(1, *(float(r[2]) for r in rows)), 2 * max(float(r[2]) for r in rows))
ax.margins(y=0.01)
ax.spines[["top", "right"]].set_visible(False)
plt.savefig(DOCS / "images" / "speed.png", dpi=110)
