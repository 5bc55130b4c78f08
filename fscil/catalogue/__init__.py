"""The labelled images that a stream has stored."""
