"""Compiling kernel libraries, and the cache of them."""
