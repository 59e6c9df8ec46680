import ast
import graphlib
import subprocess
import sys

import pytest
from conftest import ROOT

PACKAGE = ROOT / "ssc_geometry"
# A package may import only those before it.
ORDER = ["errors", "support", "data", "perturbations", "records", "request", "models", "graph"]
ORDER += ["compiler", "engines", "networks", "subjects", "stages", "analysis", "report", "paper"]
ORDER += ["capsule", "pipeline", "training"]
READERS = [*ORDER[:5], "analysis", "report", "paper", "capsule"]
MAY_IMPORT = (
    {name: set(ORDER[:place]) for place, name in enumerate(ORDER)}
    | {name: set(READERS[:place]) for place, name in enumerate(READERS)}  # They run no model.
    | {"compiler": {"errors", "support", "graph"}}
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
            wrong += [(path.name, name) for name in used - MAY_IMPORT[layer] - {layer}]
    assert not wrong


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_no_modules_import_each_other_in_a_circle():
    paths = {module_name(path): path for path in PACKAGE.rglob("*.py")}
    needs = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imported(path)}
        for module, path in paths.items()
    }
    assert "ssc_geometry.errors" in needs["ssc_geometry.cli.dispatch"]
    graphlib.TopologicalSorter(needs).prepare()  # It raises CycleError, with the circle.


def test_a_package_only_names_what_it_offers():
    for path in set(PACKAGE.rglob("__init__.py")) - {PACKAGE / "__init__.py"}:
        kinds = {type(node) for node in ast.parse(path.read_bytes()).body}
        assert kinds <= {ast.Expr, ast.ImportFrom, ast.Assign}, path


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
