"""The papers' table: accuracy per session, average, PD and aHM, with 95% intervals over seeds."""

import csv
import io
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit

from fscil import text
from fscil.metrics import summary
from fscil.report.study import Run, Study

_SUMMARY = {"average_accuracy": "Average", "performance_drop": "PD", "average_harmonic_mean": "aHM"}
_MOST_SESSIONS = 12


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
    heading, *body = ([text.markdown(cell) for cell in line] for line in cells(rows))
    lines = [heading, ["---", *["--:"] * (len(heading) - 1)], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(rows: Sequence[Row]) -> str:
    lines = cells(rows)
    first, *rest = (" & ".join(map(text.latex, line)) + r" \\" for line in lines)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
    return "\n".join(
        [
            r"% needs \usepackage{booktabs}",
            begin,
            r"\toprule",
            first,
            r"\midrule",
            *rest,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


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
