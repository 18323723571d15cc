"""The plan: plain data that says which shader runs on which buffers with which sizes, and how it is made."""
