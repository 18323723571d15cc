// The player for models that `wgrt export` wrote. It evaluates a plan's integer expressions and issues its WebGPU
// commands; the compiler made every other decision. wgrt.d.ts describes the API. MIT licence.

const VERSION = 1; // the newest format that this reads
const STATUS = 0; // the slot of the word in which a shader leaves the code of an error
const DOWNLOADS = 4; // shards that are in memory at one time
const PIECE = 64; // dispatches in one submit, so that the GPU starts while the rest are encoded
const IDLE_BYTES = 256 * 2 ** 20; // of buffers that are kept for reuse
const REMEMBERED_SHAPES = 64;
const REMEMBERED_GROUPS = 4; // for each dispatch; a cache that stays on the GPU takes turns among a few buffers

// GPUBufferUsage flags, as numbers because a browser without WebGPU lacks their names
const STORAGE = 0x8c, UNIFORM = 0x48, READBACK = 0x09, QUERIES = 0x204;

const roundUp = (n, step) => Math.ceil(n / step) * step;
const product = (dims) => dims.reduce((a, b) => a * b, 1);
const show = (dims) => `[${dims.map((dim) => dim ?? "?").join(", ")}]`;
const quote = (x) => JSON.stringify(x);
const list = (names) => names.slice(0, 20).map(quote).join(", ") + (names.length > 20 ? ", and more" : "");

/** The value of `key`, made if it is missing. Only the newest `limit` are kept. */
function cached(map, key, make, limit = Infinity) {
  if (!map.has(key)) {
    if (map.size >= limit) map.delete(map.keys().next().value);
    map.set(key, make());
  }
  return map.get(key);
}

/** The same for a promise, which is forgotten if it fails, so that a later run tries again. */
function once(map, key, start) {
  return cached(map, key, () => {
    const promise = start();
    promise.catch(() => map.delete(key));
    return promise;
  });
}

// Tensors

const ARRAYS = new Map(Object.entries({
  float32: Float32Array, uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, uint64: BigUint64Array, int64: BigInt64Array, bool: Uint8Array,
  float16: globalThis.Float16Array,
}));
const RAW_TYPES = /^(bfloat16|float[468]_e\w+|u?int[24])$/; // these have no array, and are given as their bits

function bitsOf(type) {
  if (!ARRAYS.has(type) && !RAW_TYPES.test(type)) throw new TypeError(`${quote(type)} is not a type of tensor.`);
  return type === "bool" ? 8 : 2 ** Math.ceil(Math.log2(type.match(/\d+/)[0]));
}

const bytesOf = ({ type, dims }) => (dims.includes(0) ? 0 : Math.ceil((product(dims) * bitsOf(type)) / 8));
const rawArray = (type) => ARRAYS.get(`uint${Math.max(8, bitsOf(type))}`);
const arrayOf = (type) => ARRAYS.get(type) ?? rawArray(type);
const asBytes = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

function checkedDims(dims) {
  if (!Array.isArray(dims) || !dims.every((dim) => Number.isSafeInteger(dim) && dim >= 0)) {
    throw new TypeError(`A tensor's dims must be an array of whole numbers, not ${String(dims)}.`);
  }
  return [...dims];
}

function checkedData(type, data) {
  const Typed = arrayOf(type);
  const alike = { float16: "Uint16Array", uint8: "Uint8ClampedArray" }[type];
  if ([Typed.name, alike].includes(data?.[Symbol.toStringTag] ?? null)) return data;
  if (!Array.isArray(data) || !ARRAYS.get(type)) {
    throw new TypeError(`The data of a ${type} tensor must be a ${Typed.name}, not ${data?.constructor?.name}.`);
  }
  const float = type.startsWith("float");
  const number = (x) => ["number", "bigint", "boolean"].includes(typeof x) && (float || Number.isInteger(Number(x)));
  const convert = type === "bool" ? Boolean : bitsOf(type) === 64 ? BigInt : Number;
  const array = Typed.from(data, (x) => convert(number(x) && x));
  const bad = data.findIndex((x, k) => !number(x) || (!float && array[k] != x));
  if (bad >= 0) throw new TypeError(`A ${type} tensor cannot hold ${String(data[bad])}, which is at index ${bad}.`);
  return array;
}

const blocks = new WeakMap(); // of each tensor on the GPU, and of each of the caller's own GPUBuffers

export class Tensor {
  constructor(type, data, dims) {
    if (typeof type !== "string") {
      const named = [...ARRAYS].find(([, Typed]) => Typed && type instanceof Typed);
      if (!named) throw new TypeError('A tensor needs a type, as in new Tensor("float32", data, dims).');
      [type, data, dims] = [named[0], type, data];
    }
    this.type = type;
    this.data = checkedData(type, data);
    this.dims = checkedDims(dims ?? [this.data.length]);
    this.size = product(this.dims);
    this.location = "cpu";
    if (this.data.byteLength !== bytesOf(this)) {
      throw new RangeError(`A tensor of shape ${show(this.dims)} has ${this.size} elements, not ${this.data.length}.`);
    }
  }

