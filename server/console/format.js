// Values as the console shows them.

/** Never rounds doubt away. An error of null is unknown. @type {(probability: number, error?: number | null) => string} */
export function percent(probability, error = 0) {
  if (probability === 0 || probability === 1) return `${error === 0 ? "" : "≈"}${100 * probability}%`;
  if (probability < 0.0005) return "<0.1%";
  return probability >= 0.9995 ? ">99.9%" : `${(100 * probability).toFixed(1)}%`;
}

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** With all its digits. @param {unknown} value */
export const text = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));

/** How a table's cell wraps: a short value never does, and a long one is given room. @param {unknown} value */
export function fit(value) {
  const { length } = text(value);
  return length > 40 ? "long" : length <= 20 && "short";
}

/** @param {string} type A column's SQL type. */
export const isNumeric = (type) => /^(smallint|integer|bigint|real|double precision|numeric)[^[]*$/.test(type);

/** What goes between two tokens of running text. @type {(token: string, next: string | undefined) => string} */
export const gap = (token, next) => (/^[(“‘]$/.test(token) || /^([.,;:!?)”’]|['’]s)$/.test(next) ? "" : " ");
