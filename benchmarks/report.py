"""Results as Markdown."""

import importlib.metadata
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from .case import DEFAULT, FLOOR, OURS, Result, Target
from .libraries import compiler, run

PACKAGES = [
    "dlspan",
    "apache-tvm-ffi",
    "nanobind",
    "pybind11",
    "torch",
    "jax",
    "numpy",
    "cuda-core",
]


def number(value: float) -> str:
    """Three significant digits, or all of the integer part."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def preamble() -> str:
    """What was measured on what, and how to read the tables."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    toolchain = run(compiler(), "--version").splitlines()[0]
    return (
        f"- CPU: {model[1] if model else platform.machine()}\n"
        f"- Python {platform.python_version()}; {toolchain}, -O3\n"
        f"- {', '.join(f'{name} {_version(name)}' for name in PACKAGES)}\n\n"
        "Each time is the minimum over interleaved rounds, and includes Python's own cost of a "
        "call.\nA speed-up is the named rival's time over dlspan's, so higher is better.\n"
    )


def section(docstring: str, results: Sequence[Result]) -> str:
    """A topic's heading, its notes and its table. A case has a line for each of its targets."""
    names = list(dict.fromkeys(name for result in results for name in result.nanoseconds))
    names.sort(key=lambda name: (name != OURS, name != DEFAULT, name == FLOOR))
    header = ["Case", *names, "Speed-up", "Against", "Target", "Result"]
    rows = [header, ["---", *["---:"] * (len(names) + 1), "---", "---:", "---"]]
    for result in results:
        times = result.nanoseconds
        if result.case.as_rate:
            times = {name: 1 / time for name, time in times.items()}
        lead = [
            result.case.title,
            *(number(times[name]) if name in times else "" for name in names),
        ]
        floor = [Target(None, [FLOOR])] if FLOOR in times else []
        for target in [*result.case.targets, *floor]:
            rows.append([*lead, *_verdict(result, target)])
            lead = [""] * len(lead)
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"## {docstring.strip()}\n\n{table}"


def ranking(docstring: str, results: Sequence[Result], count: int) -> str:
    """A topic's heading, its notes, and the `count` cases in which dlspan does worst."""
    rows, missed = [], 0
    for result in results:
        target = result.case.targets[0]
        speedup, rival = result.speedup(target)
        missed += speedup < (target.speedup or 0)
        times = [number(result.nanoseconds[name]) for name in (OURS, rival)]
        rows.append(
            (1 / speedup, f"| {' | '.join([result.case.title, *times])} | {1 / speedup:.2f} |\n")
        )
    rows.sort(reverse=True)
    return (
        f"## {docstring.strip()}\n\n"
        f"Of {len(rows):,} cases, {missed} miss their target, and the median takes "
        f"{rows[len(rows) // 2][0]:.2f} times its peer's time.\n\n"
        "| Case | dlspan | Peer | Times as long |\n|---|---:|---:|---:|\n"
        + "".join(line for _, line in rows[:count])
    )


def _verdict(result: Result, target: Target) -> list[str]:
    if result.nanoseconds.keys().isdisjoint(target.rivals):
        return ["", ", ".join(target.rivals), "", "skipped: not installed"]
    speedup, rival = result.speedup(target)
    if target.allowance is not None:
        added = result.nanoseconds[OURS] - result.nanoseconds[rival]
        outcome = "met" if added <= target.allowance else "**missed**"
        return [f"{added:+,.1f} ns", rival, f"{target.allowance:+,.9g} ns", outcome]
    if target.speedup is None:
        return [f"{speedup:.2f}", rival, "", ""]
    outcome = "met" if speedup >= target.speedup else "**missed**"
    return [f"{speedup:.2f}", rival, f"{target.speedup:.2f}", outcome]


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed as a package)"
