import ast
import subprocess
import sys

from conftest import ROOT

PACKAGE = ROOT / "ssc_geometry"
PLUMBING = {"errors", "files", "progress", "resources", "threads", "__version__"}
MAY_IMPORT = {name: set() for name in PLUMBING} | {
    "data": set(),
    "records": {"data"},
    "models": {"data"},
    "engines": {"data", "models"},
    "stages": {"data", "records", "models", "engines"},
    "analysis": {"records"},
    "report": {"records", "analysis"},
    "capsule": {"records"},
    "loading": {"records", "report"},
    "pipeline": {"data", "records", "models", "engines", "stages", "report"},
}
ON_TOP = {"api", "cli", "__init__", "__main__"}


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
        if layer not in ON_TOP:
            wrong += [(path.name, name) for name in used - MAY_IMPORT[layer] - PLUMBING - {layer}]
    assert not wrong


def test_reading_records_needs_neither_torch_nor_numba():
    program = (
        "import sys, ssc_geometry\n"
        "from ssc_geometry.cli import compare, export, paper, release, report, verify\n"
        "assert len(ssc_geometry.load(sys.argv[1]).candidates)\n"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    stored = ROOT / "tests/fixtures/study_format_1"
    subprocess.run([sys.executable, "-c", program, stored], check=True)