  static fromGpuBuffer(buffer, { dataType = "float32", dims } = {}) {
    const value = { type: dataType, dims: checkedDims(dims) };
    const needed = Math.max(16, roundUp(bytesOf(value), 16)); // kernels load whole vectors
    if (!(buffer?.usage & GPUBufferUsage.STORAGE) || buffer.size < needed) {
      throw new TypeError(`This tensor needs a GPUBuffer with STORAGE usage and at least ${needed} bytes.`);
    }
    return gpuTensor({ ...value, block: cached(blocks, buffer, () => new Block(null, [buffer], buffer.size)) });
  }

  get data() { // a tensor on the CPU has this as a plain property, which survives postMessage
    blockOf(this);
    throw new Error("This tensor is on the GPU. Use `await tensor.getData()`.");
  }

  set data(value) {
    Object.defineProperty(this, "data", { value, enumerable: true, configurable: true, writable: true });
  }

  get gpuBuffer() {
    const { buffers } = blockOf(this);
    if (buffers.length > 1) throw new Error("This tensor is larger than one buffer of the device.");
    return buffers[0];
  }

  async getData(dispose = false) {
    if (this.location === "cpu") return this.data;
    const block = blockOf(this);
    if (!block.gpu) throw new Error("This tensor is in a GPUBuffer of your own, so read it from there.");
    const reading = new Job(block.gpu).read([[block, bytesOf(this)]]);
    if (dispose) this.dispose();
    return new (arrayOf(this.type))((await reading)[0].buffer);
  }

  dispose() {
    blocks.get(this)?.drop();
    blocks.delete(this);
    delete this.data;
    this.location = "none";
  }
}

/** The tensor takes over the value's hold on its block. */
function gpuTensor({ type, dims, block }) {
  const tensor = Object.create(Tensor.prototype);
  blocks.set(tensor, block);
  return Object.assign(tensor, { type, dims: [...dims], size: product(dims), location: "gpu-buffer" });
}

function blockOf(tensor) {
  if (blocks.has(tensor)) return blocks.get(tensor);
  throw new Error(tensor.location === "none" ? "This tensor was disposed." : "This tensor is not on the GPU.");
}

// The device

/** The memory of a tensor: one buffer, or several if it is above the device's limit. It counts who holds it. */
class Block {
  static made = 0;

  constructor(gpu, buffers, size) {
    Object.assign(this, { gpu, buffers, size, id: Block.made++, holders: 1, epoch: gpu?.epoch });
  }

  hold() {
    this.holders++;
    return this;
  }

  drop() {
    if (--this.holders === 0) this.gpu?.recycle(this);
  }

  destroy() {
    for (const buffer of this.buffers) buffer.destroy();
  }

  /** The buffer that holds a byte, and its offset there. */
  at(offset) {
    const span = this.buffers[0].size;
    return [this.buffers[Math.floor(offset / span)], offset % span];
  }
}

/** A GPUDevice with its idle buffers. Sessions share it, so that tensors can pass between them. */
class Gpu {
  static #open = new WeakMap();
  static #own = new Map();

