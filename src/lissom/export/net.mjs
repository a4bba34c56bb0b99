/* A model compiled by Lissom for WebAssembly, in browsers and Node.
 *
 *     const model = await load();
 *     const outputs = model.run({ x: { data: new Float32Array(6), shape: [2, 3] } });
 */

const PAGE_BYTES = 65536;
const STATUSES = ["OK", "UNSUPPORTED_CPU", "BAD_ARGUMENT", "BAD_SHAPE", "BAD_BUFFER", "BAD_DATA", "NO_RESOURCES", "NEEDS_ROOM"];
// The members of the C interface's tensor, as indices of 32-bit words.
const SHAPE = 2, BYTES = 4, CAPACITY = 8;

export class LissomError extends Error {
  name = "LissomError";

  constructor(code, message, options) {
    super(message, options);
    this.code = code;
  }
}

export async function load(source = new URL("./net.wasm", import.meta.url)) {
  let module;
  try {
    module = await compile(await source);
  } catch (cause) {
    const hint = cause instanceof WebAssembly.CompileError ? "it is no module, or this engine lacks SIMD: " : "";
    throw new LissomError("BAD_MODULE", `cannot load the model: ${hint}${cause.message}`, { cause });
  }
  const [section] = WebAssembly.Module.customSections(module, "lissom.1");
  if (!section) throw new LissomError("BAD_MODULE", "the module was not written by the same Lissom as this script");
  const description = JSON.parse(new TextDecoder().decode(section));
  const memory = new WebAssembly.Memory({ initial: description.pages });
  const { exports } = await WebAssembly.instantiate(module, { env: { memory } });
  return new Model(description, memory, exports);
}

async function compile(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source === "string" || source instanceof URL) {
    const url = /^[a-z][a-z\d+.-]+:/i.test(source) ? new URL(source) : null;
    const isFile = globalThis.process?.versions?.node && (!url || url.protocol === "file:");
    const files = isFile && (await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:fs/promises"));
    source = await (files ? files.readFile(url ?? source) : fetch(source));
  }
  if (!(source instanceof Response)) return WebAssembly.compile(source);
  if (!source.ok) throw new Error(`${source.url} gave status ${source.status}`);
  // Browsers keep the machine code of a streamed module, but only stream this type.
  if (source.headers.get("content-type") === "application/wasm") return WebAssembly.compileStreaming(source);
  return WebAssembly.compile(await source.arrayBuffer());
}

class Model {
  #description; #memory; #exports; #context;
  // Where the free memory starts. Each run lays its buffers out anew behind the context.
  #free;

