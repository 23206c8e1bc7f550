"""Every example is valid by the JSON Schema, and some faulty pipelines are not."""

import json
import sys
import tomllib
from pathlib import Path

from jsonschema import Draft7Validator

schema = json.loads(Path(sys.argv[1]).read_text())
Draft7Validator.check_schema(schema)
validator = Draft7Validator(schema)
examples = {path: tomllib.loads(path.read_text()) for path in Path(sys.argv[2]).rglob("*.toml")}
pipelines = {
    path: pipeline for path, pipeline in examples.items() if "stages" in pipeline and "description" not in pipeline
}
assert len(pipelines) > 10
for path, pipeline in pipelines.items():
    errors = [f"{error.json_path}: {error.message}" for error in validator.iter_errors(pipeline)]
    assert not errors, (path, errors)
for faulty in [
    "sead = 1\n[stages.merge]",
    "[stages.filter]\nkep = 'a'",
    "[stages.a]\nkind = 'window'\ncount = 'five'",
    "[stages.mqtt_sink]\nformat = 'xml'",
    "[stages.merge]\ninputs = 'a'",
]:
    assert not validator.is_valid(tomllib.loads(faulty)), faulty
