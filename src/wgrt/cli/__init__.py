"""The `wgrt` command."""
