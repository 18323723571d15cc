"""Export all-MiniLM-L6-v2, and serve a page that searches a few sentences by their meaning.

    python examples/web/serve.py [PORT]

The first run downloads the model (90 MB) from Hugging Face. It needs the extra `wgrt[examples]`.
"""

import json
import shutil
import sys
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download

import wgrt.web

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def build(site: Path) -> None:
    """Static files, which any server will do for."""
    wgrt.web.export(hf_hub_download(REPOSITORY, "onnx/model.onnx"), site / "minilm")
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    (site / "vocabulary.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
    for name in ("index.html", "wordpiece.js"):
        shutil.copy(Path(__file__).with_name(name), site)


def main(port: int) -> None:
    with TemporaryDirectory() as site, suppress(KeyboardInterrupt):
        server = ThreadingHTTPServer(("127.0.0.1", port), partial(SimpleHTTPRequestHandler, directory=site))
        build(Path(site))
        print(f"Open http://127.0.0.1:{server.server_port}/ in a browser with WebGPU. Ctrl-C stops.", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8000)
