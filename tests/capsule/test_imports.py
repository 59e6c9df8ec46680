import ast
import subprocess
import sys

import pytest
from conftest import ROOT

PACKAGE = ROOT / "ssc_geometry"
PLUMBING = {
    "caching",
    "errors",
    "files",
    "importing",
    "progress",
    "resources",
    "terminal",
    "threads",
}
PLUMBING |= {"__version__"}
# A package may import only those before it.
ORDER = ["data", "records", "request", "models", "graph", "compiler", "engines", "subjects"]
ORDER += ["stages", "analysis", "report", "paper", "capsule", "loading", "identity", "pipeline"]
ORDER += ["training"]
READERS = ["data", "records", "analysis", "report", "paper", "capsule", "loading"]
MAY_IMPORT = (
    {name: set() for name in PLUMBING}
    | {name: set(ORDER[:place]) for place, name in enumerate(ORDER)}
    | {name: set(READERS[:place]) for place, name in enumerate(READERS)}  # They run no model.
    | {"compiler": {"graph"}}
    | {"api": set(ORDER), "cli": set(ORDER)}
)
ON_TOP = {"__init__", "__main__"}
FORWARDING = {PACKAGE / "records/archive.py"}  # A released address, which nothing here imports.


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_go_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imported(path) if name.startswith("ssc_geometry.")}
        if layer not in ON_TOP and path not in FORWARDING:
            wrong += [(path.name, name) for name in used - MAY_IMPORT[layer] - PLUMBING - {layer}]
    assert not wrong


def test_only_the_command_line_sees_its_arguments():
    users = {path for path in PACKAGE.rglob("*.py") if "argparse" in "".join(imported(path))}
    assert {path.parent for path in users} == {PACKAGE / "cli"}


def test_reading_records_needs_neither_torch_nor_numba():
    program = (
        "import sys, ssc_geometry\n"
        "from ssc_geometry.cli import compare, export, paper, release, report, verify\n"
        "assert len(ssc_geometry.load(sys.argv[1]).candidates)\n"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    stored = ROOT / "tests/fixtures/study_format_1"
    subprocess.run([sys.executable, "-c", program, stored], check=True)


@pytest.mark.slow
def test_an_own_model_needs_neither_spikingjelly_nor_nir(tmp_path):
    program = (
        "import sys\n"
        "sys.modules.update(spikingjelly=None, nir=None, torchvision=None)\n"
        "import numpy, torch, ssc_geometry\n"
        "from ssc_geometry.cli import main\n"
        "counts, model = numpy.ones((2, 3, 4), int), torch.nn.Linear(4, 2)\n"
        "study = ssc_geometry.audit(model, counts, [0, 1], sys.argv[1], readout='sum')\n"
        "assert len(study.candidates) == 32\n"
        "sys.exit(main(['check']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and "SpikeSCR needs spikingjelly" in done.stderr, done.stderr
