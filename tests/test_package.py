"""The direction of imports, and the conventions of every public name."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.axes import Axes

import scbinn as sb

ROOT = Path(sb.__file__).parent
# Each part may import those after it. Type annotations aside, none imports one before it.
PARTS = """
    kg tl _report pl get pp datasets io
    model _programs _ranking _evaluation _attribution _estimators _compose _learners _predictor _tasks _batching
    _experiment _checks _data _anndata _encoder nn _priors _base
""".split()  # noqa: SIM905
FITTING = ["_estimators", "_compose", "_learners", "_predictor"]
LIGHT = {"pl", "get", "pp", "datasets", "io"}
MAY_IMPORT_ONLY = {
    "nn": {"nn", "_base", "torch", "numba", "llvmlite", "numpy"},  # llvmlite is numba's compiler.
    "_priors": {"_priors", "_base", "numpy", "pandas", "scipy"},
}
MUST_NOT_IMPORT = {
    **dict.fromkeys(LIGHT, ("model", *FITTING, "_tasks", "_batching", "nn", "torch")),
    **dict.fromkeys(["_programs", "_ranking", "_evaluation", *FITTING, "_tasks", "_batching"], ("anndata", "mudata")),
    **dict.fromkeys(["_experiment", "_checks", "_data"], ("_encoder", "nn", "torch")),  # They know no model.
}


def imported(node, package):
    """Yield the libraries and parts of scbinn that are imported at run time."""
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        start = []
        if isinstance(node, ast.ImportFrom):
            start = [*(package[: len(package) + 1 - node.level] if node.level else []), node.module or ""]
        for alias in node.names:
            path = ".".join(filter(None, [*start, alias.name]))
            yield path.removeprefix("scbinn.").partition(".")[0]
    for child in ast.iter_child_nodes(node):
        yield from imported(child, package)


def imports_of(part):
    """Return a file that imports each."""
    return {
        name: str(path.relative_to(ROOT))
        for path in [*ROOT.glob(f"{part}.py"), *ROOT.glob(f"{part}/**/*.py")]
        for name in imported(ast.parse(path.read_bytes()), path.relative_to(ROOT.parent).parent.parts)
        if name not in sys.stdlib_module_names
    }


def test_every_form_of_import_is_seen():
    code = "import a.b\nfrom scbinn import get\nfrom .. import tl\nfrom ._x import y\ndef f(): import scbinn.kg._graph"
    found = imported(ast.parse(code + "\nif TYPE_CHECKING: import torch"), ("scbinn", "pl"))
    assert list(found) == ["a", "get", "tl", "pl", "kg"]


def test_every_part_has_its_place():
    found = {path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")}
    assert found == {*PARTS, "__init__"}


def test_no_files_import_each_other_in_a_circle_even_for_annotations():
    paths = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    imports = {name: set() for name in paths}
    for name, path in paths.items():
        package = path.relative_to(ROOT.parent).parent.parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else []
                source = ".".join(filter(None, [*start, node.module]))
                modules = [f"{source}.{alias.name}" for alias in node.names]
                imports[name] |= {module if module in paths else source for module in modules} & set(paths) - {name}
    assert "scbinn._data._setup" in imports["scbinn._data._targets"]
    graphlib.TopologicalSorter(imports).prepare()


def test_only_the_encoder_lies_loose_at_the_top():
    assert {path.name for path in ROOT.glob("*.py")} == {"__init__.py", "_encoder.py"}


def files_matching(pattern, part=""):
    paths = (ROOT / part).rglob("*.py")
    return {path.relative_to(ROOT).as_posix() for path in paths if re.search(pattern, path.read_text(), re.M)}


def test_scvi_tools_and_lightning_each_have_one_file():
    assert files_matching(r"^\s*(from|import) scvi\b") == {"model/_scvi.py"}
    with_lightning = files_matching(r"^\s*(from|import) lightning\b")
    assert {path for path in with_lightning if not path.startswith("kg/")} == {"_learners/_network/_processes.py"}


@pytest.mark.parametrize("part", ["tl", "get", "pl"])
def test_public_functions_use_nothing_private_of_the_model(part):
    assert files_matching(r"\bmodel\.\w", part)
    assert not files_matching(r"\bmodel\._|scbinn\.model import .*\b_", part)


def test_no_code_but_the_reading_of_labels_asks_which_task_it_has():
    assert files_matching('(==|!=) "(classification|regression|survival)"') == {
        "_checks/_setup.py",
        "_data/_targets.py",
    }


@pytest.mark.parametrize("part", PARTS)
def test_imports_point_one_way(part):
    found = imports_of(part)
    # The package's own top level reaches every part.
    barred = {*PARTS[: PARTS.index(part)], *MUST_NOT_IMPORT.get(part, []), "scbinn", *set(sb.__all__) - set(PARTS)}
    barred |= set() if part == "model" else {"scvi"}
    barred |= set(found) - MAY_IMPORT_ONLY.get(part, set(found))
    assert not {name: path for name, path in found.items() if name in barred}


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import scbinn as sb; sb.pp, sb.get, sb.pl, sb.io, sb.datasets, sb.Encoder, sb.Ontology", {"torch", "scvi"}),
        ("import scbinn as sb; sb.tl.homophily, sb.tl.CrossValidation", {"torch", "scvi", "optuna"}),
        ("import scbinn as sb; sb.tl.cross_validate, sb.tl.rank_pathways", {"scvi", "lightning", "optuna"}),
        ("import scbinn.nn", {"anndata", "pandas", "scvi", "lightning", "torch_geometric"}),
    ],
)
def test_light_parts_import_nothing_heavy(statement, absent):
    code = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not absent & set(loaded)


def public_names(module, prefix=""):
    for name in module.__all__:
        if inspect.ismodule(found := getattr(module, name)):
            yield from public_names(found, f"{prefix}{name}.")
        elif callable(found):
            yield prefix + name, found


NAMES = dict(public_names(sb))
RESULTS = {"tl.CrossValidation", "kg.Alignment", "nn.SparseTiles"}  # Users get these, and do not construct them.
METHODS = {
    f"{name}.{method}": getattr(owner, method)
    for name, owner in NAMES.items()
    if inspect.isclass(owner) and not name.startswith("nn.")  # A layer's methods take tensors, as torch's do.
    for method in vars(owner)
    if not method.startswith("_") and inspect.isroutine(getattr(owner, method))
}
CALLABLES = {name: each for name, each in (NAMES | METHODS).items() if name not in RESULTS}
BANNED = re.compile(r"copy|in_?place|(.*_)?seed|random_state|(out|output|result|obs|uns)_key|key_add|added_key|axes")


def parameters(name):
    return {key: each for key, each in inspect.signature(CALLABLES[name]).parameters.items() if key != "self"}


def section(found, title):
    match = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", inspect.cleandoc(found.__doc__), re.M | re.S)
    return match[1] if match else ""


@pytest.mark.parametrize("name", CALLABLES)
def test_signatures_follow_the_conventions(name):
    found, returns = parameters(name), inspect.signature(CALLABLES[name]).return_annotation
    positional = [each for each in found.values() if each.kind < each.KEYWORD_ONLY]
    assert len(positional) <= 3
    assert sum(each.default is not each.empty for each in positional) <= 1
    assert not [each for each in positional if each.kind == each.VAR_POSITIONAL or isinstance(each.default, bool)]
    assert not {"rng", "key_added", "ax"} & {each.name for each in positional}
    assert not list(filter(BANNED.fullmatch, found))
    if "rng" in found:
        assert found["rng"].default == 0
    if name.startswith(("pp.", "tl.", "kg.")) and name in NAMES and returns is None and inspect.isfunction(NAMES[name]):
        assert "key_added" in found or "path" in found  # It writes into the data, or into a file.
    if "pl" in name.split(".") and name != "pl.sankey_interactive":
        assert (found["ax"].default, returns) == (None, Axes)


@pytest.mark.parametrize("name", CALLABLES)
def test_the_documented_parameters_are_those_of_the_signature(name):
    lines = section(CALLABLES[name], "Parameters").splitlines()
    documented = [each.strip("* ") for line in lines if line[:1].strip() for each in line.split(",")]
    assert sorted(documented) == sorted(parameters(name))


@pytest.mark.parametrize("name", NAMES)
def test_every_public_name_has_an_example(name):
    assert ">>> " in section(NAMES[name], "Examples")
