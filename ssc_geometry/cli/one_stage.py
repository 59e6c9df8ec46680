"""The commands that run a single stage, and print its section of the report."""

import argparse
from collections.abc import Callable
from typing import Any

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.cli import answers, options
from ssc_geometry.pipeline import running
from ssc_geometry.report.blocks import Block, print_blocks
from ssc_geometry.report.sections import (
    attack,
    budgets,
    execution,
    explanations,
    jitter,
    noise,
    search,
)
from ssc_geometry.report.stage_summaries import print_benchmark
from ssc_geometry.report.summary import print_summary
from ssc_geometry.support.terminal import Terminal

_OF_A_WHOLE_SPLIT = ("benchmark", "controls")
# The options of a stage, each with the default that its command gives it. None: the usual one.
_OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "attack": {"max_moves": 40, "attack_budget": None},
    "jitter": {"jitter_ms": (0, 1, 2, 5, 10), "jitter_draws": None},
    "budgets": dict.fromkeys(["budgets", "whole_cells", "target", "attack_budget"]),
    "noise": dict.fromkeys(["noise", "jitter_draws"]),
    "benchmark": {"population": "all", "group_size": 256},
    "controls": {"population": "all", "group_size": 256},
}
_PRINTED: dict[str, Callable[[Findings], list[Block]]] = {
    "explain": lambda found: explanations.sentences(found.study),
    "search": lambda found: search.search(found).blocks,
    "attack": lambda found: attack.attack(found).blocks,
    "jitter": lambda found: jitter.jitter(found).blocks,
    "budgets": lambda found: budgets.budgets(found).blocks,
    "noise": lambda found: noise.noise(found).blocks,
    "controls": lambda found: execution.padding(found).blocks + execution.isolation(found).blocks,
}


def configure(parser: argparse.ArgumentParser) -> None:
    stage = parser.get_default("command")
    if stage != "census":
        options.add_study(parser, "a new one")
    if stage in _OF_A_WHOLE_SPLIT:
        options.add_model(parser)
        options.add_out(parser)
        parser.set_defaults(has_panel=False, json=False, min_robust_accuracy=None)
    else:
        options.add_census(parser)
    if stage == "benchmark":
        options.add_option(parser, "benchmark_contract", "--contract", default="native")
    for name, default in _OWN_OPTIONS.get(stage, {}).items():
        options.add_option(parser, name, default=default)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    stage, console = parsed.command, terminal.console
    stages = [stage] if stage == "census" else [stage, "report"]
    outcome = running.run(options.request_of(parsed, stages=stages), terminal)
    if stage == "census":
        print_summary(outcome.study, console)
    elif stage == "benchmark":
        for table in outcome.results[stage]:
            print_benchmark(outcome.study, table, console)
    else:
        print_blocks(_PRINTED[stage](Findings(outcome.study)), console)
    if page := outcome.results.get("report"):
        terminal.note(f"Report: {page}")
    answers.answer(parsed, outcome.study, terminal)
