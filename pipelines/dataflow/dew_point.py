"""Adds the dew point to each record, by the Magnus formula."""

import json
import math
import sys

for line in sys.stdin:
    record = json.loads(line)
    if record["humidity"] <= 0:
        print(json.dumps("dry air has no dew point"))
        continue
    gamma = math.log(record["humidity"] / 100) + 17.62 * record["celsius"] / (243.12 + record["celsius"])
    record["dew_point"] = round(243.12 * gamma / (17.62 - gamma), 1)
    print(json.dumps(record))
