// Runs exported modules for emulator.py, a line of JSON for each request, so that Node starts only once.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { load } = await import(pathToFileURL(process.argv[2]));
let model, loaded;

async function answer({ path, inputs }) {
  if (path !== loaded) [model, loaded] = [await load(path), path];
  model.reset();
  const feeds = model.inputs.map(({ name, array }, index) => {
    const { buffer } = Uint8Array.from(Buffer.from(inputs[index].hex, "hex"));
    return [name, { data: new globalThis[array](buffer), shape: inputs[index].shape }];
  });
  const results = model.run(Object.fromEntries(feeds));
  const outputs = model.outputs.map(({ name }) => results[name]);
  return { outputs: outputs.map(({ data, shape }) => ({ hex: Buffer.from(data.buffer).toString("hex"), shape })) };
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await answer(JSON.parse(line)).catch(({ name, message }) => ({ error: name, message }));
  console.log(JSON.stringify(reply));
}
