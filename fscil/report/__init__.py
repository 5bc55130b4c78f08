"""Tables, figures and a page for a run, a live stream or a sweep, from the store alone."""
