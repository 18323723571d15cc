"""Embed sentences with all-MiniLM-L6-v2 on the GPU, and print how alike they are.

    python examples/embeddings.py ["a sentence" "another" ...]

The first run downloads the model (90 MB) from Hugging Face. It needs the extra `wgrt[examples]`.
"""

import sys
from itertools import combinations

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import wgrt

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat is asleep on the sofa.",
    "The kitten naps on the couch.",
    "The central bank raised interest rates.",
    "Borrowing money is about to cost more.",
]


def download(name: str) -> str:
    return hf_hub_download(REPOSITORY, name)


def embed(session: wgrt.InferenceSession, sentences: list[str]) -> np.ndarray:
    """A vector of length 1 for each sentence: the mean of its tokens' vectors."""
    tokenizer = Tokenizer.from_file(download("tokenizer.json")).compile()
    tokens = tokenizer.encode_batch(sentences, padding=Padding())
    ids = np.array([sentence.ids for sentence in tokens], np.int64)
    mask = np.array([sentence.attention_mask for sentence in tokens], np.int64)

    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (states,) = session.run(["last_hidden_state"], feeds)

    sums = (states * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(sentences: list[str]) -> None:
    if len(sentences) < 2:
        sys.exit("Give at least two sentences to compare.")
    vectors = embed(wgrt.InferenceSession(download("onnx/model.onnx")), sentences)
    pairs = [(u @ v, a, b) for (a, u), (b, v) in combinations(zip(sentences, vectors), 2)]
    print("Cosine similarity, the closest pair first:")
    for similarity, a, b in sorted(pairs, reverse=True):
        print(f"{similarity:6.3f}  {a}  |  {b}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
