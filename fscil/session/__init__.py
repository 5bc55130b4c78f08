"""A session is a function: (parent commit, class batch) → proposed commit. It writes blobs, never the log."""
