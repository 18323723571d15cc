// Declarations for wgrt.js. WebGPU's own types come with TypeScript's "dom" library, or from @webgpu/types.

/** `Float16Array` where the browser has one, and otherwise the bits in a `Uint16Array`. Both are accepted. */
type Halves = (typeof globalThis extends { Float16Array: { prototype: infer T } } ? T : never) | Uint16Array;

/** The array that holds each type. Types that JavaScript lacks are given as their bits, low bits first. */
export interface TensorData {
  float32: Float32Array;
  float16: Halves;
  int8: Int8Array;
  uint8: Uint8Array;
  int16: Int16Array;
  uint16: Uint16Array;
  int32: Int32Array;
  uint32: Uint32Array;
  int64: BigInt64Array;
  uint64: BigUint64Array;
  bool: Uint8Array;
  bfloat16: Uint16Array;
  int4: Uint8Array;
  uint4: Uint8Array;
  int2: Uint8Array;
  uint2: Uint8Array;
  [float: `float${4 | 6 | 8}_e${string}`]: Uint8Array;
}

export type TensorType = keyof TensorData;
export type Location = "cpu" | "gpu-buffer";

export class Tensor<T extends TensorType = TensorType> {
  /** A typed array is not copied. Without `dims`, the tensor is a vector. */
  constructor(
    type: T,
    data: TensorData[T] | (T extends "uint8" ? Uint8ClampedArray : never) | readonly (number | bigint | boolean)[],
    dims?: readonly number[],
  );
  /** The type is that of the array. */
  constructor(data: TensorData[T], dims?: readonly number[]);

  /** A tensor in your own buffer, which needs `STORAGE` usage and a size rounded up to 16 bytes. It stays yours. */
  static fromGpuBuffer<T extends TensorType = "float32">(
    buffer: GPUBuffer,
    options: { dataType?: T; dims: readonly number[] },
  ): Tensor<T>;

  readonly type: T;
  readonly dims: readonly number[];
  /** The number of elements. */
  readonly size: number;
  /** "none" once it is disposed. */
  readonly location: Location | "none";
  /** Throws unless the tensor is on the CPU. */
  readonly data: TensorData[T];
  /** Throws unless the tensor is on the GPU. The buffer may be longer than the tensor. */
  readonly gpuBuffer: GPUBuffer;

  /** The elements, read back if the tensor is on the GPU. */
  getData(dispose?: boolean): Promise<TensorData[T]>;
  /** Give its memory back for later runs. A run that was already started keeps what it needs. */
  dispose(): void;
}

export interface Metadata {
  readonly name: string;
  readonly type: TensorType;
  /** Each dimension is a number, a name or null. The whole is null if the model does not give the rank. */
  readonly shape: readonly (number | string | null)[] | null;
}

export interface InputMetadata extends Metadata {
  /** A shape that the export's first plan accepts. */
  readonly example: readonly number[];
}

export interface SessionOptions {
  /** By default, sessions share a device with the adapter's features and limits. */
  device?: GPUDevice;
  /** Called as bytes arrive. `total` grows if a run needs a further plan. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
  /** Where outputs are left, for all of them or by name. The default is "cpu". */
  preferredOutputLocation?: Location | Readonly<Record<string, Location>>;
}

export interface KernelTime {
  name: string;
  /** The ONNX nodes that it computes. */
  nodes: string[];
  /** null if the device lacks the feature "timestamp-query". */
  ms: number | null;
}

/** A Tensor, or an object with its fields, such as one that has been through `postMessage`. */
export type Feeds = Readonly<Record<string, Pick<Tensor, "type" | "dims" | "data">>>;

export class InferenceSession {
  private constructor();
  /** `url` is that of the folder which `wgrt export` wrote. */
  static create(url: string | URL, options?: SessionOptions): Promise<InferenceSession>;

  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InputMetadata[];
  readonly outputMetadata: readonly Metadata[];
  readonly device: GPUDevice;
  /** The name of the best profile that the device can run. */
  readonly profile: string;

  /** The outputs that `fetches` names, or all of them. Runs take turns, and take their inputs when they are called. */
  run(feeds: Feeds, fetches?: readonly string[]): Promise<Record<string, Tensor>>;
  /** Run once, and give the time of each dispatch in order. */
  timeKernels(feeds: Feeds): Promise<KernelTime[]>;
  /** Free the weights and the buffers, once the runs that were started have ended. Outputs stay valid. */
  release(): Promise<void>;
}

export {};
