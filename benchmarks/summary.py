"""The headline ratios, read from the tables in the manual, as one table and one chart."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from .harness import Table, geometric_mean

DOCS = Path(__file__).parent.parent / "docs"
GOAL = 2


class Headline(NamedTuple):
    label: str
    peer: str
    table: str  # its title
    column: str = "Ratio"
    is_time_share: bool = False  # whether the column has our time over the peer's


HEADLINES = [
    Headline("Logistic, unseen data", "fastest peer", "Dense L2, unseen data"),
    Headline("Logistic, 4,000 rows and up", "fastest peer", "Dense L2, float64 arrays"),
    Headline("Logistic, fewer rows", "fastest peer", "Dense L2, under 4,000 rows"),
    Headline("Logistic, sparse L1", "fastest peer", "Sparse L1"),
    Headline("Logistic, sparse, many classes", "fastest peer", "Sparse L2, many classes"),
    Headline("LogisticRegressionCV", "scikit-learn", "LogisticRegressionCV, L2"),
    Headline("Grid of C", "scikit-learn", "20 values of C", "Over scikit-learn"),
    Headline(
        "Grid of lr and weight_decay", "skorch", "Grids of lr x weight_decay on cpu", "Over skorch"
    ),
    Headline("Default MLP, small data", "CatBoost", "Small data", "Fit / CatBoost's", True),
    Headline("Plain MLP", "scikit-learn", "The textbook network", "Over scikit-learn"),
    Headline("Your module, one fit", "skorch", "One module on cpu"),
    Headline(
        "Your module, a grid", "skorch", "3 x 3 values of lr and weight_decay on five folds, on cpu"
    ),
]


def ratios(headline):
    """The peer's time over ours, for each problem of the headline's table."""
    pages = "\n".join(page.read_text("utf-8") for page in DOCS.glob("benchmarks-*.md"))
    section = pages.split(f"### {headline.table}\n")[1]
    lines = section[section.index("| ") :].split("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    cells = [row[header.index(headline.column)] for row in rows if not row[0].startswith("**")]
    values = np.array([float(cell.replace(",", "")) for cell in cells])
    return 1 / values if headline.is_time_share else values


def table():
    columns = ["Against", "Geometric mean", "Median", "Range", "Wins"]
    summary = Table("Speed", "Fit", *columns)
    for headline in HEADLINES:
        values = ratios(headline)
        averages = (f"{average(values):.1f}" for average in (geometric_mean, np.median))
        extent = f"{values.min():.1f} to {values.max():.1f}"
        wins = f"{np.count_nonzero(values > 1)} of {len(values)}"
        summary.add(headline.label, headline.peer, *averages, extent, wins)


def chart():
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 4.6), layout="constrained")
    for place, values in enumerate(map(ratios, HEADLINES)):
        median = np.median(values)
        axes.barh(place, median - 1, left=1, height=0.6, color="#9ecae1")
        axes.plot(values, np.full(len(values), place), "o", color="#08519c", markersize=3)
        axes.text(1.01, place, f"{median:.1f}x", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(GOAL, color="grey", linewidth=1, linestyle=":")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set_yticks(range(len(HEADLINES)), [f"{each.label} ({each.peer})" for each in HEADLINES])
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over ours. Bars are medians, and dots single problems.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=110)
