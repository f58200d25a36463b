"""The base class of typed settings, and YAML parsing and validation with one-line errors."""

import contextlib
import difflib
import itertools
import math
import pkgutil
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from .errors import SkysweepError
from .user_code.migration import describe_move
from .user_code.module_discovery import add_working_directory_to_path

MAX_FILE_BYTES = 4 << 20
MAX_YAML_NODES = 400_000
_NO_BREAK_SPACES = re.compile(rb"(?:^|(?<=[:,-]))(?: |\xc2\xa0)+", re.MULTILINE)  # no-break spaces from web pages
_YAML_HINTS = {"'\\t'": "indent with spaces, not tabs", "'`'": "remove the Markdown fence"}


class Settings(BaseModel):
    """An immutable model that rejects unknown keys, NaN and infinity. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) and cls.model_config["extra"] == "forbid" else ():
            if key not in cls.model_fields:
                raise _UnknownKeyError(str(key), suggest_name(str(key), cls.model_fields))
        return data

    @field_validator("*", mode="before")
    @classmethod
    def _reject_bool_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if _has_bool(value) and not _can_be_bool(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError(f"expected a non-boolean value, got {value!r:.60}")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Match literals case-insensitively, and read null as an empty list where that is the default."""
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, str) and get_origin(field.annotation) is Literal:
            return {str(name).lower(): name for name in get_args(field.annotation)}.get(value.strip().lower(), value)
        return () if value is None and field.default == () else value

    def changed(self, changes: Mapping[str, Any], source: str = "override") -> Self:
        """Return a validated copy with `changes`, a mapping of dotted keys to values, applied."""
        data = self.model_dump(mode="json")
        for key, value in changes.items():
            set_dotted(data, key, value)
        return validate(type(self), data, source)


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, hint: str) -> None:
        super().__init__(f"unknown key; {hint}")
        self.key = key


def suggest_name(name: str, known_names: Collection[str]) -> str:
    """Return a hint with the closest of `known_names` to `name`, or with all of them if none is close."""
    matches = difflib.get_close_matches(name.lower(), known_names, n=1)
    return f"did you mean '{matches[0]}'?" if matches else f"use one of {', '.join(known_names)}"


def _has_bool(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, list | tuple) and any(map(_has_bool, value)))


def _can_be_bool(annotation: Any) -> bool:
    return annotation in (bool, Any) or any(map(_can_be_bool, get_args(annotation)))


def make_name_validator(*names: str) -> AfterValidator:
    """Return a validator that accepts one of `names` or a `module:name` import path."""

    def check_name(name: str) -> str:
        if name not in names and ":" not in name:
            raise ValueError(f"'{name}' is unknown; use {', '.join(names)}, or module:name for your own")
        return name

    return AfterValidator(check_name)


def validate[S: BaseModel](model: type[S], data: Any, source: str) -> S:
    """Build `model` from `data`. Raise a one-line `SkysweepError` that names `source` and the invalid field."""
    try:
        return model.model_validate(data)
    except ValidationError as validation_error:
        detail = validation_error.errors()[0]
        location, cause = list(detail["loc"]), detail.get("ctx", {}).get("error")
        if isinstance(cause, _UnknownKeyError):
            location.append(cause.key)
        if isinstance(cause, ValueError):
            message = str(cause)
        elif detail["type"] == "missing":
            message = "is missing; add it"
        elif detail["input"] is None:
            message = "is empty; give it a value or remove it"
        else:
            expected = re.sub(r" or instance of \w+", "", detail["msg"][0].lower() + detail["msg"][1:])
            message = f"{expected.replace('tuple', 'list')}, not {detail['input']!r:.60}"
        raise SkysweepError(": ".join(filter(None, [source, ".".join(map(str, location)), message]))) from None


class _Constructor(SafeConstructor):
    def construct_scalar(self, node: Any) -> Any:
        """Combine the surrogate pairs with which JSON escapes characters outside the basic plane."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML 1.2, in which `1e-3` is a number and a duplicate key is an error."""
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    try:
        node = reader.compose(text)
        _check_expansion(node, source)
        data = None if node is None else reader.constructor.construct_document(node)
    except MarkedYAMLError as error:
        problem = str(error.problem).split(" with value ")[0]
        hint = next((hint for pattern, hint in _YAML_HINTS.items() if pattern in problem), "correct the YAML there")
        raise SkysweepError(f"{source}: line {error.problem_mark.line + 1}: {problem}; {hint}") from None
    except YAMLError as error:
        raise SkysweepError(f"{source}: {str(error).splitlines()[0]}; save the file as UTF-8 text") from None
    except (KeyError, RecursionError, TypeError, ValueError) as error:  # such as a date that does not exist
        raise SkysweepError(f"{source}: a value cannot be read ({error}); put it in quotes or simplify it") from None
    return data


