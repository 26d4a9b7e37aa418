"""The command line. See docs/packaging.md."""

import argparse

from dlspan import __version__, include_dir


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dlspan")
    for option, text, meaning in [
        ("--version", __version__, "dlspan's version"),
        ("--include-dir", include_dir(), "the folder of <dlspan/dlspan.hpp>"),
        ("--cmake-dir", include_dir().parent / "cmake", "the folder for -Ddlspan_DIR="),
    ]:
        parser.add_argument(
            option, dest="lines", action="append_const", const=text, help=f"print {meaning}"
        )
    print(*parser.parse_args().lines or [parser.format_help()], sep="\n")


if __name__ == "__main__":
    main()
