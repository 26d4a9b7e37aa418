"""The commands of `python -m dlspan`."""
