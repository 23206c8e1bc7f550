"""Save clean.csv again as pandas and other programs do, each in the folder `saved`."""

import json
import zipfile
from pathlib import Path

import pandas as pd

Path("saved").mkdir()
table = pd.read_csv("clean.csv", parse_dates=["time"])
naive = table.assign(time=table["time"].dt.tz_localize(None))
table.to_csv("saved/numbered.csv.gz")
table.to_csv("saved/unicode.txt", sep="\t", encoding="utf-16", index=False)
table.set_index("time").to_parquet("saved/indexed.parquet", compression="zstd")
naive.astype({"time": "datetime64[ns]"}).to_parquet("saved/nanoseconds.parquet")
table.to_json("saved/lines.jsonl", orient="records", lines=True, date_format="iso")
for orient in ["records", "split", "columns", "index", "table"]:
    table.to_json(f"saved/{orient}.json", orient=orient, date_format="iso", indent=1)
table.melt("time").sample(frac=1, random_state=1).to_csv("saved/long.csv", index=False)

states = table.assign(time=table["time"].map(pd.Timestamp.isoformat))
fields = {f"field{at}": name for at, name in enumerate(table.columns[1:], 1)}
feeds = [
    {"created_at": row[0], "entry_id": at, **dict(zip(fields, map(str, row[1:]), strict=True))}
    for at, row in enumerate(states.values.tolist(), 700)
]
Path("saved/thingspeak.json").write_text(json.dumps({"channel": {"id": 9, **fields}, "feeds": feeds}))

days = (naive["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
rows = ["".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in row) for row in [["Office"], table.columns]]
for day, row in zip(days, table.values, strict=True):
    rows.append(f'<c s="1"><v>{day}</v></c>' + "".join(f"<c><v>{value}</v></c>" for value in row[1:]))
OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
LINK = '<Relationships><Relationship Id="a" Type="{}/{}" Target="{}"/></Relationships>'
parts = {
    "_rels/.rels": LINK.format(OFFICE, "officeDocument", "xl/workbook.xml"),
    "xl/workbook.xml": f'<workbook xmlns:r="{OFFICE}"><sheets><sheet name="Log" r:id="a"/></sheets></workbook>',
    "xl/_rels/workbook.xml.rels": LINK.format(OFFICE, "worksheet", "worksheets/log.xml"),
    "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>',
    "xl/worksheets/log.xml": f"<worksheet><sheetData><row>{'</row><row>'.join(rows)}</row></sheetData></worksheet>",
}
with zipfile.ZipFile("saved/book.xlsx", "w") as book:
    for name, content in parts.items():
        book.writestr(name, content)