  constructor(description, memory, exports) {
    [this.#description, this.#memory, this.#exports] = [description, memory, exports];
    [this.inputs, this.outputs] = structuredClone([description.inputs, description.outputs]);
    this.#free = description.pages * PAGE_BYTES;
    this.#context = this.#allocate(description.contextBytes);
    this.#check(this.#call("init"));
  }

  run(feeds) {
    const { inputs, outputs, contextBytes } = this.#description;
    const names = inputs.map(({ name }) => name), given = Object.keys(feeds ?? {});
    if (given.length !== names.length || !names.every((name) => given.includes(name))) {
      const shown = ArrayBuffer.isView(feeds) || Array.isArray(feeds) ? "an array" : JSON.stringify(given);
      throw new LissomError("BAD_ARGUMENT", `run takes an object with the inputs ${JSON.stringify(names)}, not ${shown}`);
    }
    this.#free = this.#context + contextBytes;
    inputs.forEach((input, index) => this.#feed(input, index, feeds[input.name]));
    this.#check(this.#call("prepare"));
    const behindInputs = this.#free;
    let status, places;
    do {
      this.#free = behindInputs;
      const arenaBytes = this.#call("arena_bytes");
      this.#call("bind_arena", this.#allocate(arenaBytes), arenaBytes);
      places = outputs.map((_, index) => {
        const capacity = this.#output(index)[CAPACITY], place = this.#allocate(capacity);
        this.#call("bind_output", index, place, capacity);
        return place;
      });
      status = this.#call("run");
    } while (STATUSES[status] === "NEEDS_ROOM");
    this.#check(status);
    return Object.fromEntries(outputs.map((output, index) => [output.name, this.#result(output, index, places[index])]));
  }

  reset() {
    this.#call("reset");
  }

  seed(seed) {
    this.#call("seed", BigInt(seed));
  }

  #feed(input, index, feed) {
    const { data, shape } = checked(input, feed);
    const sizes = this.#allocate(8 * shape.length), place = this.#allocate(data.byteLength);
    new BigInt64Array(this.#memory.buffer, sizes, shape.length).set(shape.map(BigInt));
    this.#check(this.#call("set_shape", index, sizes, shape.length));
    const stored = new globalThis[input.array](this.#memory.buffer, place, data.length);
    stored.set(input.dtype === "bool" ? data.map(Boolean) : data);
    this.#call("bind_input", index, place, data.byteLength);
  }

  #result(output, index, place) {
    const { buffer } = this.#memory, tensor = this.#output(index);
    return {
      data: new globalThis[output.array](buffer.slice(place, place + tensor[BYTES])),
      shape: Array.from(new BigInt64Array(buffer, tensor[SHAPE], output.shape.length), Number),
    };
  }

  #output(index) {
    return new Uint32Array(this.#memory.buffer, this.#call("output", index), CAPACITY + 1);
  }

  #allocate(bytes) {
    const start = Math.ceil(this.#free / 64) * 64, lacking = start + bytes - this.#memory.buffer.byteLength;
    try {
      if (lacking > 0) this.#memory.grow(Math.ceil(lacking / PAGE_BYTES));
    } catch (cause) {
      throw new LissomError("NO_RESOURCES", `the engine refuses ${start + bytes} bytes of memory`, { cause });
    }
    this.#free = start + bytes;
    return start;
  }

  #call(name, ...operands) {
    // Addresses from 2 GB on would come back negative.
    return this.#exports[`${this.#description.prefix}_${name}`](this.#context, ...operands) >>> 0;
  }

  #check(status) {
    if (!status) return;
    const text = new Uint8Array(this.#memory.buffer, this.#call("error"));
    throw new LissomError(STATUSES[status], new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
  }
}

/** A feed's data and shape. Without a shape, one open size follows from the length. */
function checked(input, feed) {
  const fail = (code, complaint) => {
    throw new LissomError(code, `input ${JSON.stringify(input.name)}: ${complaint}`);
  };
  const product = (sizes) => sizes.reduce((a, b) => a * (b ?? 1), 1);
  const data = ArrayBuffer.isView(feed) ? feed : feed?.data;
  // A canvas gives its pixels as clamped bytes.
  const kind = data?.[Symbol.toStringTag]?.replace("Clamped", "");
  if (kind !== input.array && !(kind === "Float16Array" && input.dtype === "float16"))
    fail("BAD_ARGUMENT", `the data must be a ${input.array}, not ${(data ?? feed)?.constructor?.name ?? feed}`);
  if (!feed.shape && input.shape.filter((size) => size === null).length > 1)
    fail("BAD_SHAPE", "several sizes are open, so give { data, shape }");
  const shape = Array.from(feed.shape ?? input.shape, (size) => size ?? Math.floor(data.length / product(input.shape)));
  if (!shape.every((size) => Number.isSafeInteger(size) && size >= 0))
    fail("BAD_SHAPE", `the sizes must be whole numbers, unlike [${shape}]`);
  if (product(shape) !== data.length)
    fail("BAD_SHAPE", `the shape [${shape}] has ${product(shape)} elements, but the data has ${data.length}`);
  return { data: new globalThis[input.array](data.buffer, data.byteOffset, data.length), shape };
}
