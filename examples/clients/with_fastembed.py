"""Sentence embeddings with fastembed, in this process and in a worker."""

import json
import shutil
from tempfile import TemporaryDirectory

from fastembed import TextEmbedding
from huggingface_hub import hf_hub_download

FILES = ["onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
SENTENCES = ["The cat sleeps on the mat.", "Shares fell.", "A kitten naps on a rug in the afternoon sun.", "Hello"]

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for name in FILES:
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder)
        model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
        here = [row.tolist() for row in model.embed(SENTENCES)]
        in_worker = [row.tolist() for row in model.embed(SENTENCES, batch_size=2, parallel=1)]
    print(json.dumps({"embeddings": here, "from a worker": in_worker}))
