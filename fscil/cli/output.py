"""Results on standard output: JSON for programs, aligned text for people."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def emit(document: Any, as_json: bool, text: str) -> None:
    print(json.dumps(document, indent=2, allow_nan=False) if as_json else printable(text))
    sys.stdout.flush()


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def spans(numbers: Sequence[int]) -> str:
    """Rising numbers as in "1–3, 7"."""
    from more_itertools import consecutive_groups

    runs = map(list, consecutive_groups(numbers))
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def number(value: Any) -> str:
    return "–" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def table(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> str:
    """Lay out rows as plain text. `columns` maps keys to headings. Text is aligned left, numbers right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    columns_text = []
    for key, heading in columns.items():
        values = [row.get(key) for row in rows]
        grid.add_column(justify="left" if any(isinstance(value, str) for value in values) else "right", no_wrap=True)
        cells = [printable(cell).replace("\n", r"\n") for cell in (heading, *map(number, values))]
        columns_text.append(Text("\n".join(cells)))  # rich looks for no markup or emoji codes in a Text
    grid.add_row(*columns_text)  # rich lays out one tall row several times faster than many short ones

    console = Console(width=sys.maxsize, force_terminal=False)  # so that no line is wrapped or cut
    lines = ("".join(segment.text for segment in line) for line in console.render_lines(grid, pad=False))
    return "\n".join(line.rstrip() for line in lines)


ACCURACIES = {"accuracy": "all", "base_accuracy": "base", "novel_accuracy": "novel", "harmonic_mean": "harmonic"}


def run_text(result: Mapping[str, Any]) -> str:
    sessions = table(
        result["sessions"], {"session": "session", "classes": "classes", **ACCURACIES, "seconds": "seconds"}
    )
    split = result["split"]
    return (
        f"{sessions}\n\nAverage accuracy {number(result['average_accuracy'])}, performance drop "
        f"{number(result['performance_drop'])}, average harmonic mean {number(result['average_harmonic_mean'])}\n"
        f"Split ({'the standard one' if split['standard'] else 'not a standard one'}): {split['description']}\n"
        f"Stream: {result['stream']}"
    )


def status_text(status: Mapping[str, Any]) -> str:
    lines = [f"Stream {status['stream']}, version {status['version']}, {len(status['classes'])} classes"]
    if metrics := status["metrics"]:
        lines.append(
            "Held-out accuracy: " + ", ".join(f"{label} {number(metrics[key])}" for key, label in ACCURACIES.items())
        )
        if change := metrics["forgetting"]:
            lines.append(f"Old answers that turned wrong in its session: {change['turned_wrong']:.1f}%")
        rows = [{"class": name, "accuracy": metrics["per_class"].get(name)} for name in status["classes"]]
        lines += ["", table(rows, {"class": "class", "accuracy": "accuracy"})]
    recent = [
        entry | {"change": entry["batch"] or entry["detail"], "model": "pruned" * entry["pruned"]}
        for entry in status["history"][-20:]
    ]
    columns = {"version": "version", "kind": "kind", "change": "batch or edit"}
    lines += ["", table(recent, columns | ({"model": "model"} if any(e["pruned"] for e in recent) else {})), ""]
    waiting = {entry["batch"]: entry["reason"] for entry in status["waiting"]}
    lines += [f"Pending: {name} {waiting.get(name, 'is ready')}" for name in status["pending"]]
    lines += [f"Set aside: {entry['batch']}: {entry['reason']}" for entry in status["rejected"]]
    lines += [f"Withdrawn: {name}" for name in status["withdrawn"]]
    return "\n".join([*lines, f"Inbox: {status['inbox']}"])
