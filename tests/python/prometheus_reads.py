"""Prints a page of metrics as Prometheus's own parser reads it."""

import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

for family in text_string_to_metric_families(Path(sys.argv[1]).read_text()):
    for sample in family.samples:
        print(sample.name, *sample.labels.values(), sample.value > 0)