  static async open(device) {
    if (!globalThis.navigator?.gpu) {
      const advice = globalThis.isSecureContext === false ? ", since it is not served by HTTPS or from localhost" : "";
      throw new Error(`This browser gives the page no WebGPU${advice}.`);
    }
    if (device === undefined) return once(Gpu.#own, "device", Gpu.#request);
    if (!(device instanceof GPUDevice)) throw new TypeError("The option `device` must be a GPUDevice.");
    return cached(Gpu.#open, device, () => new Gpu(device));
  }

  static async #request() {
    const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
    if (!adapter) throw new Error("This browser has WebGPU, but no adapter. The GPU may be blocked or turned off.");
    const limits = [
      "maxBufferSize", "maxStorageBufferBindingSize", "maxStorageBuffersPerShaderStage",
      "maxComputeWorkgroupStorageSize", "maxComputeInvocationsPerWorkgroup", "maxComputeWorkgroupSizeX",
    ];
    const device = await adapter.requestDevice({
      requiredFeatures: ["shader-f16", "subgroups", "timestamp-query"].filter((name) => adapter.features.has(name)),
      requiredLimits: Object.fromEntries(limits.map((name) => [name, adapter.limits[name]])),
    });
    device.lost.then(() => Gpu.#own.clear());
    return Gpu.open(device);
  }

  idle = new Set(); // the block that was dropped longest ago comes first
  epoch = 0; // counts errors; a buffer from before one may be invalid, and is not reused
  #layouts = new Map();

  constructor(device) {
    this.device = device;
    this.span = 2 ** Math.floor(Math.log2(device.limits.maxBufferSize)); // so that no page lies in two buffers
    this.losing = device.lost.then(({ message, reason }) => {
      this.lost = `The GPU device was lost (${message.trim().split("\n")[0] || reason}). Create a new session.`;
    });
  }

  check() {
    if (this.lost) throw new Error(this.lost);
  }

  /** What a profile needs and the device has not. */
  lacks({ software, features, language, limits }) {
    return [
      ...(software && !this.device.adapterInfo?.isFallbackAdapter ? ["a software adapter"] : []),
      ...features.filter((name) => !this.device.features.has(name)),
      ...language.filter((name) => !navigator.gpu.wgslLanguageFeatures?.has(name)),
      ...Object.entries(limits).filter(([name, n]) => this.device.limits[name] < n).map((pair) => pair.join(" of ")),
    ];
  }

  create(nbytes, usage = STORAGE) {
    const size = Math.max(16, roundUp(nbytes, 16));
    const span = size <= this.device.limits.maxBufferSize ? size : this.span;
    const buffers = [];
    for (let at = 0; at < size; at += span) {
      buffers.push(this.device.createBuffer({ size: Math.min(span, size - at), usage }));
    }
    return new Block(this, buffers, size);
  }

  /** Sizes are rounded to one of eight in each doubling. The oldest block is taken, since it has bind groups. */
  acquire(nbytes, usage = STORAGE) {
    const size = Math.max(256, roundUp(nbytes, Math.max(256, 2 ** (Math.floor(Math.log2(nbytes)) - 3))));
    let best;
    for (const block of this.idle) {
      if (block.size === size && block.buffers[0].usage === usage && !(best?.id < block.id)) best = block;
    }
    return this.idle.delete(best) ? best.hold() : this.create(size, usage);
  }

  recycle(block) {
    if (block.epoch === this.epoch) this.idle.add(block);
    else block.destroy();
  }

  trim(keep) {
    let bytes = [...this.idle].reduce((sum, block) => sum + block.size, 0);
    for (const block of this.idle) {
      if (bytes <= keep) break;
      bytes -= block.size;
      this.idle.delete(block);
      block.destroy();
    }
  }

  /** Calls `each(offset, length)` for the stretches of a range that lie in one buffer. */
  stretches(start, end, each) {
    for (let at = start, next; at < end; at = next) {
      next = Math.min(end, roundUp(at + 1, this.span));
      each(at, next - at);
    }
  }

  write(block, start, bytes) {
    const { queue } = this.device, whole = bytes.length - (bytes.length % 4);
    this.stretches(start, start + whole, (at, length) => queue.writeBuffer(...block.at(at), bytes, at - start, length));
    if (whole < bytes.length) {
      const word = new Uint8Array(4);
      word.set(bytes.subarray(whole));
      queue.writeBuffer(...block.at(start + whole), word);
    }
  }

  layout(bindings) {
    const types = ["uniform", ...bindings.map(([, , writable]) => (writable ? "storage" : "read-only-storage"))];
    return cached(this.#layouts, types.join(), () => {
      const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
      const group = this.device.createBindGroupLayout({ entries });
      return { group, pipeline: this.device.createPipelineLayout({ bindGroupLayouts: [group] }) };
    });
  }

  async compile(code, { name, nodes, bindings }) {
    const module = this.device.createShaderModule({ label: name, code });
    const layout = this.layout(bindings).pipeline;
    try {
      return await this.device.createComputePipelineAsync({ layout, compute: { module, entryPoint: "main" } });
    } catch (error) {
      this.check();
      const [first = error] = (await module.getCompilationInfo()).messages.filter(({ type }) => type === "error");
      throw new Error(`The browser refused the shader for ${nodes[0] ?? name}: ${first.message}`);
    }
  }
}

/** The commands of one run or upload. WebGPU reports errors late, so they are gathered here until it next waits. */
class Job {
  #errors = [];

  constructor(gpu, timings) {
    this.gpu = gpu;
    this.timings = timings; // if given, it gains a promise of the kernels' times for each submit
  }

  issue(commands) {
    const { device } = this.gpu;
    this.gpu.check();
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    try {
      return commands(device);
    } finally {
      this.#errors.push(...[0, 1].map(() => device.popErrorScope().catch((error) => error)));
    }
  }

