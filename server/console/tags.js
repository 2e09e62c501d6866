// Labels of tokens, as names. In BIO, `B-X` begins a name of the kind X, and `I-X` may only continue one.

/**
 * @typedef {string | null} Label
 * @typedef {Map<number, Label>} Relabelling New evidence, by the token's place in its sentence.
 */

export const OUTSIDE = "O";

/** @param {unknown} label */
export const kindOf = (label) => String(label).replace(/^[BI]-/, "");

/** @param {import("./catalog.js").Column} column */
export const kindsOf = ({ values }) => [...new Set(values.map(kindOf))];

/** @param {import("./catalog.js").Column} column */
const isBio = ({ values }) => values.some((value) => value.startsWith("B-"));

/** @param {Label | undefined} label */
const isInside = (label) => Boolean(label?.startsWith("I-"));

/** Whether the second label goes on with the name of the first. @type {(label: unknown, next: unknown) => boolean} */
export const continues = (label, next) => kindOf(label) === kindOf(next) && !String(next).startsWith("B-");

/** The first and last place of the name that holds this one. @type {(labels: unknown[], place: number) => [number, number]} */
export function nameAround(labels, place) {
  let [first, last] = [place, place];
  if (labels[place] === OUTSIDE) return [first, last];
  while (first > 0 && continues(labels[first - 1], labels[first])) first--;
  while (last + 1 < labels.length && continues(labels[last], labels[last + 1])) last++;
  return [first, last];
}

/** The label of a kind in the column's own scheme. */
function labelFor({ values }, kind, isFirst) {
  const candidates = [`${isFirst ? "B" : "I"}-${kind}`, kind, `B-${kind}`, `I-${kind}`];
  return candidates.find((label) => values.includes(label));
}

/**
 * Makes some tokens one name. What is left of a name that they cut becomes a name of its own.
 * @type {(column: import("./catalog.js").Column, evidence: Label[], range: [number, number], kind: Label) => Relabelling}
 */
export function labelName(column, evidence, [first, last], kind) {
  const labels = new Map();
  for (let place = first; place <= last; place++) labels.set(place, kind && labelFor(column, kind, place === first));
  const next = evidence[last + 1];
  if (kind !== null && isBio(column) && isInside(next)) labels.set(last + 1, labelFor(column, kindOf(next), true));
  return labels;
}

/**
 * Labels one token. Evidence that is joined to it by `I-` changes its kind with it, as the assertion of BIO demands.
 * @type {(column: import("./catalog.js").Column, evidence: Label[], place: number, label: Label) => Relabelling}
 */
export function labelToken(column, evidence, place, label) {
  if (label === null || !isBio(column)) return new Map([[place, label]]);
  const kind = kindOf(label);
  if (kind === label) return labelName(column, evidence, [place, place], kind);
  const isName = (label) => label !== null && label !== undefined && kindOf(label) !== label;
  // `I-` begins a name where there is none to continue.
  const canContinue = isInside(label) && (evidence[place - 1] === null || isName(evidence[place - 1]));
  const labels = new Map([[place, labelFor(column, kind, !canContinue)]]);
  for (let at = place + 1; isInside(evidence[at]); at++) labels.set(at, labelFor(column, kind, false));
  for (let at = place; isInside(labels.get(at)) && isName(evidence[at - 1]); at--) {
    labels.set(at - 1, labelFor(column, kind, !isInside(evidence[at - 1])));
  }
  return labels;
}

/**
 * Gives each token without evidence its likeliest label. Those of two neighbours need not fit, and are made to.
 * @type {(column: import("./catalog.js").Column, evidence: Label[], likeliest: string[]) => Relabelling}
 */
export function acceptRest(column, evidence, likeliest) {
  const all = evidence.map((label, place) => label ?? likeliest[place]);
  const isStray = (place) => isBio(column) && isInside(all[place]) && !continues(all[place - 1], all[place]);
  all.forEach((label, place) => isStray(place) && (all[place] = labelFor(column, kindOf(label), true)));
  return new Map([...all.entries()].filter(([place, label]) => label !== evidence[place]));
}
