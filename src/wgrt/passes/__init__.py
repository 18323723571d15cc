"""Graph to graph, one pass a file. `fuse` comes last, and cuts the graph into kernels."""
