"""Home Assistant's own schemas accept each announcement, and strip none of its keys."""

import json
import sys
from pathlib import Path

from homeassistant.components.mqtt import binary_sensor, discovery, sensor

SCHEMAS = {"binary_sensor": binary_sensor.DISCOVERY_SCHEMA, "sensor": sensor.DISCOVERY_SCHEMA}
retained = dict(line.split(" ", 1) for line in Path(sys.argv[1]).read_text().splitlines())
configs = {topic: json.loads(payload) for topic, payload in retained.items() if topic.startswith("homeassistant/")}
assert len({config["unique_id"] for config in configs.values()}) == 7
for topic, config in configs.items():
    checked = SCHEMAS[discovery.TOPIC_MATCHER.fullmatch(topic.removeprefix("homeassistant/"))["component"]](config)
    for ours, theirs in [
        (config, checked),
        (config["device"], checked["device"]),
        (config["origin"], checked["origin"]),
    ]:
        assert set(ours) <= set(theirs), (topic, set(ours) - set(theirs))
    assert retained[checked["availability_topic"]] == checked["payload_available"]
    assert checked["expire_after"] == 13
assert [config.get("device_class") for config in configs.values()].count("occupancy") == 1
