"""What a notebook or page depends on, read from its code so that no list of inputs can go stale."""

import ast
import glob
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from memorywall import HOMES
from memorywall.records.kinds import KINDS
from memorywall.records.store import read_provenance

PACKAGE = Path(__file__).parents[1]
# Where a notebook finds modules of the reader's own.
_OWN_FOLDERS = (Path(), Path("notebooks"))
_NO_CODE = {"template", "__pycache__"}
_NOT_EXPORTED = {"cli", "measure", "audits", "__main__.py"}
# Such as `inputs/*` or `*.csv`. A lone star is more often a sign than a pattern.
_PATTERN = re.compile(r".*\w/.*\*.*|.*\*.*\.\w+")
_MAGIC = re.compile(r"^( *(?:\w+ *= *)?)[%!](\S.*)", re.MULTILINE)
_CODE_CELL = re.compile(r"^(`{3,})\{code-cell\}.*?\n(?::.*\n)*((?s:.*?))^\1$", re.MULTILINE)


def page_cells(page: Path) -> list[str]:
    """A page without front matter is no notebook, whatever cells it quotes."""
    text = page.read_text(encoding="utf-8-sig")
    return [code for _, code in _CODE_CELL.findall(text)] if text.startswith("---") else []


def source_files(cells: Iterable[str]) -> list[Path]:
    """The files that the code names, the modules that it imports, directly or not, and their data files."""
    waiting = [file for cell in cells for file in _used_by_own_code(_parse(cell))]
    files: set[Path] = set()
    while waiting:
        file = waiting.pop()
        if file not in files:
            files.add(file)
            waiting += _used_by(file) if file.suffix == ".py" else []
    modules = [file for file in files if file.is_relative_to(PACKAGE)]
    packages = {PACKAGE / module.relative_to(PACKAGE).parts[0] for module in modules}
    beside = [path for package in packages for path in _files(package) if path.suffix != ".py"]
    inits = {folder / "__init__.py" for module in modules for folder in module.parents}
    return sorted({*files, *beside, *(inits & {*_files(PACKAGE)})})


def own_code(files: Iterable[Path]) -> list[str]:
    """The code of those files that may read records for a notebook: the reader's own modules, and audits."""
    own = [it for it in files if not it.is_relative_to(PACKAGE) or it.is_relative_to(PACKAGE / "audits")]
    return [_code_in(file) for file in own if file.suffix == ".py"]


def files_named(values: Iterable[object]) -> list[Path]:
    """The files that these values name, or lists and mappings of them: by path, by folder or by pattern."""
    files = []
    for value in values:
        if isinstance(value, list | dict):
            files += files_named(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str):
            files += _files_at(os.path.expanduser(value))  # noqa: PTH111
    return files


def _files_at(text: str) -> list[Path]:
    """Unlike Path's methods, those of `os.path` take any text."""
    if os.path.isdir(text) and re.search(r"\w", text):  # noqa: PTH112
        text = f"{glob.escape(text)}/*"
    found = glob.glob(text, recursive=True) if _PATTERN.fullmatch(text) else [text]  # noqa: PTH207
    return [Path(path) for path in sorted(found) if os.path.isfile(path)]  # noqa: PTH113


def kinds_read(cells: Iterable[str]) -> set[str]:
    """The kinds in calls such as `study.read("daxpy")`. Any other way to the records may read every kind."""
    kinds: set[str] = set()
    for node in (node for cell in cells for node in ast.walk(_parse(cell))):
        match node:
            case ast.Call(func=ast.Attribute(attr="read" | "records" | "folder"), args=arguments):
                named = [it.value for it in arguments if isinstance(it, ast.Constant)]
                kinds.update(map(str, named) if len(named) == len(arguments) > 0 else KINDS)
            case ast.Name(id="read_records" | "read_provenance"):
                return set(KINDS)
            case (
                ast.FormattedValue(ast.Name("records"))
                | ast.BinOp(ast.Name("records"), ast.Add(), ast.Constant(str()))
                | ast.Call(ast.Name("Path") | ast.Attribute(attr="Path" | "join"), [ast.Name("records"), *_])
            ):
                return set(KINDS)  # a path is made from the parameter
    return kinds


