// Numbers and text as people read them.

const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

export const amount = (value) => (value >= 10_000 ? COMPACT : SHORT).format(value);
export const duration = (ms) => (ms >= 1000 ? `${amount(ms / 1000)} s` : `${amount(ms)} ms`);
export const percent = (share) => `${amount(share * 100)}%`;
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const megabytes = (bytes) => (bytes >= 1e9 ? `${amount(bytes / 1e9)} GB` : `${amount(bytes / 1e6)} MB`);
export const typeOf = ({ dtype, shape, layout }) =>
  `${layout ? `${layout} ` : ""}${dtype}[${shape ? shape.join(",") : "any shape"}]`;

/** The middle goes, since a command's last arguments matter as much as its first. */
export function clipped(text, most) {
  if (text.length <= most) return text;
  return `${text.slice(0, most / 2)} … ${plural(text.length - most, "more character")} … ${text.slice(-most / 2)}`;
}
