/* A model compiled by Lissom for WebAssembly: the types of the module beside this file. */

/** Elements in row-major order. A bool is a byte, and a 16-bit float is its bits. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

/** The data alone will do for an input with at most one open size. */
export type Feed<Data> = Data | { data: Data; shape: ArrayLike<number> };

/** An input or output. A quantised one has real = (stored - zeroPoint) * scale. */
export interface Port {
  name: string;
  dtype: string;
  /** The name of the typed array that holds it. */
  array: string;
  /** An open size is null. */
  shape: (number | null)[];
  /** What the output's indices, or its columns, stand for. */
  labels?: (string | number)[];
  scale?: number;
  zeroPoint?: number;
}

export interface Model {
  readonly inputs: Port[];
  readonly outputs: Port[];
  /** Computes the outputs, which are the caller's to keep. The model stays usable after a failure. */
  run(feeds: Inputs): Outputs;
  /** Puts a stateful model's state back as it began, and its random numbers back to their start. */
  reset(): void;
  /** Picks the sequence of the random operators to which the model gives no seed. */
  seed(seed: number | bigint): void;
}

export class LissomError extends Error {
  code: "BAD_MODULE" | "BAD_ARGUMENT" | "BAD_SHAPE" | "BAD_DATA" | "NO_RESOURCES";
}

type Source = string | URL | Response | BufferSource | WebAssembly.Module;

/** Loads the model, by default from the .wasm file beside the module. Each load has its own memory and state. */
export function load(source?: Source | Promise<Source>): Promise<Model>;
