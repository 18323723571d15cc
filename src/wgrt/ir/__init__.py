"""Types, symbolic integers, the graph's few node kinds, and their meaning in NumPy."""