def only_study_read(cells: Iterable[str]) -> str | None:
    """The study of a page whose every use of the dataset is `open_results()["study"]`."""
    uses, studies = 0, []
    for node in (node for cell in cells for node in ast.walk(_parse(cell))):
        match node:
            case ast.Subscript(ast.Call(ast.Name("open_results")), ast.Constant(str(study))):
                studies.append(study)
            case ast.Name("open_results") | ast.Attribute(attr="open_results"):
                uses += 1
            case ast.alias("open_results", str()):
                return None
    return studies[0] if uses == len(studies) and len(set(studies)) == 1 else None


def record_files(folder: Path, kinds: set[str]) -> list[Path]:
    names = [sidecar["name"] for sidecar in read_provenance(folder) if sidecar["kind"] in kinds]
    return [folder / f"{name}{suffix}" for name in names for suffix in (".csv", ".json")]


def _parse(code: str) -> ast.AST:
    try:
        return ast.parse(_MAGIC.sub(_as_python, code))
    except SyntaxError:
        # Code that cannot be read may use anything. If it cannot run either, its own job says so.
        return ast.parse("'memorywall'; study.folder()")


def _as_python(magic: re.Match[str]) -> str:
    """`%time code` becomes its code. A line such as `%run helper.py` or `!ls` becomes a list of its words."""
    timed = re.fullmatch(r"(?:time|timeit|prun) +(?:-\w+ *\d* +)*(.+)", magic[2])
    return magic[1] + (timed[1] if timed else str(magic[2].split()))


def _code_in(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


@cache
def _used_by(module: Path) -> list[Path]:
    tree = _parse(_code_in(module))
    if module.is_relative_to(PACKAGE):
        return list(_imported(tree, module.parent, [PACKAGE.parent]))
    return _used_by_own_code(tree, module.parent)


def _used_by_own_code(tree: ast.AST, folder: Path = Path()) -> list[Path]:
    texts = [it.value for it in ast.walk(tree) if isinstance(it, ast.Constant) and isinstance(it.value, str)]
    # The package's name as text is a command, or an import at run time.
    anything = _python_in(PACKAGE) if any(re.fullmatch(r"memorywall[\w.]*", it) for it in texts) else []
    printed = [
        PACKAGE / it for it in texts if re.fullmatch(r"\w+/[\w/]+\.\w+", it) and (PACKAGE / it).is_file()
    ]
    return [
        *_imported(tree, folder, [PACKAGE.parent, *_OWN_FOLDERS]),
        *files_named(texts),
        *printed,
        *anything,
    ]


def _imported(tree: ast.AST, folder: Path, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for path in (root.joinpath(*alias.name.split(".")) for root in roots for alias in node.names):
                yield from _modules(path) + _own_inits(path)
        elif isinstance(node, ast.ImportFrom):
            for base in [(folder / "_").parents[node.level - 1]] if node.level else roots:
                origin = base.joinpath(*(node.module or "").split("."))
                for alias in node.names:
                    if origin == PACKAGE and alias.name in HOMES:
                        yield from _modules(PACKAGE.joinpath(*HOMES[alias.name].split(".")))
                    elif alias.name not in ("__version__", "HOMES"):
                        yield from _modules(origin / alias.name) or _modules(origin)
                yield from _own_inits(origin / "_")


def _own_inits(path: Path) -> list[Path]:
    """Importing a module of the reader's runs the packages above it."""
    above = () if path.is_absolute() else (folder / "__init__.py" for folder in path.parents)
    return [file for file in above if file.is_file()]


@cache
def _modules(path: Path) -> list[Path]:
    """A module's file, or all of a package's, since a package may export its names lazily."""
    if path.is_relative_to(PACKAGE.parent) and not path.is_relative_to(PACKAGE):
        return []  # another library in the same environment
    if (module := path.parent / f"{path.name}.py").is_file():
        return [module]
    if path == PACKAGE:
        return [
            file for top in PACKAGE.iterdir() if top.name not in _NOT_EXPORTED for file in _python_in(top)
        ]
    return _python_in(path)


def _python_in(path: Path) -> list[Path]:
    return [file for file in (path, *_files(path)) if file.suffix == ".py"]


@cache
def _files(folder: Path) -> list[Path]:
    return [
        path
        for path in folder.rglob("[!.]*")
        if path.is_file() and _NO_CODE.isdisjoint(path.relative_to(folder.parent).parts)
    ]
