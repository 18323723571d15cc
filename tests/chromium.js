// The page's side of chromium.py. A tensor travels as [name, type, dims, base64].

function fromPython(Tensor, tensors) {
  const arrays = { float32: Float32Array, float16: Uint16Array, bfloat16: Uint16Array, int8: Int8Array,
    int16: Int16Array, uint16: Uint16Array, int32: Int32Array, uint32: Uint32Array, int64: BigInt64Array,
    uint64: BigUint64Array };
  return Object.fromEntries(tensors.map(([name, type, dims, text]) => {
    return [name, new Tensor(type, new (arrays[type] ?? Uint8Array)(Uint8Array.fromBase64(text).buffer), dims)];
  }));
}

async function toPython(tensors) {
  return Promise.all(Object.entries(tensors).map(async ([name, tensor]) => {
    const data = await tensor.getData();
    return [name, tensor.type, tensor.dims, new Uint8Array(data.buffer, data.byteOffset, data.byteLength).toBase64()];
  }));
}

/** A device with WebGPU's default limits and no features. */
async function coreDevice() {
  return (await navigator.gpu.requestAdapter()).requestDevice();
}

/** The message that a call is rejected with. */
async function refusal(call) {
  try {
    await call();
  } catch (error) {
    return error.message;
  }
  return "It was accepted.";
}

/** Greedy tokens from a decoder whose cache stays on the GPU, each with its logits. `feeds` are the first step's. */
async function generate({ Tensor }, session, feeds, count) {
  const steps = [], ids = (values) => new Tensor("int64", values, [1, values.length]);
  for (let length = feeds.attention_mask.size; steps.length < count; length++) {
    const { logits, ...presents } = await session.run(feeds);
    const row = (await logits.getData()).slice(-logits.dims[2]);
    const token = row.reduce((best, x, k) => (x > row[best] ? k : best), 0);
    steps.push({ token, logits: await toPython({ logits: new Tensor(logits.type, row) }) });
    const next = { input_ids: ids([token]), attention_mask: ids(Array(length + 1).fill(1)) };
    if (feeds.position_ids) next.position_ids = ids([length]);
    for (const [name, tensor] of Object.entries(presents)) next[name.replace("present", "past_key_values")] = tensor;
    Object.values(feeds).forEach((tensor) => tensor.dispose());
    feeds = next;
  }
  return steps;
}
