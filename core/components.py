"""Components: settings classes with behaviour, which a config selects by `kind`."""

import copy
from collections.abc import Mapping
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter
from pydantic_core import core_schema

from .errors import SkysweepError
from .settings import Settings, import_named

CUSTOM_KIND_SCHEMA = {
    "type": "object",
    "properties": {"kind": {"type": "string", "pattern": ":", "description": "`module:Class` of your own."}},
    "required": ["kind"],
}


class Component(Settings):
    """Base class of components. Fields are options that a config can set and a sweep can search."""

    kind: str = ""
    """A built-in's name, or `module:Class` of your own."""


class ComponentRegistry:
    """Pydantic annotation for a field that holds one of `built_in` or a user-defined subclass of `base`.

    The field accepts a kind, a mapping of `kind` and options, or a component instance.
    """

    def __init__(
        self, base: type[Component], built_in: Mapping[str, type[Component]], default: str | None = None
    ) -> None:
        self._base, self._built_in, self._default = base, built_in, default

    def build(self, value: Any) -> Component:
        if isinstance(value, self._base):
            return value.model_copy(update={"kind": self._get_kind(type(value))}) if not value.kind else value
        data = dict(value) if isinstance(value, Mapping) else {"kind": value}
        kind = data["kind"] = str(data.get("kind") or self._default or "").strip()
        return self._resolve_class(kind).model_validate(data)

    def _get_kind(self, cls: type) -> str:
        names = {built_in: name for name, built_in in self._built_in.items()}
        return names.get(cls, f"{cls.__module__}:{cls.__qualname__}")

    def _resolve_class(self, kind: str) -> type[Component]:
        if kind in self._built_in:
            return self._built_in[kind]
        if ":" not in kind:
            choices = ", ".join([*self._built_in, "module:Class for your own"])
            raise ValueError(f"{f'{kind!r} is unknown' if kind else 'needs a kind'}; use {choices}")
        try:
            custom_class = import_named(kind)
        except SkysweepError as error:
            raise ValueError(str(error)) from None
        if not (isinstance(custom_class, type) and issubclass(custom_class, self._base)):
            raise ValueError(f"{kind} must be a subclass of {self._base.__module__}.{self._base.__name__}")
        return custom_class

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(
            lambda component, info: component.model_dump(mode=info.mode), info_arg=True
        )
        return core_schema.no_info_plain_validator_function(self.build, serialization=dump)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        built_in = [handler(TypeAdapter(cls).core_schema) for cls in self._built_in.values()]
        return {"anyOf": [{"type": ["string", "null"]}, *built_in, copy.deepcopy(CUSTOM_KIND_SCHEMA)]}
