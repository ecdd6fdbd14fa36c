"""The array-backed FST, its files and its algorithms."""
