"""The benchmarks of the modes run, and give the right answers. No time is looked at.

The peers in C++ take longer to compile than all the rest takes to run, so only `make lint` and
`make bench` compile them.
"""

import fnmatch
import importlib
from unittest import mock

import pytest
import torch
from benchmarks import libraries
from benchmarks.case import Case, Result, within
from benchmarks.report import ranking

import dlspan

PEERS_IN_CPP = {"C++ operator", "forcecast", "jax.ffi"}
#: By topic, what replaces the function that builds its peer, and any size that only costs time.
TOPICS = {
    "autograd": {},
    "conversion": {"extension": mock.Mock()},
    "jit": {"handler_name": lambda: "absent"},
    "modes": {"cpp_operator": lambda: torch.mul, "DEPTH": 2},
}


def build(target):
    folder, name = target.split("_", 1)
    return dlspan.build(libraries.SOURCES / folder / f"{name}.cpp", flags=["-O0"])


@pytest.mark.parametrize("name", TOPICS)
def test_every_case_gives_the_right_answer(name, monkeypatch):
    topic = importlib.import_module(f"benchmarks.topics.{name}")
    monkeypatch.setattr(libraries, "build", build)
    for attribute, value in TOPICS[name].items():
        monkeypatch.setattr(topic, attribute, value)
    for case in topic.CASES:
        trial = case.prepare()
        assert all(rival in trial.calls for target in case.targets for rival in target.rivals)
        with trial.context():
            for contender, call in trial.calls.items():
                if contender not in PEERS_IN_CPP:
                    trial.check(call)


@pytest.mark.parametrize("way", ["NumPy", "views", "autocast", "autograd", "jax.jit"])
def test_the_sweep_gives_the_right_answers(way, monkeypatch):
    from benchmarks.topics.sweep import calls

    monkeypatch.setattr(calls, "build", build)
    titles = f"{way}: *, small"
    cases = [case for case in calls.CASES if fnmatch.fnmatch(case.title, titles)]
    assert len(cases) > 10
    for case in cases:
        trial = case.prepare()
        with trial.context():
            for call in trial.calls.values():
                trial.check(call)


def test_the_ranking_has_the_worst_rows_first():
    times = {"level": 10, "slow": 40, "fast": 5}
    results = [
        Result(Case(title, None, [within(1.5, "peer")]), {"dlspan": time, "peer": 10})
        for title, time in times.items()
    ]
    text = ranking("Topic", results, 2)
    assert "Of 3 cases, 1 miss their target, and the median takes 1.00 times" in text
    assert text.endswith("| slow | 40.0 | 10.0 | 4.00 |\n| level | 10.0 | 10.0 | 1.00 |\n")
