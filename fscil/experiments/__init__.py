"""Benchmarks and sweeps. A *plan* is a data set cut into batches, which are fed to an ordinary stream."""
