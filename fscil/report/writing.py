"""Write a study's files."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from matplotlib.figure import Figure
from PIL import Image

from fscil.imagery.decoding import Pixels
from fscil.report import figures, table
from fscil.report.detail import Detail
from fscil.report.study import Study


def write_report(study: Study, folder: Path) -> dict[str, Any]:
    """What `fscil report --json` prints."""
    folder.mkdir(parents=True, exist_ok=True)
    rows, (variant, run) = table.rows_of(study), study.featured
    detail = Detail(run) if run.sessions[-1].accuracy is not None else None
    unknown = detail.unknown_detection() if detail else None
    texts = {"table.md": table.as_markdown(rows), "table.tex": table.as_latex(rows), "table.csv": table.as_csv(rows)}
    files, pictures = ["results.parquet"], {}
    with figures.style():
        for name, figure in _figures(study, detail).items():
            for kind in ("png", "pdf"):
                figure.savefig(folder / f"{name}.{kind}")
                files.append(f"{name}.{kind}")
            pictures[name] = _svg_url(figure)
    pages = jinja2.Environment(loader=jinja2.PackageLoader("fscil.report", "."), autoescape=True)
    texts["index.html"] = pages.get_template("page.html").render(
        study=study,
        variant=variant,
        commit=run.last,
        table=table.cells(rows),
        pictures=pictures,
        weaknesses=detail.weaknesses() if detail else [],
        unknown=unknown,
        tile_url=_tile_url,
        config=yaml.safe_dump(run.last.config.model_dump(mode="json"), sort_keys=False, allow_unicode=True),
    )
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    pq.write_table(_results(study), folder / "results.parquet")
    return {
        "page": str(folder / "index.html"),
        "files": [str(folder / name) for name in (*texts, *files)],
        "table": texts["table.md"],
        "calibration_error": run.sessions[-1].calibration_error,
        "unknown_detection": unknown,
    }


def _figures(study: Study, detail: Detail | None) -> dict[str, Figure]:
    drawn = {"accuracy": figures.accuracy(study), "base-novel": figures.base_and_novel(study)}
    if detail:
        classes = detail.model.classes, detail.model.base_classes
        drawn["confusion"] = figures.confusion(detail.confusion(), *classes)
        if projection := detail.projection():
            drawn["tsne"] = figures.features(*projection, *classes)
        if use := detail.expert_use():
            drawn["experts"] = figures.experts(use, classes[0])
    return drawn


def _results(study: Study) -> pa.Table:
    """One row per variant, seed and session."""
    rows = [
        {"variant": variant, "seed": seed, "stream": run.log.stream, **metrics.model_dump(exclude={"per_class"})}
        for variant, runs in study.variants.items()
        for seed, run in runs.items()
        for metrics in run.sessions
    ]
    return pa.Table.from_pylist(rows)


def _svg_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def _tile_url(pixels: Pixels) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
