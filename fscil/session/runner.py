"""Where a session runs is the caller's choice: in this process, or anywhere that a `Runner` sends it."""

from collections.abc import Callable

from fscil.backbones import hub
from fscil.config import Experiment
from fscil.records import Commit, Job

Runner = Callable[[Job], Commit]


def run_here(job: Job) -> Commit:
    from fscil.session.run import run_session

    proposal = run_session(job)
    assert proposal, "a lone process is rank 0"
    return proposal


def check_backbones(config: Experiment) -> None:
    """Refuse an unknown backbone before anything is started or stored."""
    for backbone in config.backbones:
        hub.repository(backbone)