  async settle(failure) {
    const error = (await Promise.all(this.#errors.splice(0))).find(Boolean) ?? failure;
    if (error) {
      this.gpu.epoch++;
      this.gpu.trim(0);
      await Promise.race([this.gpu.losing, new Promise((done) => setTimeout(done, 100))]); // a loss is told last
    }
    this.gpu.check();
    if (error instanceof GPUOutOfMemoryError) throw new Error(`The GPU is out of memory: ${error.message}`);
    if (error) throw new Error(`The GPU refused a command: ${error.message}`);
  }

  /** A value on the GPU. Small ones also stay on the host, where a plan may need them for a shape or a branch. */
  upload(type, dims, array) {
    const bytes = asBytes(array), { gpu } = this;
    return this.issue(() => {
      const block = gpu.acquire(bytes.length);
      gpu.write(block, 0, bytes);
      return { type, dims, block, bytes: bytes.length <= 1024 ? bytes.slice() : undefined };
    });
  }

  /** The bytes of each `[block, nbytes]`. This waits for the GPU. */
  async read(sources) {
    const { gpu } = this, stagings = [], maps = [];
    this.issue((device) => {
      const encoder = device.createCommandEncoder();
      for (const [block, nbytes] of sources) {
        const staging = gpu.acquire(nbytes, READBACK);
        stagings.push(staging);
        gpu.stretches(0, roundUp(nbytes, 4), (at, length) => {
          encoder.copyBufferToBuffer(...block.at(at), ...staging.at(at), length);
        });
      }
      device.queue.submit([encoder.finish()]);
      for (const { buffers } of stagings) maps.push(...buffers.map((buffer) => buffer.mapAsync(GPUMapMode.READ)));
    });
    try {
      await this.settle((await Promise.allSettled(maps)).find(({ reason }) => reason)?.reason);
      return sources.map(([, nbytes], k) => {
        const bytes = new Uint8Array(nbytes);
        gpu.stretches(0, nbytes, (at, n) => {
          const [buffer, offset] = stagings[k].at(at);
          bytes.set(new Uint8Array(buffer.getMappedRange(offset, roundUp(n, 4)), 0, n), at);
        });
        return bytes;
      });
    } finally {
      for (const staging of stagings) {
        for (const buffer of staging.buffers) buffer.unmap();
        staging.drop();
      }
    }
  }

  /** Record and submit `calls`, each `{ dispatch, pipeline, x, y }`, with the bind groups that `groupOf` gives. */
  dispatch(calls, groupOf) {
    const { device } = this.gpu, timed = this.timings && device.features.has("timestamp-query");
    for (let start = 0; start < calls.length; start += PIECE) {
      const piece = calls.slice(start, start + PIECE), encoder = device.createCommandEncoder();
      const querySet = timed && device.createQuerySet({ type: "timestamp", count: 2 * piece.length });
      let pass;
      for (const [k, { dispatch, pipeline, x, y }] of piece.entries()) {
        if (timed) {
          pass?.end();
          const timestampWrites = { querySet, beginningOfPassWriteIndex: 2 * k, endOfPassWriteIndex: 2 * k + 1 };
          pass = encoder.beginComputePass({ timestampWrites });
        }
        pass ??= encoder.beginComputePass();
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, groupOf(dispatch));
        pass.dispatchWorkgroups(x, y);
      }
      pass.end();
      device.queue.submit([encoder.finish()]);
      this.timings?.push(this.#times(piece, querySet));
      this.timings?.at(-1).catch(() => {}); // the run fails with the same error
    }
  }

  async #times(calls, querySet) {
    let ticks;
    if (querySet) {
      const job = new Job(this.gpu), block = this.gpu.acquire(8 * querySet.count, QUERIES);
      job.issue((device) => {
        const encoder = device.createCommandEncoder();
        encoder.resolveQuerySet(querySet, 0, querySet.count, block.buffers[0], 0);
        device.queue.submit([encoder.finish()]);
      });
      ticks = new BigInt64Array((await job.read([[block, 8 * querySet.count]]))[0].buffer);
      block.drop();
      querySet.destroy();
    }
    return calls.map(({ dispatch: { name, nodes } }, k) => {
      return { name, nodes: [...nodes], ms: ticks ? Math.max(0, Number(ticks[2 * k + 1] - ticks[2 * k])) / 1e6 : null };
    });
  }
}

// The export's files

/** Integers that a double cannot hold become BigInts. */
function parse(bytes) {
  const text = new TextDecoder().decode(bytes);
  const exact = (_, x, context) => (typeof x === "number" && !Number.isSafeInteger(x) ? BigInt(context.source) : x);
  return JSON.parse(text, /[[,:]-?\d{16}/.test(text) ? exact : undefined);
}

async function request(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw new Error(`Cannot download ${url}: ${error.message}`);
  });
  if (!response.ok) throw new Error(`Cannot download ${url}: the server answered ${response.status}.`);
  return response;
}

async function readManifest(url) {
  const bytes = await (await request(url, { cache: "no-cache" })).arrayBuffer();
  const manifest = await Promise.resolve(bytes).then(parse).catch(() => null);
  if (manifest?.format !== "wgrt") throw new Error(`${url} is not a whole manifest. Give the folder of a wgrt export.`);
  if (!(manifest.version <= VERSION)) {
    throw new Error(`${url} has format ${manifest.version}, which needs the wgrt.js that was exported with it.`);
  }
  return manifest;
}

/** Downloads parts when a plan first needs them, and holds what was made of them. */
class Store {
  #progress = { loaded: 0, total: 0 };
  #lanes = Array(DOWNLOADS).fill(Promise.resolve());
  #stop = new AbortController();
  #allocated = [];
  #shards = new Map();
  #weights = new Map();
  #shaders = new Map();
  #pipelines = new Map();

  constructor(gpu, url, manifest, onProgress) {
    Object.assign(this, { gpu, url, manifest, onProgress });
  }

  async download({ file, bytes: size }, turn) {
    const url = new URL(file, this.url), progress = this.#progress;
    progress.total += size;
    await turn;
    let length = 0;
    const attempt = async (cache) => {
      const bytes = new Uint8Array(size), response = await request(url, { cache, signal: this.#stop.signal });
      const reader = response.body.getReader(), next = () => reader.read().catch(() => ({ done: true }));
      for (let chunk; !(chunk = await next()).done; ) {
        if (length + chunk.value.length > size) {
          reader.cancel();
          throw new Error(`${url} has more than the ${size} bytes that were exported.`);
        }
        bytes.set(chunk.value, length);
        length += chunk.value.length;
        progress.loaded += chunk.value.length;
        this.onProgress?.({ ...progress });
      }
      if (length < size) throw new Error(`${url} is cut short: it has ${length} of ${size} bytes.`);
      const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes), 0, 16);
      if (!file.includes([...hash].map((byte) => byte.toString(16).padStart(2, "0")).join(""))) {
        throw new Error(`${url} is damaged: its content is not what was exported.`);
      }
      return bytes;
    };
    // A bad copy may be the browser's cached one, so the second attempt goes past the cache.
    for (const cache of ["default", "reload"]) {
      try {
        return await attempt(cache);
      } catch (error) {
        progress.loaded -= length;
        length = 0;
        if (cache === "default") continue;
        progress.total -= size;
        throw error;
      }
    }
  }

