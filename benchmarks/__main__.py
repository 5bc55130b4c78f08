"""python -m benchmarks [ROW ...]: print one JSON document with the hardware and each row's figures."""

import argparse
import importlib
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Bench, Unavailable
from fscil import switches

# Those of `engine`, `runs`, `reading` and `edits` need neither Ray nor Prefect.
ROWS = {
    "engine": ("throughput", "warm_session"),
    "runs": ("frozen", "dem_vit", "papers", "precision", "scaling", "streaming", "startup"),
    "reading": ("reading",),
    "streams": ("many_versions", "many_classes"),
    "edits": ("edits", "mistakes", "version_size"),
    "interfaces": ("orchestration", "sweep", "promotion", "commands", "serving"),
    "faults": ("faults",),
}
SLOW = ("precision", "faults")
MODULES = {row: module for module, rows in ROWS.items() for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"of {', '.join(MODULES)}; by default all but {' and '.join(SLOW)}"
    )
    parser.add_argument("--data", type=Path, help="a folder of class folders; by default, generated images")
    for name in ("ucm", "resisc45", "cifar100"):
        parser.add_argument(f"--{name}", type=Path, help="that data set, for the row `papers`")
    parser.add_argument("--no-stock", action="store_true", help="leave out all that compiles")
    options = parser.parse_args()
    if unknown := set(options.rows) - MODULES.keys():
        parser.error(f"no such row: {', '.join(unknown)}")

    import torch

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.backends.cpu.get_cpu_capability()
    results = {
        "hardware": {
            "device": device,
            "cores": os.cpu_count(),
            "machine": platform.machine(),
            "torch": torch.__version__,
        }
    }
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    for row in options.rows or [row for row in MODULES if row not in SLOW]:
        with (
            tempfile.TemporaryDirectory() as folder,
            switches.environment({"FSCIL_CACHE": f"{folder}/cache", **switches.PREFECT}),
        ):
            try:
                results[row] = getattr(importlib.import_module(f"benchmarks.{MODULES[row]}"), row)(
                    Bench(Path(folder), options)
                )
            except (Unavailable, ModuleNotFoundError) as reason:
                results[row] = {"not measured": str(reason)}
        results = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
        print(row, json.dumps(results[row]), file=sys.stderr, flush=True)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
