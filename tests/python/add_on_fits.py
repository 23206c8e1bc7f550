"""Checks an add-on's config.yaml against the keys that Home Assistant's "App configuration" page documents, and prints
where the add-on's data is mounted. The Supervisor drops an unknown key without a word, so any other key fails here.
"""

import sys
from pathlib import Path

import jsonschema
import yaml

TEXT = {"type": "string"}
OPTION = {"type": "string", "pattern": r"^(str|bool|int|float|email|url|password|port|(match|list)\(.+\))\??$"}


def table(required: list[str], **keys: object) -> dict[str, object]:
    return {"type": "object", "required": required, "properties": keys, "additionalProperties": False}


def list_of(item: object) -> dict[str, object]:
    return {"type": "array", "items": item}


SCHEMA = table(
    ["name", "version", "slug", "description", "arch"],
    name=TEXT,
    version=TEXT,
    slug={"type": "string", "pattern": r"^[-_.A-Za-z0-9]+$"},
    description=TEXT,
    arch=list_of({"enum": ["aarch64", "amd64"]}),
    backup={"enum": ["hot", "cold"]},
    map=list_of(table(["type"], type={"enum": ["data", "ssl", "share"]}, read_only={"type": "boolean"}, path=TEXT)),
    services=list_of({"type": "string", "pattern": r"^(mqtt|mysql):(provide|want|need)$"}),
    options={"type": "object"},
    schema={
        "type": "object",
        "additionalProperties": {"anyOf": [OPTION, list_of({"type": "object", "additionalProperties": OPTION})]},
    },
)

config = yaml.safe_load(Path(sys.argv[1]).read_text())
jsonschema.validate(config, SCHEMA)
assert config["options"].keys() == config["schema"].keys()
print(next((own["path"] for own in config["map"] if own["type"] == "data"), "/data"))
