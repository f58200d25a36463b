"""JSON Schemas of scenario and config files, for editors. They are draft 7, which editors support best."""

import json
import pkgutil
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from ...agents.config.rl_trial import TrainingRandomisationConfig
from ...core.components import CUSTOM_KIND_SCHEMA
from ...envs.scene.scenario import Scenario
from ..config import KINDS
from ..config.sweep import SweepSettings

Schema = dict[str, Any]
_DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
_REF = "#/definitions/{model}"
_SCHEMA_PROPERTY = {"$schema": {"type": "string", "description": "Where an editor finds the schema of a JSON file."}}


class _Draft7SchemaGenerator(GenerateJsonSchema):
    def tuple_schema(self, schema: Any) -> Schema:
        return {"items" if key == "prefixItems" else key: value for key, value in super().tuple_schema(schema).items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _PartialSchemaGenerator(_Draft7SchemaGenerator):
    """Allows what a config that extends another may do: omit keys, use dotted keys, and name its scenario."""

    def model_schema(self, schema: Any) -> Schema:
        result = super().model_schema(schema)
        result.pop("required", None)
        result["patternProperties"] = {rf"^({'|'.join(result['properties'])})\.": {}}
        shorthand_type = {Scenario: "string", TrainingRandomisationConfig: "boolean"}.get(schema["cls"])
        return {"anyOf": [{"type": shorthand_type}, result]} if shorthand_type else result


def build_scenario_schema() -> Schema:
    schema = Scenario.model_json_schema(ref_template=_REF, schema_generator=_Draft7SchemaGenerator)
    definitions = schema.pop("$defs")
    schema["properties"] |= _SCHEMA_PROPERTY
    return _DRAFT | schema | {"title": "skysweep scenario", "definitions": definitions}


def build_config_schema() -> Schema:
    models = [pkgutil.resolve_name(name) for name in KINDS.values()]
    refs, schema = models_json_schema(
        [(model, "validation") for model in (*models, SweepSettings)],
        ref_template=_REF,
        schema_generator=_PartialSchemaGenerator,
    )
    definitions, kinds = schema["$defs"], [refs[model, "validation"] for model in models]
    for ref in kinds:
        trial = definitions[ref["$ref"].rpartition("/")[2]]
        trial["patternProperties"][r"^sweep\."] = {}
        trial["properties"] |= _SCHEMA_PROPERTY | {
            "extends": {"type": "string", "description": "A config to start from: a path, or a shipped name."},
            "sweep": {
                "anyOf": [refs[SweepSettings, "validation"], {"type": "null"}],
                "description": "Which settings to try, and how the trials are run.",
            },
        }
    return _DRAFT | {"title": "skysweep config", "anyOf": [*kinds, CUSTOM_KIND_SCHEMA], "definitions": definitions}


def write_schemas(output_directory: Path) -> list[Path]:
    output_directory.mkdir(parents=True, exist_ok=True)
    schemas = {
        output_directory / "scenario.schema.json": build_scenario_schema(),
        output_directory / "config.schema.json": build_config_schema(),
    }
    for path, schema in schemas.items():
        path.write_text(json.dumps(schema, indent=1) + "\n")
    return list(schemas)
