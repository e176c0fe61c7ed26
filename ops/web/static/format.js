// Numbers and times as text. What is not known is a dash.

export const DASH = "–";

const orDash = (format) => (value) => (value == null ? DASH : format(value));
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

export const whole = orDash((value) => Math.round(value).toLocaleString("en"));
export const compact = orDash((value) => short.format(value));
export const percent = orDash((share) => `${Number((share * 100).toFixed(1))}%`);
export const bytes = orDash((size) => (size < 2 ** 30 ? `${digits.format(size / 2 ** 20)} MiB` : `${digits.format(size / 2 ** 30)} GiB`));
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A larger unit takes over from two of it, so that 62 s does not read "1 min". */
export const duration = orDash((seconds) => {
  if (seconds > 0 && seconds < 1) return `${digits.format(seconds * 1000)} ms`;
  const [size, unit] = UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Number((seconds / size).toFixed(seconds / size < 10 ? 1 : 0))} ${unit}`;
});

export function ago(ms) {
  const seconds = Math.round((Date.now() - ms) / 1000);
  return seconds < 1 ? "now" : `${duration(seconds)} ago`;
}