  /** A block that lasts until the session is released. */
  async allocate(nbytes, usage) {
    this.#stop.signal.throwIfAborted();
    const job = new Job(this.gpu), block = job.issue(() => this.gpu.create(nbytes, usage));
    this.#allocated.push(block);
    await job.settle();
    return block;
  }

  weight(number) {
    return once(this.#weights, number, () => this.allocate(this.manifest.weights[number]));
  }

  shard(number) {
    return once(this.#shards, number, () => {
      const loading = this.#upload(this.manifest.shards[number], this.#lanes.shift());
      this.#lanes.push(loading.catch(() => {}));
      return loading;
    });
  }

  async #upload(shard, turn) {
    const bytes = await this.download(shard, turn), job = new Job(this.gpu);
    const targets = await Promise.all(shard.pieces.map(([weight]) => this.weight(weight)));
    let at = 0;
    job.issue(() => {
      for (const [k, [, start, length]] of shard.pieces.entries()) {
        this.gpu.write(targets[k], start, bytes.subarray(at, at + length));
        at += length;
      }
      this.gpu.device.queue.submit([]); // which frees the memory that the writes were staged in
    });
    await job.settle();
  }

  shaders(number) {
    return once(this.#shaders, number, () => this.download(this.manifest.shaders[number]).then(parse));
  }

  pipeline(dispatch) {
    const [file, place] = dispatch.shader;
    return once(this.#pipelines, `${file} ${place}`, async () => {
      return this.gpu.compile((await this.shaders(file))[place], dispatch);
    });
  }

