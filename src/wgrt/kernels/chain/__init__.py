"""Several kernels in one dispatch. A workgroup takes the same few rows through each, with a barrier between them."""
