"""A session is a function from a draft commit to one with its model. It writes blobs, never the log."""
