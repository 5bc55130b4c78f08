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


def number(value: Any) -> str:
    return "–" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def table(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> str:
    """`columns` maps keys to headings. Text is aligned left, numbers right."""
    cells = [list(columns.values()), *([number(row.get(key)) for key in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    align = [str.ljust if any(isinstance(row.get(key), str) for row in rows) else str.rjust for key in columns]
    lines = (
        "  ".join(fit(cell, width) for cell, width, fit in zip(line, widths, align, strict=True)) for line in cells
    )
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
    lines += ["", table(status["history"][-20:], {"version": "version", "kind": "kind", "batch": "batch"}), ""]
    waiting = {entry["batch"]: entry["reason"] for entry in status["waiting"]}
    lines += [f"Pending: {name} {waiting.get(name, 'is ready')}" for name in status["pending"]]
    lines += [f"Set aside: {entry['batch']}: {entry['reason']}" for entry in status["rejected"]]
    lines += [f"Withdrawn: {name}" for name in status["withdrawn"]]
    return "\n".join([*lines, f"Inbox: {status['inbox']}"])
