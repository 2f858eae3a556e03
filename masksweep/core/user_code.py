"""Import a user's class or function by "module:Name", and say which code that runs.

A module is looked for beside the study file, then on `sys.path`. The study's folder never joins
`sys.path`, where a folder of data named `datasets` would pass for Hugging Face's package.
"""

import ast
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.core.identity import fingerprint

# By module name: its file, or the folder of a package that has no __init__.py.
Modules = dict[str, Path]

# Where a model's modules lie. Only a run, or a user who asks for it, sets this.
trusted_root: Path | None = None


def resolve(path: str, root: Path) -> object:
    """The object that `path` names, as its files read now. `root` is the study file's folder."""
    module_name, attributes = _parse(path)
    _FINDER.serve(_modules(module_name, root))
    with blamed(path, root):
        found: object = importlib.import_module(module_name)
    for attribute in attributes:
        if not hasattr(found, attribute):
            public = [name for name in dir(found) if not name.startswith("_")]
            raise MasksweepError(
                f"{path}: there is no {attribute!r} in {module_name}. "
                f"{suggestion(attribute, public)}"
            )
        found = getattr(found, attribute)
    return found


@contextmanager
def trusting(root: Path | None) -> Iterator[None]:
    """Models may be built by the code in this folder meanwhile."""
    global trusted_root
    before, trusted_root = trusted_root, root
    try:
        yield
    finally:
        trusted_root = before


def code_files(path: str, root: Path) -> list[Path]:
    """The module's file, and those of the user's modules that it imports, directly or not."""
    return sorted(file for file in _modules(_parse(path)[0], root).values() if file.is_file())


def code_digest(path: str, root: Path) -> str:
    """Changes with `path` and with the content of those files, wherever they lie."""
    modules = _modules(_parse(path)[0], root)
    return fingerprint(path, {name: _digest(file) for name, file in modules.items()})


@contextmanager
def blamed(path: str, root: Path) -> Iterator[None]:
    """Turn what a user's code raises into a message with their file and line."""
    try:
        yield
    except MasksweepError:
        raise
    except (Exception, SystemExit) as error:
        files = set(map(str, code_files(path, root)))
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else path
        raise MasksweepError(
            f"{where}: {type(error).__name__}: {error}. Fix the code of {path}."
        ) from error


def _parse(path: str) -> tuple[str, list[str]]:
    module, _, attributes = path.partition(":")
    names = f"{module}.{attributes}".split(".")
    if module == "__main__" or module.endswith(".py") or not all(map(str.isidentifier, names)):
        raise MasksweepError(
            f"{path!r} is no import path. Write module:Name, such as my_code:Colours for the "
            "class Colours in my_code.py beside the study file."
        )
    return module, attributes.split(".")


def _modules(name: str, root: Path) -> Modules:
    folders = [root.resolve()]
    if not _locate(name, folders):
        folders += _import_folders(name.partition(".")[0])
    file = _locate(name, folders).get(name)
    if file is None:
        raise MasksweepError(
            f"There is no module {name!r}. Put {name.replace('.', '/')}.py in {folders[0]}, "
            "beside the study file, or install it."
        )
    if _is_library(name, file):
        return {name: file}
    modules: Modules = {}
    pending, seen = [name], {name}
    while pending:
        for found, file in _locate(pending.pop(), folders).items():
            if found not in modules and not _is_library(found, file):
                modules[found] = file
                imported = set(_imports(found, file)) - seen
                seen |= imported
                pending += imported
    return modules


def _import_folders(top: str) -> list[Path]:
    """The folders in which Python itself finds a top-level module."""
    for finder in sys.meta_path:
        if finder is not _FINDER and (spec := finder.find_spec(top, None)):
            places = spec.submodule_search_locations or [spec.origin or ""]
            return [Path(place).parent.resolve() for place in places]
    return []


def _locate(name: str, folders: list[Path]) -> Modules:
    """A module and the packages around it, from the first folder that has it."""
    parts = name.split(".")
    for folder in folders:
        chain: Modules = {}
        for depth in range(1, len(parts) + 1):
            stem = folder.joinpath(*parts[:depth])
            files = (stem / "__init__.py", stem.with_suffix(".py"))
            chain[".".join(parts[:depth])] = next(filter(Path.is_file, files), stem)
        if chain[name].suffix == ".py":
            return chain
    return {}


def _is_library(name: str, file: Path) -> bool:
    # A study file may lie in a checkout of masksweep, which must never be imported twice.
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    standard = file.is_relative_to(Path(ast.__file__).resolve().parent)
    return bool(installed) or standard or name.partition(".")[0] == "masksweep"


def _imports(name: str, file: Path) -> Iterator[str]:
    """Every name that may be a module which this one imports, also inside its functions."""
    if file.is_dir():
        return
    try:
        tree = ast.parse(file.read_bytes(), file)
    except SyntaxError as error:
        raise MasksweepError(f"{file}, line {error.lineno}: {error.msg}. Fix the code.") from None
    except (OSError, ValueError) as error:
        raise MasksweepError(f"Cannot read {file} as Python: {error}.") from None
    parts = name.split(".") + ["__init__"] * (file.name == "__init__.py")
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = parts[: -node.level] if node.level else []
            if origin := ".".join(filter(None, [*package, node.module])):
                yield origin
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def _digest(file: Path) -> str:
    """The same after git has changed the line endings."""
    source = file.read_bytes().replace(b"\r\n", b"\n") if file.is_file() else b""
    return hashlib.sha256(source).hexdigest()


class _FromSource(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Cached bytecode can miss an edit within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    """Serves the modules that a digest covers, so that the code that runs is the code hashed."""

    def __init__(self) -> None:
        self._served: dict[str, tuple[Path, str]] = {}

    def serve(self, modules: Modules) -> None:
        current = {name: (file, _digest(file)) for name, file in modules.items()}
        if any(self._served.get(name, now) != now for name, now in current.items()):
            for name in self._served:
                sys.modules.pop(name, None)
            self._served.clear()
        for name, file in modules.items():
            if name not in self._served and not _is_library(name, file):
                _forget(name, file)
                self._served[name] = current[name]
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._served:
            return None
        file = self._served[name][0]
        if file.suffix == ".py":
            loader = _FromSource(name, str(file))
            return importlib.util.spec_from_file_location(name, file, loader=loader)
        package = ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = [str(file)]
        return package


def _forget(name: str, file: Path) -> None:
    """Drop what the user imported earlier, which may predate an edit, but never a library."""
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if name in sys.stdlib_module_names or (loaded and _is_library(name, Path(loaded).resolve())):
        raise MasksweepError(f"{file} has the name of the library {name!r}. Rename it.")
    sys.modules.pop(name, None)


_FINDER = _Finder()


_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@contextmanager
def noting_reads(root: Path) -> Iterator[list[str]]:
    """The list ends up with the data files under `root` that Python has opened meanwhile."""
    _watch_opening()
    token, names = _opened.set(opened := set[str]()), list[str]()
    try:
        yield names
    finally:
        _opened.reset(token)
    for file in sorted(Path(name).resolve() for name in opened):
        is_data = file.suffix not in (".py", ".pyc") and not _is_library("", file)
        if is_data and file.is_relative_to(root.resolve()) and file.is_file():
            names.append(str(file.relative_to(root.resolve())))


@functools.cache  # a hook cannot be removed
def _watch_opening() -> None:
    def note(event: str, arguments: tuple) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                opened.add(os.fsdecode(path))

    sys.addaudithook(note)
