// The Node side of web.py. It runs in the folder that holds net.wasm and the inputs, and leaves the outputs there.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const job = JSON.parse(process.argv[2]);
const ort = await import(pathToFileURL(job.peer));
const { load } = await import(pathToFileURL("net.mjs"));
ort.env.wasm.numThreads = 1;

const feeds = {}, tensors = {};
const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array };
job.inputs.forEach(({ name, dtype, shape }, number) => {
  const data = new ARRAYS[dtype](Uint8Array.from(readFileSync(`input${number}`)).buffer);
  [feeds[name], tensors[name]] = [{ data, shape }, new ort.Tensor(dtype, data, shape)];
});

const loaders = {
  async lissom() {
    const model = await load();
    return () => model.run(feeds);
  },
  async peer() {
    const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all", logSeverityLevel: 3 };
    const session = await ort.InferenceSession.create(readFileSync(job.model), options);
    return () => session.run(tensors);
  },
};

async function timed(call) {
  const start = performance.now();
  await call();
  return performance.now() - start;
}

// A first call includes the load.
const runs = {}, times = {};
for (const [engine, loader] of Object.entries(loaders))
  times[engine] = [Infinity, await timed(async () => (runs[engine] = await loader())())];
for (let round = 0; round < job.rounds; round++) {
  for (const [engine, run] of Object.entries(runs)) {
    const latencies = [], end = performance.now() + 1e3 * job.seconds;
    while (latencies.length < 2 || performance.now() < end) latencies.push(await timed(run));
    times[engine][0] = Math.min(times[engine][0], latencies.sort((a, b) => a - b)[latencies.length >> 1]);
  }
}
for (const [engine, run] of Object.entries(runs))
  Object.values(await run()).forEach(({ data }, number) => writeFileSync(`${engine}${number}`, data));
console.log(JSON.stringify(times));
