"""Use a store on loopback through Arrow: store_client.py folder|s3|azure PORT KEY, with a request on each line.

`["put", NAME, ROWS]` writes a file, and `["read"]` gives all files with their rows. Each request gets one line back.
"""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

kind, port, key = sys.argv[1:]
address, root = f"127.0.0.1:{port}", "iot/readings"
if kind == "s3":
    keys = {"access_key": "iot", "secret_key": key, "region": "us-east-1"}
    store = fs.S3FileSystem(endpoint_override=address, scheme="http", allow_bucket_creation=True, **keys)
elif kind == "azure":
    places = {"blob_storage_authority": address, "dfs_storage_authority": address}
    store = fs.AzureFileSystem("iot", account_key=key, blob_storage_scheme="http", dfs_storage_scheme="http", **places)
else:
    store = fs.SubTreeFileSystem(str(Path.cwd()), fs.LocalFileSystem())
store.create_dir("iot")


def put(name, rows):
    if name.endswith(".parquet"):
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows), sink)
        content = sink.getvalue()
    else:
        content = "".join(row if isinstance(row, str) else json.dumps(row) + "\n" for row in rows).encode()
    path = f"{root}/{name}"
    draft = path if kind != "folder" else "iot/draft"
    if kind == "folder":
        store.create_dir(path.rsplit("/", 1)[0])
    with store.open_output_stream(draft) as file:
        file.write(content)
    if draft != path:
        store.move(draft, path)


def content_of(path):
    """Arrow asks a server for a file's size and then for that many bytes, and a sink may replace the file between."""
    while True:
        size = store.get_file_info(path).size
        try:
            with store.open_input_stream(path) as file:
                content = file.read()
        except OSError:
            if store.get_file_info(path).size == size:
                raise
        else:
            if kind == "folder" or store.get_file_info(path).size == len(content):
                return content


def rows_of(path):
    content = content_of(path)
    if path.endswith(".parquet"):
        return pq.read_table(pa.BufferReader(content)).to_pylist()
    return [json.loads(line) for line in content.splitlines()]


def read():
    found = store.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    paths = sorted(file.path for file in found if file.extension in ("parquet", "jsonl"))
    return {path.removeprefix(root + "/"): rows_of(path) for path in paths}


for line in sys.stdin:
    request, *arguments = json.loads(line)
    print(json.dumps({"put": put, "read": read}[request](*arguments), default=str), flush=True)
