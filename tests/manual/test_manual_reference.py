"""The reference lists what the product has, and nothing else."""

import argparse
import ast
import re

import pytest
from pages import named_rows, read, sections

import ssc_geometry
from ssc_geometry.cli import audit
from ssc_geometry.cli.dispatch import COMMANDS
from ssc_geometry.pipeline import running
from ssc_geometry.records.schemas import SCHEMAS
from ssc_geometry.request.request import OPTIONS
from ssc_geometry.training.treatment import TREATMENT_OPTIONS

REFERENCE = sections(read("reference.md"))


def default_in(cell):
    return None if cell == "–" else ast.literal_eval(cell.strip("`"))


@pytest.mark.parametrize(
    ("heading", "options"), [("Options", OPTIONS), ("Options of `harden`", TREATMENT_OPTIONS)]
)
def test_every_option_with_its_default(heading, options):
    listed = {name: default_in(row[0]) for name, row in named_rows(REFERENCE[heading]).items()}
    assert listed == {name: option.default for name, option in options.items()}


def test_every_further_flag():
    parser = argparse.ArgumentParser()
    audit.configure(parser)
    further = vars(parser.parse_args([])).keys() - OPTIONS.keys()
    assert set(named_rows(REFERENCE["Flags"])) == {
        f"--{name}".replace("_", "-") for name in further
    }


def test_every_table_and_only_real_columns():
    rows = named_rows(REFERENCE["Tables"])
    assert rows.keys() == SCHEMAS.keys()
    for table, (stage, _, holds) in rows.items():
        assert stage in {"any", "none", *(known.name for known in running.STAGES)}
        assert set(re.findall(r"`(\w+)`", holds)) <= SCHEMAS[table].keys(), table


def test_every_function_command_and_stage():
    errors = {"CheckError", "InputError"}
    assert named_rows(REFERENCE["Functions"]).keys() == set(ssc_geometry.__all__) - errors
    assert named_rows(REFERENCE["Commands"]).keys() == COMMANDS.keys()
    stages = named_rows(sections(read("stages.md"))[""])
    assert list(stages) == ["check", *(stage.name for stage in running.STAGES)]
