"""Put a plan's weights on the device, each in the layout that its kernel reads."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import Future

import numpy as np

from wgrt.device.context import Context
from wgrt.device.pool import Lease
from wgrt.frontend.source import Source
from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node
from wgrt.workers import Workers

AHEAD = 6  # weights that are being repacked at one time, which bounds the host's memory
SMALL = 1 << 19  # elements, which take less time to repack than to hand to a thread
ROUND_BYTES = 16 << 20  # after which staging buffers, which are slow to make, and pages of mapped files are freed


def upload(
    weights: Mapping[int, Node], held: MutableMapping[Node, Lease], context: Context, source: Source
) -> dict[int, Lease]:
    """The buffer for each slot. `held` has the weights that other plans have uploaded, and gains the new ones."""
    leases = {node: lease for node in weights.values() if (lease := held.get(node)) is not None}
    missing, read = [node for node in weights.values() if node not in leases], 0
    for node, data in _packed(missing):
        leases[node] = context.storage.acquire(data.size, exact=True)
        context.transfers.upload(data, leases[node].buffer, once=True)
        if (read := read + data.size) > ROUND_BYTES:
            context.transfers.wait()
            source.release_pages()
            read = 0
    context.transfers.wait()
    source.release_pages()
    held.update(leases)
    return {slot: leases[node] for slot, node in weights.items()}


def _bytes(node: Node) -> tuple[Node, np.ndarray]:
    return node, dtypes.pack(evaluate(node))


def _packed(nodes: Sequence[Node]) -> Iterator[tuple[Node, np.ndarray]]:
    pending: deque[Future[tuple[Node, np.ndarray]]] = deque()
    with Workers(AHEAD, "wgrt-weights") as threads:
        for node in nodes:
            if sym.proves(SMALL - node.size):
                yield _bytes(node)
                continue
            pending.append(threads.submit(_bytes, node))
            if len(pending) == AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
