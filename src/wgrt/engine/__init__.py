"""Get a model's plans, from the cache or the compiler, and run them. Sessions and the Generator stand on it."""
