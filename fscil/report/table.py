"""The papers' table: accuracy per session, average, PD and aHM, with 95% intervals over seeds."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit
from tabulate import DataRow, Line, TableFormat, tabulate

from fscil import text
from fscil.metrics import summary
from fscil.report.study import Run, Study

_SUMMARY = {"average_accuracy": "Average", "performance_drop": "PD", "average_harmonic_mean": "aHM"}
_MOST_SESSIONS = 12

# tabulate's own "latex_booktabs" would escape the cells a second time, and its "latex_raw" has no booktabs rules.
_BOOKTABS = TableFormat(
    lineabove=Line(r"\toprule", "", "", ""),
    linebelowheader=Line(r"\midrule", "", "", ""),
    linebetweenrows=None,
    linebelow=Line(r"\bottomrule", "", "", ""),
    headerrow=DataRow("", " & ", r" \\"),
    datarow=DataRow("", " & ", r" \\"),
    padding=0,
    with_header_hide=None,
)


class Estimate(NamedTuple):
    """`interval` is the half-width of Student's 95% interval, and None for one seed."""

    mean: float | None = None
    interval: float | None = None

    def shown(self, sign: str = "") -> str:
        if self.mean is None:
            return "–"
        return f"{self.mean:{sign}.2f}" + ("" if self.interval is None else f" ± {self.interval:.2f}")


class Row(NamedTuple):
    name: str
    seeds: int | None
    sessions: list[Estimate]
    summary: list[Estimate]
    difference: Estimate = Estimate()


def estimate(values: Iterable[float | None]) -> Estimate:
    present = [value for value in values if value is not None]
    if len(present) < 2:
        return Estimate(*present)
    return Estimate(fmean(present), float(stdtrit(len(present) - 1, 0.975)) * stdev(present) / len(present) ** 0.5)


def curve(runs: Iterable[Run], field: str) -> list[Estimate]:
    sessions = zip(*(run.sessions for run in runs), strict=False)
    return [estimate(getattr(metrics, field) for metrics in seeds) for seeds in sessions]


def rows_of(study: Study) -> list[Row]:
    summaries = {
        name: {seed: summary(run.sessions) for seed, run in runs.items()} for name, runs in study.variants.items()
    }
    rows = []
    for name, runs in study.variants.items():
        own, base = summaries[name], {} if study.baseline in (None, name) else summaries[str(study.baseline)]
        pairs = [(own[seed]["average_accuracy"], base[seed]["average_accuracy"]) for seed in own if seed in base]
        columns = [estimate(values[key] for values in own.values()) for key in _SUMMARY]
        rows.append(
            Row(
                name,
                len(runs),
                curve(runs.values(), "accuracy"),
                columns,
                estimate(a - b for a, b in pairs if None not in (a, b)),
            )
        )
    for name, row in study.published().items():
        columns = [Estimate(row["average"]), Estimate(row["sessions"][0] - row["sessions"][-1]), Estimate()]
        rows.append(Row(name, None, [Estimate(value) for value in row["sessions"]], columns))
    return rows


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """For reading: a heading and one line per row. Of a long stream, evenly spaced sessions."""
    count = max(len(row.sessions) for row in rows)
    shown = sorted({round(index * (count - 1) / (_MOST_SESSIONS - 1)) for index in range(_MOST_SESSIONS)})
    compares = any(row.difference.mean is not None for row in rows)
    lines = [["Method", "Seeds", *map(str, shown), *_SUMMARY.values(), *["Δ average"] * compares]]
    for row in rows:
        sessions = [Estimate(_padded(row, count)[index].mean).shown() for index in shown]
        totals = [*(column.shown() for column in row.summary), *[row.difference.shown("+")] * compares]
        lines.append([row.name, str(row.seeds or "–"), *sessions, *totals])
    return lines


def as_markdown(rows: Sequence[Row]) -> str:
    return _tabulated(cells(rows), text.markdown, "pipe") + "\n"


def as_latex(rows: Sequence[Row]) -> str:
    lines = cells(rows)
    alignment = "l" + "r" * (len(lines[0]) - 1)
    body = _tabulated(lines, text.latex, _BOOKTABS)
    return f"% needs \\usepackage{{booktabs}}\n\\begin{{tabular}}{{{alignment}}}\n{body}\n\\end{{tabular}}\n"


def _tabulated(lines: list[list[str]], escape: Callable[[str], str], style: str | TableFormat) -> str:
    """Lay out a heading and its rows, with names on the left and numbers on the right, exactly as formatted."""
    heading, *body = ([escape(cell) for cell in line] for line in lines)
    alignment = ["left", *["right"] * (len(heading) - 1)]
    return tabulate(body, heading, tablefmt=style, colalign=alignment, disable_numparse=True)


def as_csv(rows: Sequence[Row]) -> str:
    """Every session, with numbers and intervals in columns of their own."""
    count, file = max(len(row.sessions) for row in rows), io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    names = [*(f"session_{index}" for index in range(count)), *_SUMMARY, "difference"]
    writer.writerow(["method", "seeds", *(column for name in names for column in (name, f"{name}_ci95"))])
    for row in rows:
        values = (value for column in (*_padded(row, count), *row.summary, row.difference) for value in column)
        writer.writerow(
            [text.csv_cell(row.name), row.seeds, *("" if value is None else f"{value:.2f}" for value in values)]
        )
    return file.getvalue()


def _padded(row: Row, count: int) -> list[Estimate]:
    return row.sessions + [Estimate()] * (count - len(row.sessions))
