// A serialized tf.Example, for a Predict signature that parses one. Classify and Regress take features as JSON.

import { isBytes } from "./json.js";
import { fromBase64, toBase64 } from "./tensors.js";

const utf8 = (text) => [...new TextEncoder().encode(text)];

function varint(number) {
  const bytes = [];
  let rest = BigInt.asUintN(64, BigInt(number));
  for (; rest > 127n; rest >>= 7n) bytes.push(Number(rest & 127n) | 128);
  return [...bytes, Number(rest)];
}

const field = (number, bytes) => [(number << 3) | 2, ...varint(bytes.length)].concat(bytes);

function float32(value) {
  const view = new DataView(new ArrayBuffer(4));
  view.setFloat32(0, Number(value), true);
  return [...new Uint8Array(view.buffer)];
}

const LISTS = {
  string: (values) =>
    field(
      1,
      values.flatMap((each) => field(1, isBytes(each) ? [...fromBase64(each.b64)] : utf8(each))),
    ),
  float32: (values) => field(2, field(1, values.flatMap(float32))),
  int64: (values) => field(3, field(1, values.flatMap(varint))),
};

/** `features` each have a name, a dtype and a value. The result is a b64 object. */
export function serializeExample(features) {
  const entries = features.flatMap(({ name, dtype, value }) =>
    field(1, field(1, utf8(name)).concat(field(2, LISTS[dtype]([value].flat())))),
  );
  return { b64: toBase64(Uint8Array.from(field(1, entries))) };
}
