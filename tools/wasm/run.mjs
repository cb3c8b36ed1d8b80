// Runs a wasm32-unknown-unknown program that imports nothing but a way to print: node run.mjs FILE
import { readFileSync } from "node:fs";

const host = {
  print_line(start, len) {
    console.log(Buffer.from(instance.exports.memory.buffer, start >>> 0, len).toString());
  },
};
const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]), { host });
// A panic traps, and the exception that this becomes fails the run.
process.exitCode = instance.exports.main(0, 0);
