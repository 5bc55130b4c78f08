import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("cli", "flows", "distributed", "api", "report", "serving", "experiments", "live", "session", "methods", "engine"),
    *("heads", "layers", "backbones", "datasets", "catalogue", "imagery", "sources", "store", "metrics", "records"),
    "config",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_one_way(layer):
    place = ROOT / "flows" if layer == "flows" else ROOT / "fscil" / layer
    paths = list(place.rglob("*.py")) or [place.with_suffix(".py")]
    banned = [f"fscil.{name}." for name in LAYERS[: LAYERS.index(layer)]]
    banned += ["ray."] * (layer != "distributed") + ["prefect."] * (layer != "flows")
    assert [(path.name, name) for path in paths for name in imports(path) if f"{name}.".startswith(tuple(banned))] == []


@pytest.mark.parametrize("command", ["--help", "status", "learn", "verify", "gc"])
def test_light_commands_import_nothing_heavy(live, command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fscil", command], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "prefect", "pyarrow", "numpy"}


def test_opening_a_stream_from_python_imports_nothing_heavy(live):
    program = f"import sys, fscil; fscil.open_stream({str(live)!r}).status(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not set(done.stdout.split()) & {"torch", "ray", "prefect", "pyarrow", "numpy"}
