"""Tell the types of some files from their content, with Magika."""

import argparse
import json
from pathlib import Path

from magika import Magika

CONTENTS = [
    Path(argparse.__file__).read_bytes(),
    json.dumps([{"id": k, "name": f"item {k}", "tags": ["a", "b"]} for k in range(40)], indent=2).encode(),
    b"<!DOCTYPE html><html><head><title>Hello</title></head><body><h1>Hello</h1><p>Some text.</p></body></html>",
    b"name,age,city\n" + b"".join(b"person%d,%d,Oslo\n" % (k, 20 + k) for k in range(40)),
]

found = list(map(Magika().identify_bytes, CONTENTS))
print(json.dumps({"types": [x.output.label for x in found], "scores": [x.score for x in found]}))
