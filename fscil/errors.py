"""Failures that a user can act on. The command line prints their message and no traceback."""

from collections.abc import Sequence

_FAULTS_SHOWN = 50


class FscilError(Exception):
    """The message names the cause and the remedy."""


class BadInput(FscilError):
    """The images or labels are at fault, so trying again without mending them is pointless."""

    @classmethod
    def listing(cls, faults: Sequence[str]) -> "BadInput":
        if len(faults) == 1:
            return cls(faults[0])
        lines = [f"{len(faults)} faults:", *(f"  {fault}" for fault in faults[:_FAULTS_SHOWN])]
        if len(faults) > _FAULTS_SHOWN:
            lines.append(f"  and {len(faults) - _FAULTS_SHOWN} more")
        return cls("\n".join(lines))


class Diverged(BadInput):
    """A loss or a score is not finite. Sessions are deterministic, so this too would happen again."""


class Outage(FscilError):
    """Storage or the cluster failed. The work stays pending, and a later attempt may succeed."""


class Conflict(FscilError):
    """Another writer committed this version first."""


class Corrupt(FscilError):
    """A stored object is missing or does not match its checksum."""
