"""Sentence embeddings with the ONNX back end of Sentence Transformers. It needs PyTorch and Optimum."""

import json

from sentence_transformers import SentenceTransformer

SENTENCES = ["The cat sleeps on the mat.", "Shares fell.", "A kitten naps on a rug in the afternoon sun.", "Hello"]

model = SentenceTransformer("Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
copied = model.encode(SENTENCES, batch_size=3).tolist()
model[0].auto_model.use_io_binding = True  # Optimum then binds the addresses of PyTorch's tensors
print(json.dumps({"embeddings": copied, "with a binding": model.encode(SENTENCES, batch_size=3).tolist()}))
