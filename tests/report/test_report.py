import csv
import re

import pyarrow.parquet as pq
import pytest
import yaml

from fscil.report.table import estimate
from tests.support.commands import fscil, sets
from tests.support.images import TINY, files, write
from tests.support.streams import drop

HOSTILE = "=<script>$\\x{_%&|"


def test_students_interval():
    assert estimate([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)
    assert estimate([5, None]) == (5, None)


def test_a_sweep_with_hostile_names(store, tmp_path):
    data = write(
        tmp_path / "data",
        files({"red": "red", HOSTILE: "red", "森": "green", "blue": "blue"}, 1)
        | files(["red", HOSTILE, "森", "blue"], 12, start=1),
    )
    variants = {"plain": {}, HOSTILE: {"method.name": "prototype"}}
    (tmp_path / "s.yaml").write_text(
        yaml.safe_dump({"config": TINY, "seeds": [0, 1], "variants": variants}, sort_keys=False)
    )
    trials = fscil("sweep", tmp_path / "s.yaml", "--data", data, "--local")["trials"]
    out = tmp_path / "out"
    written = fscil("report", "-o", out)
    assert {
        f"{name}.{kind}"
        for name in ("accuracy", "base-novel", "confusion", "tsne", "experts")
        for kind in ("png", "pdf")
    } < {path.name for path in out.iterdir()}
    page = (out / "index.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and not re.search(r'(src|href)="(?!data:)', page)
    assert r"=\textless{}script\textgreater{}\$\textbackslash{}x\{\_\%\&\textbar{}" in (out / "table.tex").read_text()
    _, row = csv.DictReader((out / "table.csv").open())
    averages = [trial["average_accuracy"] for trial in trials]
    assert row["method"] == f"'{HOSTILE}"
    assert float(row["difference"]) == pytest.approx((sum(averages[2:]) - sum(averages[:2])) / 2, abs=0.01)
    assert pq.read_table(out / "results.parquet").num_rows == 12 and written["unknown_detection"]["auroc"] > 50


def test_a_live_stream_shows_only_the_sessions_of_its_served_model(live, tmp_path):
    drop(live, "undone", files(["cyan", "yellow"]))
    fscil("learn", "--local")
    fscil("rollback", 1)
    drop(live, "kept", files(["white"]))
    fscil("learn", "--local")
    fscil("report", "-o", tmp_path / "out")
    assert pq.read_table(tmp_path / "out/results.parquet")["classes"].to_pylist() == [3, 4]


def test_published_rows_stand_beside_their_benchmark(store, tmp_path):
    data = write(tmp_path / "data", files([f"class {n}" for n in range(21)], 7))
    fscil("run", TINY, "--data", data, "--local", *sets({"protocol.dataset": "ucm", "method.name": "prototype"}))
    assert re.search(r"DEM-ViT \(published.*91\.77", fscil("report", "-o", tmp_path / "out")["table"])
