"""One template a file. A template turns a fusion group into shaders; `select` picks it."""
