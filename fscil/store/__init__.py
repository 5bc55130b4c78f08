"""The only holder of state: immutable blobs, and one append-only log of commits per stream."""
