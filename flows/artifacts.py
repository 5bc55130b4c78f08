"""What flows tell the operator: metrics and reasons as Prefect artifacts, and failures on the terminal."""

import re
from collections.abc import Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from fscil.console import log
from fscil.records import Metrics
from fscil.urls import redact


def publish_metrics(stream: str, sessions: Sequence[Metrics], subject: str = "session") -> None:
    rows = [metrics.model_dump(mode="json", exclude={"per_class", "forgetting"}) for metrics in sessions]
    for row, metrics in zip(rows, sessions, strict=True):
        row["turned_wrong"] = metrics.forgetting.turned_wrong if metrics.forgetting else None
    publish_table(stream, subject, rows)


def publish_table(stream: str, subject: str, rows: list[dict[str, Any]]) -> None:
    create_table_artifact(rows, key=_key(stream, subject))


def publish_reason(stream: str, batch: str, reason: str) -> None:
    indented = "\n".join(f"    {line}" for line in f"{batch}\n{reason}".splitlines())  # a code block: text stays text
    create_markdown_artifact(f"A batch was set aside:\n\n{indented}", key=_key(stream, "set-aside"))


def show_failure(flow: Any, flow_run: Any, state: Any) -> None:
    """A deployment's run has no command to report its failure."""
    if flow_run.deployment_id:
        log.error("%s failed. %s", flow.name, redact(state.message.partition("exception: ")[2] or state.message))


def _key(stream: str, subject: str) -> str:
    return re.sub("[^a-z0-9]+", "-", f"fscil-{stream}-{subject}".lower())
