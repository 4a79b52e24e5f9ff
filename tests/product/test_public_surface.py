"""Everything public is frozen. public_surface.txt may gain lines, and may never lose or change one.

`python -m tests.product.test_public_surface` prints the present surface.
"""

import inspect
import runpy
from pathlib import Path

import migrate
from migrate.diagnosis.rules import RULES
from migrate.repository.manifest import Manifest
from tests.support.environment import PROJECT


def json_paths(schema, definitions, path):
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for name, field in schema.get("properties", {}).items():
        yield from json_paths(field, definitions, f"{path}.{name}")
    for option in schema.get("anyOf", ()):
        yield from json_paths(option, definitions, path)
    for key, suffix in ("items", "[]"), ("additionalProperties", ".*"):
        if isinstance(schema.get(key), dict):
            yield from json_paths(schema[key], definitions, path + suffix)
    if schema.get("type") not in (None, "null") and not {"properties", "items"} & set(schema):
        yield f"{path}: {schema['type']}"


def fields(model):
    schema = model.model_json_schema(mode="serialization")
    return json_paths(schema, schema.get("$defs", {}), f"json {model.__name__}")


def surface():
    for name, command in runpy.run_path(PROJECT / "docs/generate.py")["leaf_commands"]():
        for param in command.params:
            yield from (f"command {name} {param.metavar if flag == param.name else flag}" for flag in param.opts)
            if not param.required and param.param_type_name == "option":
                yield f"default {name} {param.opts[0]}={param.default}"
    yield from (f"rule {rule.id}" for rule in RULES)
    with migrate.load(Path(__file__).with_name("format_1") / "repository", name="updated") as model:
        yield from (f"member LoadedModel.{name}" for name in dir(model) if not name.startswith("_"))
    for name in migrate.__all__:
        yield f"name {name}"
        public = getattr(migrate, name)
        if inspect.isfunction(public):
            for position, p in enumerate(inspect.signature(public).parameters.values()):
                place = "*" if p.kind is p.KEYWORD_ONLY else position
                yield f"argument {name} {place} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        elif hasattr(public, "model_json_schema"):
            yield from fields(public)
    yield from fields(Manifest)


def test_the_surface_is_as_pinned():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert sorted(set(surface())) == pinned


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
