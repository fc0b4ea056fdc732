"""Comparisons with peers. Run each from the project's root: `python -m benchmarks.NAME`."""
