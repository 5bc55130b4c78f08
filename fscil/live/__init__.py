"""A live stream: its inbox, its gate and its commit loop. Nothing here imports torch until a session runs."""
