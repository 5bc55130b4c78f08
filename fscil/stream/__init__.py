"""Feed batches to sessions and commit what they propose. Nothing here imports torch until a session runs."""
