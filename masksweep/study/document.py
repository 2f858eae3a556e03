"""YAML as people mean it: 1e-4 is a number, 010 is ten, and a repeated key is a mistake."""

import re
from typing import Any

import yaml

from masksweep.core.errors import MasksweepError

MAX_BYTES = 256 * 1024
MAX_NESTING = 20
MAX_VALUES = 100_000

_INT, _FLOAT = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"
_REPLACED = {_INT, _FLOAT, "tag:yaml.org,2002:timestamp"}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [resolver for resolver in resolvers if resolver[0] not in _REPLACED]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver(_INT, re.compile(r"[-+]?[0-9]{1,30}(_[0-9]{3})*$"), "-+0123456789")
_Loader.add_implicit_resolver(
    _FLOAT, re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"), "-+.0123456789"
)
_Loader.add_constructor(_INT, lambda _, node: int(node.value))


def parse(text: str | bytes, origin: str) -> Any:
    if len(text) > MAX_BYTES:
        raise MasksweepError(f"{origin} is over {MAX_BYTES // 1024} KB, the limit for a study.")
    try:
        _check_nesting(text, origin)
        _check_nodes(yaml.compose(text, _Loader), origin)
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise MasksweepError(
            f"{origin} is not UTF-8 text (see byte {error.position}). Save it as UTF-8."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise MasksweepError(
            f"{origin}{line}: not valid YAML: {error.problem}. {_advice(error)}."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise MasksweepError(f"{origin}: not valid YAML: {error}.") from None


def _advice(error: yaml.MarkedYAMLError) -> str:
    """For what an editor or a copy from a web page leaves behind, and the eye misses."""
    if "\\t" in str(error.problem):
        return "Use spaces, not tabs"
    if "`" in str(error.problem):
        return "Remove the ``` lines around it"
    if error.problem_mark and "\N{NO-BREAK SPACE}" in (error.problem_mark.buffer or ""):
        return "Replace its non-breaking spaces with plain ones"
    return "Check its layout"


def _check_nesting(text: str | bytes, origin: str) -> None:
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise MasksweepError(f"{origin} nests deeper than the limit of {MAX_NESTING} levels.")


def _check_nodes(root: yaml.Node | None, origin: str) -> None:
    """Follows aliases, which can make a short file enormous or endless."""
    pending, seen = [root], 0
    while pending:
        node = pending.pop()
        seen += 1
        if seen + len(pending) > MAX_VALUES:
            raise MasksweepError(f"{origin} expands beyond the limit of {MAX_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            _check_keys([key for key, _ in node.value], origin)
            pending += [value for _, value in node.value]


def _check_keys(keys: list[yaml.Node], origin: str) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise MasksweepError(f"{origin}, line {line}: a key must be a plain name.")
        if key.value in lines:
            raise MasksweepError(
                f"{origin}: {key.value!r} is given twice, on lines {lines[key.value]} and {line}. "
                "Keep one."
            )
        lines[key.value] = line
