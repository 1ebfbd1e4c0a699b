// The protocol's JSON, which has bare NaN and Infinity, and integers too long for a double. Those become BigInts.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity|-?\d[\d.eE+-]*/g;
const SPECIAL = /^(NaN|-?Infinity|-?[1-9]\d{15,})$/;
const FLOAT = /^-?(0|[1-9]\d*)(?=[.eE])(\.\d+)?([eE][+-]?\d+)?$/;
// These can hide or reorder text, or act on a terminal that a command is pasted into.
export const UNPRINTABLE = /[\p{C}\p{Zl}\p{Zp}]/gu;

/** A feature takes its type from how its value is written, so a whole float must keep its point. */
export class Float {
  constructor(value) {
    this.value = Number(value);
  }

  toString() {
    return String(this.value).replace(/^-?\d+$/, "$&.0");
  }
}

/** With `keepFloats`, a number with a point or an exponent becomes a Float. */
export function parse(text, keepFloats = false) {
  if (!keepFloats && !/NaN|Infinity|(?<![.\d])\d{16}/.test(text)) return JSON.parse(text);
  const mark = `${crypto.getRandomValues(new Uint32Array(4)).join("")}:`; // no string of the text's own starts so
  const isSpecial = (token) => SPECIAL.test(token) || (keepFloats && FLOAT.test(token));
  const marked = text.replace(TOKEN, (token) => (isSpecial(token) ? `"${mark}${token}"` : token));
  return JSON.parse(marked, (_, value) => {
    if (typeof value !== "string" || !value.startsWith(mark)) return value;
    const token = value.slice(mark.length);
    if (FLOAT.test(token)) return new Float(token);
    return /\d/.test(token) ? BigInt(token) : Number(token);
  });
}

export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Float);
export const isBytes = (value) => isRecord(value) && Object.keys(value).length === 1 && typeof value.b64 === "string";

function quoted(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(text).replace(UNPRINTABLE, (character) => character.split("").map(escape).join(""));
}

/** On one line. `comma` goes between the items of a list. */
export function stringify(value, comma = ", ") {
  if (Array.isArray(value)) return `[${value.map((each) => stringify(each, comma)).join(comma)}]`;
  if (!isRecord(value)) return typeof value === "string" ? quoted(value) : String(value);
  const members = Object.entries(value).map(([key, each]) => `${quoted(key)}: ${stringify(each, comma)}`);
  return `{${members.join(", ")}}`;
}

/** Indented, but with each innermost list on one line. */
export function pretty(value, indent = "") {
  const members = Array.isArray(value) ? value : isRecord(value) ? Object.values(value) : [];
  if (!members.some((each) => typeof each === "object" && each !== null)) return stringify(value);
  const deeper = `${indent}  `;
  const keys = Array.isArray(value) ? null : Object.keys(value);
  const lines = members.map(
    (each, index) => `${deeper}${keys ? `${quoted(keys[index])}: ` : ""}${pretty(each, deeper)}`,
  );
  return `${keys ? "{" : "["}\n${lines.join(",\n")}\n${indent}${keys ? "}" : "]"}`;
}
