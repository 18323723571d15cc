"""The parallel primitives: `functions` checks a call's options, `apply` takes its tensors, and `rows` is its graph."""
