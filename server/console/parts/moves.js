// Which rows of an answer have moved since an earlier one.

/** @typedef {{values: unknown[], probability: number, error: number | null}} Outcome */

/** A move counts if it is this large, and beyond sampling noise. */
const NOTABLE_CHANGE = 0.03;

/**
 * The rows of `now`, and those that have left, the largest `change` first.
 * @param {Outcome[]} before
 * @param {Outcome[]} now
 * @param {number} mostRows A longer list was cut, so a row that it lacks may be as probable as its last.
 * @returns {(Outcome & {change: number, isNew?: boolean, hasLeft?: boolean})[]}
 */
export function movesBetween(before, now, mostRows) {
  const keyOf = ({ values }) => JSON.stringify(values);
  const [earlier, later] = [before, now].map((list) => new Map(list.map((outcome) => [keyOf(outcome), outcome])));
  const absentFrom = (list) => (list.length > mostRows ? list.at(-1) : { probability: 0, error: 0 });
  const changeOf = (from, to) => {
    const change = to.probability - from.probability;
    return Math.abs(change) >= Math.max(NOTABLE_CHANGE, 3 * Math.hypot(from.error, to.error)) ? change : 0;
  };
  const present = now.map((outcome) => {
    const old = earlier.get(keyOf(outcome));
    const change = old ? changeOf(old, outcome) : Math.max(0, changeOf(absentFrom(before), outcome));
    return { ...outcome, change, isNew: !old };
  });
  const left = before
    .filter((outcome) => !later.has(keyOf(outcome)))
    .map((outcome) => ({ ...outcome, change: changeOf(outcome, absentFrom(now)), hasLeft: true }))
    .filter(({ change }) => change < 0);
  return [...present, ...left].sort((a, b) => Math.abs(b.change) - Math.abs(a.change));
}
