"""Builds, checks and times the cases, and prints Markdown tables. A missed target is no error."""

import argparse
import importlib
import sys
import traceback
from pathlib import Path

from .case import Result
from .chart import chart
from .report import preamble, section
from .timing import FULL, QUICK, measure

TOPICS = [
    "cuda",
    "calls",
    "wrapped",
    "arguments",
    "objects",
    "views",
    "signatures",
    "sizes",
    "loops",
    "threads",
    "compiling",
    "copies",
    "bindings",
    "operators",
    "jax",
    "cupy",
    "gpu",
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="SUBSTRING", help='run the cases with this in "topic: title"'
    )
    parser.add_argument("--quick", action="store_true", help="take fewer rounds")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the headline cases")
    options = parser.parse_args()

    chosen = {}
    # A topic that is asked for by name needs none of the others' packages.
    for name in [options.only] if options.only in TOPICS else TOPICS:
        topic = importlib.import_module(f".topics.{name}", __package__)
        if hasattr(topic, "missing") and (reason := topic.missing()):
            if name == options.only:
                parser.error(f"the topic {name} cannot run: {reason}")
            continue
        if cases := [
            c for c in topic.CASES if options.only.lower() in f"{name}: {c.title}".lower()
        ]:
            chosen[topic] = cases
    if not chosen:
        parser.error(f"no case matches {options.only!r}; the topics are {', '.join(TOPICS)}")
    if options.chart and not any(case.headline for cases in chosen.values() for case in cases):
        parser.error(f"--chart draws headline cases, and none matches {options.only!r}")

    print(preamble())
    headlines: list[Result] = []
    failed = False
    for topic, cases in chosen.items():
        results = []
        for case in cases:
            print(f"timing {case.title}", file=sys.stderr)
            try:
                results.append(measure(case, QUICK if options.quick else FULL))
            except Exception:
                traceback.print_exc()
                failed = True
        if results:
            print(section(topic.__doc__ or "", results), flush=True)
        headlines += [result for result in results if result.case.headline]
    if options.chart and not failed:
        options.chart.write_text(chart(headlines), encoding="utf-8")
    return int(failed)


sys.exit(main())
