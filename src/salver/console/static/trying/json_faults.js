// Where a text stops being JSON, and why. Browsers' own messages differ, and some give no place.

const TOKEN = /\s*("(?:[^"\\\n]|\\.)*"?|[[\]{},:]|[^\s[\]{},:"]+|$)/y;
const WORD = /^(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|true|false|null|NaN|-?Infinity)$/;
const STRING = /^"([^"\\\0-\x1f]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*"$/;
const CLOSERS = { "[": "]", "{": "}" };

function wordFault(word) {
  if (word.startsWith('"')) {
    if (STRING.test(word)) return null;
    return /^".*"$/.test(word) ? "a backslash or a tab in a text must be escaped" : "this quote is never closed";
  }
  if (WORD.test(word)) return null;
  if (!word) return "it ends where a value should follow";
  if (/^[\]},:]$/.test(word)) return `a value is missing before “${word}”`;
  if (Number.isFinite(Number(word))) return `write ${word} as ${Number(word)}`;
  if (/^(true|false)$/i.test(word)) return `write ${word} as ${word.toLowerCase()}`;
  return /^[-+.\d]/.test(word) ? `${word} is not a number` : `put ${word.slice(0, 20)} in double quotes, if it is text`;
}

/** The first fault, with its offset. Null if there is none. */
function firstFault(text) {
  const open = [];
  let [expected, previous, commaAt] = ["value", "", 0];
  for (TOKEN.lastIndex = 0; ;) {
    const [, token] = TOKEN.exec(text);
    const [at, closer] = [TOKEN.lastIndex - token.length, CLOSERS[open.at(-1)]];
    if (token === closer && previous === ",") return [commaAt, "the last item has a comma after it"];
    if (token === closer && (expected === "comma" || previous === open.at(-1))) {
      open.pop();
      expected = "comma";
    } else if (expected === "comma") {
      if (!closer) return token ? [at, "there is more after the value. Put several in brackets"] : null;
      if (!token || /^[\]}]$/.test(token)) return [at, `a “${closer}” is missing`];
      if (token !== ",") return [at, "a comma is missing"];
      [expected, commaAt] = [closer === "]" ? "value" : "name", at];
    } else if (expected === "colon") {
      if (token !== ":") return [at, "a colon is missing"];
      expected = "value";
    } else if (expected === "name") {
      if (!STRING.test(token)) return [at, "a name in double quotes is missing"];
      expected = "colon";
    } else if (Object.hasOwn(CLOSERS, token)) {
      open.push(token);
      expected = token === "[" ? "value" : "name";
    } else {
      if (wordFault(token)) return [at, wordFault(token)];
      expected = "comma";
    }
    previous = token;
  }
}

export function describeFault(text) {
  const [at, fault] = firstFault(text) ?? [0, "the browser cannot read it"];
  const lines = text.slice(0, at).split("\n");
  return `at line ${lines.length}, column ${lines.at(-1).length + 1}: ${fault}.`;
}
