"""What a benchmark yields, and how it is shown."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Rate:
    #: Calls a second, in each round.
    rounds: tuple[float, ...]
    p99_ms: float
    peak_mib: float

    @classmethod
    def of(cls, rounds, peak_mib):
        """`rounds` holds a rate and a p99 for each."""
        rates, p99s = zip(*rounds, strict=True)
        return cls(rates, statistics.median(p99s), peak_mib)

    @property
    def calls(self):
        return statistics.median(self.rounds)


@dataclass(frozen=True)
class Row:
    """One kind of work on several servers. The first is the one that the others are compared with."""

    table: str
    work: str
    rates: dict[str, Rate]

    def ratio(self, name, to):
        return median_ratio(self.rates[name].rounds, self.rates[to].rounds)


@dataclass(frozen=True)
class Figure:
    """A measurement, with the bound that a release must keep."""

    name: str
    value: float
    unit: str
    detail: str
    least: float | None = None
    most: float | None = None

    @property
    def holds(self):
        return self.value <= self.most if self.least is None else self.value >= self.least


@dataclass(frozen=True)
class Table:
    head: list[str]
    rows: list[list[str]]


def median_ratio(firsts, seconds):
    """The median of the rounds' own ratios, which holds still when the machine's speed doesn't."""
    return statistics.median(first / second for first, second in zip(firsts, seconds, strict=True))


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(results):
    rows = [each for each in results if isinstance(each, Row)]
    figures = [each for each in results if isinstance(each, Figure)]
    tables = [_rates(name, rows) for name in dict.fromkeys(row.table for row in rows)]
    tables += [_table(each.head, each.rows) for each in results if isinstance(each, Table)]
    return "\n\n".join([*tables, _figures(figures)] if figures else tables)


def _rates(table, rows):
    rows = [row for row in rows if row.table == table]
    first, *others = rows[0].rates

    def cell(row, name):
        rate = row.rates[name]
        ratio = "" if name == first else f" **({number(row.ratio(first, name))}x)**"
        return f"{number(rate.calls)}{ratio}<br>{number(rate.p99_ms)} ms, {rate.peak_mib:.0f} MiB"

    return _table([table, first, *others], [[row.work, *(cell(row, n) for n in row.rates)] for row in rows])


def _figures(figures):
    def cells(figure):
        bound = f"≥ {figure.least:g}" if figure.most is None else f"≤ {figure.most:g}"
        value = f"{number(figure.value)}{figure.unit}" + ("" if figure.holds else " (missed)")
        return [figure.name, value, f"{bound}{figure.unit}", figure.detail]

    return _table(["Figure", "Measured", "Bound", "From"], map(cells, figures))


def _table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
