"""Timings of the product as ratios to baselines in the same run. `docs/performance.md` explains each row."""
