// The call as a curl command and as Python. Names come from a model's file, which anyone may have written, so every
// one goes through the quoting here. The token is read from the environment, and is never written out.

import { ROOT, inferencePath } from "../server.js";
import { Float, UNPRINTABLE, isBytes, isRecord, stringify } from "./json.js";

export const DEFAULT_SIGNATURE = "serving_default";
const TOKEN_VARIABLE = "SALVER_AUTH_TOKEN";
const LONGEST_ARGUMENT = 4000; // Linux refuses one of 128 KiB
const LEAST_REPEATED = 8;

/** A value that Python should see in another form than JSON does. */
export class Dual {
  constructor(json, python = json) {
    Object.assign(this, { json, python });
  }
}

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** `values` is a Dual of the inputs by name, or of the list of examples. */
export function requestBody({ signature, verb, values }) {
  const named = signature === DEFAULT_SIGNATURE ? {} : { signature_name: signature };
  return stringify({ ...named, [verb === "predict" ? "inputs" : "examples"]: values.json }, ",");
}

export function curl(call, needsToken) {
  const body = requestBody(call);
  const lines = [`curl ${shellQuoted(ROOT + inferencePath(call))}`];
  if (needsToken) lines.push(`-H "Authorization: Bearer $${TOKEN_VARIABLE}"`);
  // The body is one line that starts with a brace, so it cannot end the here-document.
  lines.push(body.length > LONGEST_ARGUMENT ? `--data-binary @- <<'JSON'\n${body}\nJSON` : `-d ${shellQuoted(body)}`);
  return lines.join(" \\\n  ");
}

export function python({ model, version, label, signature, verb, values }, needsToken) {
  const modules = new Set(needsToken ? ["os"] : []);
  const argument = literal(values.python, modules);
  const token = needsToken ? `, token=os.environ["${TOKEN_VARIABLE}"]` : "";
  const choice = label ? `, label=${text(label)}` : version ? `, version=${version}` : "";
  const named = signature === DEFAULT_SIGNATURE ? "" : `, signature=${text(signature)}`;
  return [
    ...[...[...modules].sort(), "salver"].map((name) => `import ${name}`),
    "",
    `client = salver.Client(${text(ROOT.replace(/\/$/, ""))}${token})`,
    `model = client.model(${text(model)}${choice})`,
    `print(model.${verb}(${argument}${named}))`,
  ].join("\n");
}

function text(value) {
  const escape = (character) => `\\U${character.codePointAt(0).toString(16).padStart(8, "0")}`;
  return JSON.stringify(value).replace(UNPRINTABLE, escape);
}

function literal(value, modules) {
  if (typeof value === "number") return Number.isFinite(value) ? String(value) : `float("${value}")`;
  if (typeof value === "string") return text(value);
  if (typeof value === "bigint") return String(value);
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value instanceof Float) return Number.isFinite(value.value) ? String(value) : literal(value.value, modules);
  if (isBytes(value)) {
    modules.add("base64");
    return `base64.b64decode(${text(value.b64)})`;
  }
  if (isRecord(value)) {
    return `{${Object.entries(value)
      .map(([key, each]) => `${text(key)}: ${literal(each, modules)}`)
      .join(", ")}}`;
  }
  if (value === null) return "None";
  const items = value.map((each) => literal(each, modules));
  const repeated = items.length >= LEAST_REPEATED && items.every((item) => item === items[0]);
  return repeated ? `[${items[0]}] * ${items.length}` : `[${items.join(", ")}]`;
}
