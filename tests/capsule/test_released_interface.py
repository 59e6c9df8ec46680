"""The functions, arguments, flags and Make targets of release 1.0.0. None may go."""

import argparse
import inspect
import pkgutil
import pydoc
import re

import pytest
from conftest import ROOT

import ssc_geometry
from ssc_geometry.cli import dispatch
from ssc_geometry.cli.options import request_of
from ssc_geometry.request.request import OPTIONS

POSITIONAL = {
    "ssc_geometry:audit": "model inputs labels out",
    "ssc_geometry:check": "model inputs",
    "ssc_geometry:load": "folder",
    "ssc_geometry:Moves.of": "counts from_bin feature to_bin to_feature",
    "ssc_geometry:Neighborhood": "name enumerate size",
    "ssc_geometry.report.maps:save_map": "study source_index path",
    "ssc_geometry.records.archive:import_archive": "path out",
}
CHECK_DEFAULTS = {"layout": "BTF", "readout": None, "reset": None, "device": None}
CHECK_DEFAULTS |= {"bin_ms": 5, "channel_group": 5}
AUDIT_DEFAULTS = CHECK_DEFAULTS | {
    "boundaries": (),
    "class_names": (),
    "neighborhood": "adjacent",
    "sources": None,
    "source_ids": None,
    "seed": 906_605_967,
    "outcomes_only": False,
    "allow_test_split": False,
    "batch_size": None,
    "workers": None,
    "scheduler": None,
    "quiet": False,
}
FLAGS = {
    "audit": "--checkpoint --data --bin-ms --channel-group --engine --dense --workers "
    "--device --model --layout --readout --reset --boundaries --batch-size --out "
    "--sources --source-ids --seed --neighborhood --class-names --outcomes-only "
    "--allow-test-split --scheduler --test-data --archive",
    "demo": "--out --workers --device",
    "census": "--checkpoint --data --bin-ms --channel-group --engine --dense --workers "
    "--device --model --layout --readout --reset --boundaries --batch-size --out "
    "--sources --source-ids --seed --neighborhood --class-names --outcomes-only "
    "--allow-test-split --scheduler",
    "check": "--checkpoint --data --bin-ms --channel-group --engine --dense --workers "
    "--device --model --layout --readout --reset --boundaries --batch-size",
    "benchmark": "study --checkpoint --data --bin-ms --channel-group --engine --dense --workers "
    "--device --model --layout --readout --reset --boundaries --batch-size --out "
    "--group-size --contract",
    "search": "study --checkpoint --data --bin-ms --channel-group --engine --dense --workers "
    "--device --model --layout --readout --reset --boundaries --batch-size --out "
    "--sources --source-ids --seed --neighborhood --class-names --outcomes-only "
    "--allow-test-split --scheduler",
    "controls": "study --checkpoint --data --bin-ms --channel-group --engine --dense --workers "
    "--device --model --layout --readout --reset --boundaries --batch-size --out "
    "--group-size",
    "replay": "study --checkpoint --data --bin-ms --channel-group --engine --dense --workers "
    "--device --model --layout --readout --reset --boundaries --batch-size --out "
    "--archive --all",
    "replicas": "study --data --sources --source-ids --seed --out --checkpoints --workers",
    "report": "study",
    "compare": "a b --out",
    "verify": "study --renew --checkpoint --data",
    "paper": "--out --archive --offline --strict",
    "export": "study --out",
    "compact": "study --out",
    "release": "--out --study",
    "encode": "folder --out --split-by-speaker --seed --workers",
    "train": "--recipe --train --valid --out --bfloat16 --device --workers --epochs "
    "--batch-size --seed --qk-layout --width --hidden --depth --branch --recurrent",
    "data": "dataset --split --out --mirror --offline",
}
TARGETS = (
    "help setup image-cpu image-cuda demo audit paper cpu-replay replay verify check census "
    "benchmark search controls replicas report export data train archive manifests bench test "
    "test-gpu lint "
)


def parser_of(command):
    parser = argparse.ArgumentParser()
    dispatch.configure(parser, command)
    return parser


def accepted(command):
    actions = parser_of(command)._actions
    return {word for action in actions for word in action.option_strings or [action.dest]}


@pytest.mark.parametrize("name", POSITIONAL)
def test_functions_keep_their_arguments(name):
    released = POSITIONAL[name].split()
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters
    assert list(parameters)[: len(released)] == released


@pytest.mark.parametrize(
    ("name", "defaults"), [("audit", AUDIT_DEFAULTS), ("check", CHECK_DEFAULTS)]
)
def test_keywords_keep_their_defaults(name, defaults):
    parameters = inspect.signature(getattr(ssc_geometry, name)).parameters
    assert {keyword: parameters[keyword].default for keyword in defaults} == defaults


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command):
    assert set(FLAGS[command].split()) <= accepted(command)
    assert parser_of(command).format_help()


def test_the_benchmark_alone_keeps_its_defaults():
    request = request_of(parser_of("benchmark").parse_args([]))
    assert (request.population, request.group_size) == ("all", 256)
    assert request.benchmark_contract == "native"


def test_make_keeps_its_targets():
    targets = re.findall(r"^([a-z-]+):.* ## ", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(TARGETS.split()) <= set(targets)


def test_every_option_is_a_documented_keyword_and_a_flag():
    manual, flags = pydoc.render_doc(ssc_geometry.audit), accepted("audit")
    for name, option in OPTIONS.items():
        assert name in inspect.signature(ssc_geometry.audit).parameters
        assert f"{name}: {option.help}" in " ".join(manual.split())
        assert "--" + name.replace("_", "-") in flags
    with pytest.raises(TypeError, match="study"):
        ssc_geometry.audit(None, None, study="a field of the request, but no option")
