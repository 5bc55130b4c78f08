"""A session is a function: (parent commit, class batch) → proposed commit. It writes blobs, never the log."""

from fscil.session.run import run_session

__all__ = ["run_session"]
