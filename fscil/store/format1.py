"""Read a commit of store format 1 as a `Commit`.

The result can be served as it is. It has no catalogue, which `catalogue.migration` builds from the log.
"""

from typing import Any

from fscil.records import Base, Commit, Format1, Settings, Table

# Format 1 gave the projectors this weight by default, where sessions now choose one.
PROJECTOR_WEIGHT = 0.1

# The parts that a base session of format 1 trained, by method. Its other parts are derived from the images.
_TRAINED_PARTS = {"dem_sdc": ("adapter", "symmetry", "top", "projectors"), "dem_vit": ("adapter",), "sdc": ("head",)}


def parse(fields: dict[str, Any]) -> Commit:
    config, batch, model = fields["config"], fields["batch"], fields["model"]
    incremental = config["method"].get("incremental", {})
    if incremental.get("projector_weight") == PROJECTOR_WEIGHT:
        incremental["projector_weight"] = None
    files = Format1.model_validate({"seen": (), "tests": (), "answers": None, **(model or {}), "batch": batch})
    if model:
        model |= {
            "numbers": range(1, len(model["classes"]) + 1),
            "base": Base(key="", parts={}, images=Table()),
            "answers": Table(),
        }
    return Commit.model_validate(
        fields
        | {
            "settings": Settings.split(config),
            "batch": batch and batch["name"],
            "packs": files.batch.blobs() if files.batch else (),
            "history": Table(rows=tuple((kind, name, "") for _, kind, name in fields["history"][:-1])),
            "ledger": Table(rows=tuple((name, *receipt) for name, receipt in fields["ledger"].items())),
            "format1": files,
        }
    )


def built_on(commit: Commit) -> int | None:
    """The version whose images this one's model has learned as well, if any."""
    if commit.model is None or commit.kind == "base":
        return None
    return commit.version - 1 if commit.restores is None else commit.restores


def trained_parts(base: Commit) -> dict[str, str]:
    names = _TRAINED_PARTS.get(base.settings.recipe["method"]["name"], ())
    return {name: blob for name, blob in base.learned().parts.items() if name in names}