  release() {
    this.#stop.abort();
    for (const block of this.#allocated.splice(0)) block.destroy();
    for (const map of [this.#weights, this.#shaders, this.#pipelines]) map.clear();
  }
}

// Plans. What they take and give are values: `{ type, dims, block }`, and `bytes` once the host has them.

const floorMod = (a, b) => ((a % b) + b) % b;
const OPS = {
  div: (a, b) => (a - floorMod(a, b)) / b,
  mod: floorMod,
  min: (a, b) => (a < b ? a : b),
  max: (a, b) => (a > b ? a : b),
};

/** A function from an expression to its value, as a BigInt. `numbers` holds the run's sizes by name. */
function evaluator(table, numbers) {
  const known = new Map();
  const value = (x) => (typeof x === "object" ? cached(known, x.ref, () => row(table[x.ref])) : BigInt(x));
  const row = ({ sum, op, name, args }) => {
    if (sum) return sum.reduce((total, term) => total + term.reduce((all, x) => all * value(x), 1n), 0n);
    return name ? numbers.get(name) : OPS[op](...args.map(value));
  };
  return value;
}

/** Whether a run can take a plan, as far as its numbers are known yet. */
function fits({ checks }, table, numbers) {
  const value = evaluator(table, numbers);
  for (const { expects, guards } of checks) {
    for (const [name, expected] of expects) {
      const number = numbers.get(name);
      if (number === undefined) return true;
      const isSize = typeof expected === "object";
      if (number !== value(expected) || (isSize && (number < 1 || number >= 2 ** 31))) return false;
    }
    if (guards.some((guard) => value(guard) < 0)) return false;
  }
  return true;
}

const dropAll = (values) => values.forEach((value) => value.block.drop());

class Plan {
  #fixed = []; // by slot: the status word and the weights
  #scratch = new Map(); // by slot: the blocks that runs have needed

  static async load(store, entry, graphs) {
    const file = store.download(entry).then(parse);
    const loading = [...entry.shaders.map((k) => store.shaders(k)), ...entry.shards.map((k) => store.shard(k))];
    // Shaders that every run needs compile while the weights arrive.
    const compiling = file.then(({ stages }) => {
      const certain = stages.flatMap(({ dispatches }) => dispatches.filter(({ when }) => when === 0));
      return Promise.all(certain.map((dispatch) => store.pipeline(dispatch)));
    });
    const [data] = await Promise.all([file, compiling, ...loading]);
    const plan = Object.assign(new Plan(), data, { store, entry, graphs });
    for (const [slot, weight] of data.weights) plan.#fixed[slot] = await store.weight(weight);
    plan.#fixed[STATUS] = await store.allocate(4);
    for (const stage of plan.stages) {
      Object.assign(stage, { uniform: await store.allocate(4 * stage.sizes.length, UNIFORM), sized: new Map() });
      for (const dispatch of stage.dispatches) dispatch.bindGroups = new Map();
    }
    return plan;
  }

  /** Give back all but the weights, since another plan takes over. */
  rest() {
    this.#scratch.forEach((block) => block.drop());
    this.#scratch.clear();
  }

  /** The outputs, with the bytes of those whose numbers are in `wanted`; or null if the run needs another plan. */
  async run(job, inputs, wanted, numbers, seed) {
    const { gpu } = job, slots = [...this.#fixed], given = new Map(), held = [];
    const place = (slot, value) => {
      slots[slot] = value.block;
      given.set(slot, value.bytes);
    };
    this.inputs.forEach((slot, k) => place(slot, inputs[k]));
    try {
      for (const [number, stage] of this.stages.entries()) {
        const key = [...numbers].join();
        const sized = cached(stage.sized, key, () => this.#evaluate(stage, numbers), REMEMBERED_SHAPES);
        sized.calls ??= await Promise.all(sized.active.map(async (call) => {
          return { ...call, pipeline: await this.store.pipeline(call.dispatch) };
        }));
        const values = job.issue(() => {
          if (number === 0 && this.errors.length) gpu.write(slots[STATUS], 0, new Uint8Array(4));
          for (const [slot, nbytes] of sized.needs) slots[slot] = this.#reserve(slot, nbytes);
          gpu.write(stage.uniform, 0, sized.words);
          job.dispatch(sized.calls, (dispatch) => this.#bindGroup(dispatch, stage.uniform, slots));
          return sized.yields.map(({ slot, type, dims }) => {
            return { type, dims, block: slots[slot]?.hold() ?? gpu.acquire(0), bytes: given.get(slot) };
          });
        });
        held.push(...values);
        if (!stage.host) {
          await this.#read(job, wanted.map((k) => values[k]), true);
          values.forEach(({ block }) => block.hold());
          return values;
        }
        const [results, reported] = await this.#perform(job, stage.host, values, seed);
        held.push(...results);
        stage.host.results.forEach((slot, k) => place(slot, results[k]));
        reported.forEach((x, k) => numbers.set(`${stage.host.name}_${k}`, BigInt(x)));
        if (!fits(this.entry, this.store.manifest.expressions, numbers)) return null;
      }
    } finally {
      dropAll(held);
    }
  }

  #evaluate({ sizes, needs, dispatches, host }, numbers) {
    const value = evaluator(this.expressions, numbers), number = (x) => Number(value(x));
    const most = new Map(), active = [];
    for (const [slot, nbytes, when] of needs) {
      if (value(when) >= 0) most.set(slot, Math.max(number(nbytes), most.get(slot) ?? 0));
    }
    for (const dispatch of dispatches) {
      const count = value(dispatch.when) >= 0 ? number(dispatch.groups) : 0;
      const [x, y] = count <= 65535 ? [count, 1] : [4096, Math.ceil(count / 4096)];
      if (count) active.push({ dispatch, x, y });
    }
    return {
      words: asBytes(Uint32Array.from(sizes, (x) => Number(BigInt.asUintN(32, value(x))))),
      needs: most,
      active,
      yields: (host?.args ?? this.outputs).map((tensor) => ({ ...tensor, dims: tensor.shape.map(number) })),
    };
  }

  /** A slot keeps its block from run to run, unless that is too small or a result still holds it. */
  #reserve(slot, nbytes) {
    const { gpu } = this.store, old = this.#scratch.get(slot);
    if (old?.size >= nbytes && old.holders === 1 && old.epoch === gpu.epoch) return old;
    old?.drop();
    return this.#scratch.set(slot, gpu.acquire(nbytes)).get(slot);
  }

  #bindGroup({ bindings, bindGroups }, uniform, slots) {
    const { gpu } = this.store, key = bindings.map(([slot]) => slots[slot].id).join();
    return cached(bindGroups, key, () => {
      const ranges = bindings.map(([slot, page]) => {
        const [buffer, offset] = slots[slot].at(page * this.page);
        return { buffer, offset, size: Math.min(this.page, buffer.size - (buffer.size % 4) - offset) };
      });
      const entries = [{ buffer: uniform.buffers[0] }, ...ranges].map((resource, binding) => ({ binding, resource }));
      return gpu.device.createBindGroup({ layout: gpu.layout(bindings).group, entries });
    }, REMEMBERED_GROUPS);
  }

  /** Bring values to the host. Whenever that waits, or if `always`, an error that a shader has reported is thrown. */
  async #read(job, values, always = false) {
    const missing = values.filter(({ bytes }) => !bytes), sources = missing.map((x) => [x.block, bytesOf(x)]);
    const checks = this.errors.length > 0 && (always || missing.length > 0);
    if (checks) sources.push([this.#fixed[STATUS], 4]);
    const arrays = sources.length ? await job.read(sources) : [];
    const node = checks && this.errors[new Uint32Array(arrays.pop().buffer)[0] - 1];
    if (node) throw new RangeError(`${node} got an index that is out of range. Check the ids in the inputs.`);
    missing.forEach((value, k) => (value.bytes = arrays[k]));
  }

  /** The results of a host step, and the numbers that it reports. */
  async #perform(job, step, args, seed) {
    if (step.task === "seed") return [[job.upload("int32", [], Int32Array.of(seed))], []];
    if (step.task === "fetch") {
      await this.#read(job, args);
      const [{ type, bytes }] = args; // floats are reported by their bits
      return [[], [...new (type.includes("int") ? arrayOf(type) : rawArray(type))(bytes.buffer)]];
    }
    await this.#read(job, args.slice(0, 2), true);
    const results = await repeat(job, step, args, this.graphs[step.body]);
    return [results, results.flatMap(({ dims }) => [0, dims.length, ...dims])];
  }
}

/** Run a loop. What it carries stays on the GPU, and what it scans is stacked on the host. */
async function repeat(job, { node, carried, conditional, unscanned }, [limit, first, ...rest], body) {
  const trips = new (arrayOf(limit.type))(limit.bytes.buffer)[0], captured = rest.slice(carried);
  const wanted = [0, ...unscanned.map((_, k) => 1 + carried + k)], scanned = unscanned.map(() => []);
  let state = [first, ...rest.slice(0, carried)]; // the condition, then what is carried
  state.forEach(({ block }) => block.hold());
  try {
    for (let trip = 0n; trip < trips && (!conditional || state[0].bytes[0]); trip++) {
      const counter = job.upload("int64", [], BigInt64Array.of(trip));
      const inputs = [counter, { ...state[0], dims: [] }, ...state.slice(1), ...captured];
      const results = await body.run(job, inputs, wanted).finally(() => counter.block.drop());
      const slices = results.splice(1 + carried);
      dropAll([...state, ...slices]);
      state = results;
      if (state[0].bytes.length !== 1) throw new Error(`${node}: the condition of its body must be one bool.`);
      slices.forEach((slice, k) => {
        if (scanned[k].push(slice) > 1 && show(slice.dims) !== show(scanned[k][0].dims)) {
          throw new Error(`${node}: the shape of a scanned output changes between trips.`);
        }
      });
    }
    const stacks = scanned.map((slices, k) => {
      const all = new Uint8Array(slices.length && slices.length * slices[0].bytes.length);
      slices.forEach(({ bytes }, trip) => all.set(bytes, trip * bytes.length));
      return job.upload(slices[0]?.type, slices.length ? [slices.length, ...slices[0].dims] : unscanned[k], all);
    });
    return [...state.splice(1), ...stacks];
  } finally {
    dropAll(state);
  }
}

class NoPlan extends Error {}

/** The model or a loop's body: plans, of which a run takes the first that fits. */
class Graph {
  #plans = new Map();
  #last;

  /** `choices` are `{ entry, graphs }`, where `graphs` are those of the entry's profile. */
  constructor(store, choices) {
    Object.assign(this, { store, choices });
  }

  plan(choice) {
    return once(this.#plans, choice, () => Plan.load(this.store, choice.entry, choice.graphs));
  }

  async run(job, inputs, wanted) {
    const numbers = new Map(), seed = Math.floor(Math.random() * 2 ** 31), last = this.#last?.choice;
    inputs.forEach(({ dims }, k) => {
      numbers.set(`in${k}_rank`, BigInt(dims.length));
      dims.forEach((dim, axis) => numbers.set(`in${k}_${axis}`, BigInt(dim)));
    });
    const known = numbers.size;
    // A plan with host steps can fail half way, so the one that worked last time goes first.
    for (const choice of last?.entry.checks.length > 1 ? [last, ...this.choices] : this.choices) {
      if (!fits(choice.entry, this.store.manifest.expressions, numbers)) continue;
      const plan = await this.plan(choice);
      if (plan !== this.#last?.plan) this.rest();
      this.#last = { choice, plan };
      const outputs = await plan.run(job, inputs, wanted, numbers, seed);
      if (outputs) return outputs;
    }
    throw Object.assign(new NoPlan(), { graph: this, byValues: numbers.size > known });
  }

  rest() {
    this.#last?.plan.rest();
  }
}

// Sessions

export class InferenceSession {
  #store;
  #graphs; // the model, then the bodies of its loops
  #onGpu = new Set(); // the numbers of the outputs that stay there
  #queue = Promise.resolve();
  #released;

  static async create(url, { device, onProgress, preferredOutputLocation } = {}) {
    if (typeof url !== "string" && !(url instanceof URL)) throw new TypeError("Give the URL of an export's folder.");
    const address = new URL(url, globalThis.document?.baseURI ?? globalThis.location?.href);
    if (address.pathname.endsWith(".onnx")) throw new Error(`${url} is ONNX. Run \`wgrt export\` on it first.`);
    address.pathname = address.pathname.replace(/(\/|\/model\.json)?$/, "/model.json");
    const reading = readManifest(address);
    reading.catch(() => {}); // the lack of WebGPU is told first
    const gpu = await Gpu.open(device), manifest = await reading;
    const session = new InferenceSession(new Store(gpu, address, manifest, onProgress), preferredOutputLocation);
    const [model] = session.#graphs;
    try {
      await model.plan(model.choices[0]);
    } catch (error) {
      await session.release();
      throw error;
    }
    return session;
  }

  constructor(store, location = "cpu") {
    if (!(store instanceof Store)) throw new TypeError("Use `await InferenceSession.create(url)`.");
    const { gpu, manifest } = (this.#store = store);
    const profiles = manifest.profiles.filter((profile) => !gpu.lacks(profile).length);
    if (!profiles.length) {
      throw new Error(`This export needs ${gpu.lacks(manifest.profiles.at(-1)).join(", ")}, which the device lacks.`);
    }
    // A run that fits no plan of the best profile may fit one of the next.
    const everyGraph = profiles.map((profile) => {
      const graphs = [];
      graphs.push(...profile.graphs.map((entries) => new Graph(store, entries.map((entry) => ({ entry, graphs })))));
      return graphs;
    });
    this.#graphs = [new Graph(store, everyGraph.flatMap(([model]) => model.choices)), ...everyGraph.flat()];
    this.device = gpu.device;
    this.profile = profiles[0].name;
    [this.inputMetadata, this.outputMetadata] = structuredClone([manifest.inputs, manifest.outputs]);
    this.inputNames = manifest.inputs.map(({ name }) => name);
    this.outputNames = manifest.outputs.map(({ name }) => name);
    const everywhere = this.outputNames.map((name) => [name, location]);
    for (const [name, place] of typeof location === "string" ? everywhere : Object.entries(location)) {
      if (place === "gpu-buffer") this.#onGpu.add(this.#outputNumber(name));
      else if (place !== "cpu") throw new TypeError(`A location is "cpu" or "gpu-buffer", not ${quote(place)}.`);
    }
  }

  async run(feeds, fetches) {
    const names = Array.isArray(fetches) ? [...new Set(fetches)] : this.outputNames;
    const numbers = names.map((name) => this.#outputNumber(name));
    const values = await this.#run(feeds, numbers.filter((k) => !this.#onGpu.has(k)));
    const tensors = numbers.map((k) => {
      const { type, dims, block, bytes } = values[k];
      if (this.#onGpu.has(k)) return gpuTensor({ type, dims, block: block.hold() });
      return new Tensor(type, new (arrayOf(type))(bytes.buffer), dims);
    });
    dropAll(values);
    return Object.fromEntries(names.map((name, k) => [name, tensors[k]]));
  }

  async timeKernels(feeds) {
    const timings = [];
    dropAll(await this.#run(feeds, [], timings));
    return (await Promise.all(timings)).flat();
  }

  release() {
    return (this.#released ??= this.#queue.then(() => {
      this.#graphs.splice(0).forEach((graph) => graph.rest());
      this.#store.release();
      this.#store.gpu.trim(0);
    }));
  }

  /** Inputs are taken at once, so the caller may change or dispose of them while the run waits for its turn. */
  #run(feeds, wanted, timings) {
    if (this.#released) throw new Error("This session was released.");
    const { gpu } = this.#store, job = new Job(gpu, timings);
    const inputs = this.#checked(feeds).map(({ type, dims, data, block }) => {
      return block ? { type, dims, block: block.hold() } : job.upload(type, dims, data);
    });
    const running = this.#queue.then(async () => {
      let outputs = [];
      try {
        outputs = await this.#graphs[0].run(job, inputs, wanted);
        await job.settle();
        return outputs.splice(0);
      } catch (error) {
        await job.settle(); // an error of the device is the cause of any other
        throw error instanceof NoPlan ? this.#explain(error, inputs) : error;
      } finally {
        dropAll([...inputs, ...outputs]);
        gpu.trim(IDLE_BYTES);
      }
    });
    this.#queue = running.catch(() => {}).then(() => {});
    return running;
  }

  #outputNumber(name) {
    const names = this.#store.manifest.outputs.map((output) => output.name);
    if (!names.includes(name)) throw new Error(`There is no output ${quote(name)}. There are: ${list(names)}.`);
    return names.indexOf(name);
  }

  /** The feeds in the model's order. */
  #checked(feeds) {
    const { inputs } = this.#store.manifest, names = inputs.map(({ name }) => name);
    if (typeof feeds !== "object" || !feeds) throw new TypeError("The inputs must be an object of tensors by name.");
    const unknown = Object.keys(feeds).find((name) => !names.includes(name));
    if (unknown !== undefined) throw new Error(`There is no input ${quote(unknown)}. There are: ${list(names)}.`);
    const missing = names.filter((name) => !Object.hasOwn(feeds, name));
    if (missing.length) throw new Error(`The model needs inputs that were not given: ${list(missing)}.`);
    return inputs.map((input) => {
      try {
        return this.#checkedInput(input, feeds[input.name]);
      } catch (error) {
        throw new error.constructor(`Input ${quote(input.name)}: ${error.message}`);
      }
    });
  }

  #checkedInput({ type, shape }, feed) {
    if (typeof feed?.type !== "string" || !feed.dims) throw new TypeError("It is not a Tensor.");
    if (feed.type !== type) throw new TypeError(`It has type ${feed.type}, but the model expects ${type}.`);
    const dims = shape?.length === 0 && show(feed.dims) === "[1]" ? [] : checkedDims(feed.dims);
    if (shape && (shape.length !== dims.length || shape.some((dim, k) => typeof dim === "number" && dim !== dims[k]))) {
      throw new RangeError(`It has shape ${show(dims)}, but the model expects ${show(shape)}.`);
    }
    if ((feed.location ?? "cpu") === "cpu") return new Tensor(type, feed.data, dims);
    const block = blockOf(feed);
    if (block.gpu && block.gpu !== this.#store.gpu) throw new Error("It is on another device.");
    if (block.size < bytesOf(feed)) throw new RangeError(`Its buffer is too small for the shape ${show(dims)}.`);
    return { type, dims, block };
  }

  #explain({ graph, byValues }, values) {
    const { inputs } = this.#store.manifest;
    const alike = (a, b) => a.shape?.every((dim) => dim !== null) && quote(a.shape) === quote(b.shape);
    // Of inputs that are declared alike and have one shape, such as the layers of a cache, the first says enough.
    const word = (name) => (/[\s"\\]/.test(name) ? `'${name}'` : name);
    const shapes = inputs.map(({ name }, k) => `${word(name)}=${values[k].dims}`).filter((_, k) => {
      const repeats = (other, j) => j < k && alike(other, inputs[k]) && show(values[j].dims) === show(values[k].dims);
      return values[k].dims.length && !inputs.some(repeats);
    });
    const text = quote(shapes.join(" ")), byShapes = !byValues && graph === this.#graphs[0];
    return new RangeError(
      `The export has no plan for these ${byShapes ? "shapes" : `values, in the shapes ${text}`}. If the model ` +
        `accepts them, export it again with ${byShapes ? `--shape ${text}` : "--input and a file that holds them"}.`,
    );
  }
}
