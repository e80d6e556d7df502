"""The greeting's rates, as bars."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import Row, number

COLOURS = {"Actum": "#1f6feb", "floor": "#d0d7de"}
LABELS = {"floor": "Bare ASGI floor", "SDK": "Official SDK"}


def draw(results, path):
    rows = [each for each in results if isinstance(each, Row) and each.work == "Greeting"]
    figure = Figure(figsize=(8, 1.7 * len(rows)), layout="constrained")
    most = max(rate.calls for row in rows for rate in row.rates.values())
    for row, [axes] in zip(rows, figure.subplots(len(rows), squeeze=False), strict=True):
        rates = {name: rate.calls for name, rate in row.rates.items()}
        names = sorted(rates, key=rates.get)
        colours = [COLOURS.get(name, "#8c959f") for name in names]
        bars = axes.barh([LABELS.get(name, name) for name in names], [rates[n] for n in names], color=colours)
        axes.bar_label(bars, [number(rates[name]) for name in names], padding=4)
        axes.set_title(
            f"{row.table}: greetings a second, on one core", loc="left", fontsize=11, weight="bold"
        )
        axes.set(xlim=(0, most * 1.12), xticks=[], frame_on=False)
        axes.tick_params(length=0)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "actum"}):
        figure.savefig(path, metadata={"Date": None})