def _check_expansion(root: Node | None, source: str) -> None:
    """Reject a document whose aliases and merge keys expand past `MAX_YAML_NODES`, without expanding them."""
    sizes: dict[int, float] = {}

    def count_nodes(node: Node) -> float:
        if id(node) not in sizes:
            sizes[id(node)] = math.inf  # the size of a node that contains itself
            children = itertools.chain(*node.value) if isinstance(node, MappingNode) else node.value
            sizes[id(node)] = 1 if isinstance(node, ScalarNode) else 1 + sum(map(count_nodes, children))
        return sizes[id(node)]

    if root is not None and count_nodes(root) > MAX_YAML_NODES:
        raise SkysweepError(
            f"{source}: its aliases expand without end or past {MAX_YAML_NODES:,} values; write them out"
        )


def _check_event_count(text: bytes, source: str) -> None:
    """Reject an oversized file with libyaml's parser, which is much faster than the YAML 1.2 parser."""
    if len(text) < MAX_YAML_NODES:
        return
    import yaml

    with contextlib.suppress(yaml.YAMLError):  # `parse_yaml` reports syntax errors
        events = (event for event in yaml.parse(text, yaml.CSafeLoader) if isinstance(event, yaml.NodeEvent))
        if next(itertools.islice(events, MAX_YAML_NODES, None), None):
            raise SkysweepError(
                f"{source}: expected at most {MAX_YAML_NODES:,} keys and values, got more; shorten its lists"
            )


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a YAML or JSON file whose top level is a mapping."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SkysweepError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        text = _NO_BREAK_SPACES.sub(lambda run: run[0].replace(b"\xc2\xa0", b" "), path.read_bytes())
        _check_event_count(text, str(path))
        data = parse_yaml(text, str(path))
    except OSError as error:
        raise SkysweepError(f"{path}: {error.strerror}") from None
    if not isinstance(data, dict):
        raise SkysweepError(f"{path}: {'is empty; ' * (data is None)}expected lines of `key: value`")
    data.pop("$schema", None)  # how a JSON file names its schema to an editor
    return data


def locate_yaml_file(name: str | Path, shipped_directory: Path, description: str, base: Path = Path()) -> Path:
    """Return the path `name` relative to `base` if it exists, otherwise `<name>.yaml` in `shipped_directory`."""
    for path in (base / Path(name).expanduser(), shipped_directory / f"{name}.yaml"):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in shipped_directory.glob("*.yaml")))
    raise SkysweepError(f"{name}: no such {description}; give a path or one of {names}")


def set_dotted(data: Any, key: str, value: Any) -> None:
    """Set `a.b.0.c` in nested dictionaries and lists."""
    *parents, last = key.split(".")
    try:
        for segment in parents:
            if isinstance(data, dict) and data.get(segment) is None:
                data[segment] = {}
            data = data[int(segment) if isinstance(data, list) else segment]
        data[int(last) if isinstance(data, list) else last] = value
    except IndexError, TypeError, ValueError:
        raise SkysweepError(f"{key}: no such field; check the part before the last dot") from None


def import_named(path: str) -> Any:
    """Import the object named by `module:name`. The working directory is on the search path."""
    add_working_directory_to_path()
    try:
        return pkgutil.resolve_name(path)
    except SyntaxError as error:
        raise SkysweepError(f"{path}: cannot be imported ({error}); correct that line") from None
    except (ImportError, AttributeError, ValueError) as error:
        raise SkysweepError(f"{path}: cannot be imported ({_describe_import_error(path, error)})") from None


def _describe_import_error(path: str, error: Exception) -> str:
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        return describe_move(error.obj.__name__, str(error.name)) or f"{error}, in {error.obj.__dict__.get('__file__')}"
    if isinstance(error, ImportError) and (name := getattr(error, "name_from", None)):
        return describe_move(str(error.name), name) or str(error)
    return str(error) if ":" in path else f"{error}; expected module:name"
