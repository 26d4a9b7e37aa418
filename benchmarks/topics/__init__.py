"""One module a topic. Its docstring heads its table, and its `CASES` are the rows."""
