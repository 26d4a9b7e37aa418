"""Builds, checks and times the cases, and prints Markdown tables. A missed target is no error."""

import argparse
import dataclasses
import functools
import importlib
import sys
import traceback
from pathlib import Path

from .case import Result, Skip
from .chart import chart
from .libraries import PEERS, build_all
from .report import preamble, ranking, section
from .timing import FULL, QUICK, measure

TOPICS = [
    "cuda",
    "triton",
    "calls",
    "wrapped",
    "arguments",
    "conversion",
    "objects",
    "callbacks",
    "views",
    "values",
    "signatures",
    "growth",
    "sizes",
    "loops",
    "elementwise",
    "threads",
    "compiling",
    "loading",
    "copies",
    "bindings",
    "operators",
    "autograd",
    "modes",
    "jax",
    "jit",
    "cupy",
    "sweep",
    "gpu",
    "triton_gpu",
    "bandwidth",
]


def lacking(error: ModuleNotFoundError) -> str:
    """Why to skip, if the module is a peer. Any other is a mistake."""
    if str(error.name).partition(".")[0] not in (*PEERS, "cuda", "cupy", "jax", "triton"):
        raise error
    return f"it needs {error.name}, which is not installed"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="SUBSTRING", help='run the cases with this in "topic: title"'
    )
    parser.add_argument("--quick", action="store_true", help="take fewer rounds")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the headline cases")
    parser.add_argument(
        "--output", type=argparse.FileType("w"), default=sys.stdout, metavar="FILE.md"
    )
    parser.add_argument("--worst", type=int, default=25, help="the rows of the sweep to print")
    parser.add_argument("--limit", type=float, help="the seconds for a case in its own process")
    parser.add_argument("--build", action="store_true", help="only build the topics' LIBRARIES")
    options = parser.parse_args()
    effort = dataclasses.replace(QUICK if options.quick else FULL, limit=options.limit)
    write = functools.partial(print, file=options.output, flush=True)

    chosen, skipped = {}, {}
    # A topic that is asked for by name needs none of the others' packages.
    named = options.only.partition(": ")[0]
    for name in [named] if named in TOPICS else TOPICS:
        try:
            topic = importlib.import_module(f".topics.{name}", __package__)
            reason = topic.missing() if hasattr(topic, "missing") else None
        except ModuleNotFoundError as error:
            reason = lacking(error)
        if reason:
            if name == named:
                parser.error(f"the topic {name} cannot run: {reason}")
            skipped[f"the topic {name}"] = reason
            continue
        if cases := [
            c for c in topic.CASES if options.only.lower() in f"{name}: {c.title}".lower()
        ]:
            chosen[topic] = cases
    if not chosen:
        parser.error(f"no case matches {options.only!r}; the topics are {', '.join(TOPICS)}")
    if options.chart and not any(case.headline for cases in chosen.values() for case in cases):
        parser.error(f"--chart draws headline cases, and none matches {options.only!r}")

    if options.build:
        build_all(target for topic in chosen for target in getattr(topic, "LIBRARIES", ()))
        return 0

    write(preamble())
    headlines: list[Result] = []
    failed = False
    for topic, cases in chosen.items():
        results = []
        for case in cases:
            print(f"timing {case.title}", file=sys.stderr)
            try:
                results.append(measure(case, effort))
            except ModuleNotFoundError as error:
                skipped[f'"{case.title}"'] = lacking(error)
            except Skip as skip:
                skipped[f'"{case.title}"'] = str(skip)
            except Exception:
                write(f'Failed: "{case.title}"\n\n````\n{traceback.format_exc()}````\n')
                failed = True
        if results and getattr(topic, "RANKED", False):
            write(ranking(topic.__doc__ or "", results, options.worst))
        elif results:
            write(section(topic.__doc__ or "", results))
        headlines += [result for result in results if result.case.headline]
    for name, reason in skipped.items():
        write(f"Skipped {name}: {reason}.\n")
    if options.chart and not failed:
        options.chart.write_text(chart(headlines), encoding="utf-8")
    return int(failed)


sys.exit(main())
