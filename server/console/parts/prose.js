// A page of tokens, shaded by doubt, of which one or a run within a sentence is selected.

import { element, fill, isFocusFree } from "../dom.js";
import { gap, percent } from "../format.js";
import { continues, kindOf, nameAround } from "../tags.js";
import { onQueueChange, pending } from "../writes.js";
import { intended } from "../decisions.js";
import { hueOf } from "./subject.js";

/** A token whose best label is less likely than this is marked as doubtful. */
const DOUBTFUL = 0.9;

/** @typedef {import("./inspector.js").Cell & {string: string, sentence: unknown, probability: number, start?: number, stop?: number}} Token */

/**
 * @param {import("../catalog.js").Subject} subject
 * @param {AbortSignal} signal
 * @param {(sentence: Token[], range: [number, number]) => void} onSelect The range is of places in the sentence.
 */
export function createProse(subject, signal, onSelect) {
  const node = element("div", { class: "prose", onkeydown, onmousedown, onmouseup });
  /** The selection reaches from `anchor` to `focus`. */
  let [tokens, nodes, anchor, focus] = [[], []];

  /** The first and last index of a token's sentence. */
  function sentenceOf(index) {
    const isIn = ({ sentence }) => sentence === tokens[index].sentence;
    return [tokens.findIndex(isIn), tokens.findLastIndex(isIn)];
  }

  function select(from, to = from, shouldFocus = true) {
    if (!tokens[from]) return;
    const [start, end] = sentenceOf(from);
    [anchor, focus] = [from, Math.max(start, Math.min(end, to))];
    const [first, last] = [Math.min(anchor, focus), Math.max(anchor, focus)];
    nodes.forEach((node, index) => {
      node.tabIndex = index === focus ? 0 : -1;
      node.classList.toggle("selected", first <= index && index <= last);
    });
    if (shouldFocus) nodes[focus].focus();
    onSelect(tokens.slice(start, end + 1), [first - start, last - start]);
  }

  function selectName() {
    const [start, end] = sentenceOf(focus);
    const labels = tokens.slice(start, end + 1).map(({ evidence, best }) => intended(evidence) ?? best);
    select(...nameAround(labels, focus - start).map((place) => start + place));
  }

  const lengthen = () => select(Math.min(anchor, focus), Math.max(anchor, focus) + 1);

  function onkeydown(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (/^n$/i.test(event.key)) return selectName();
    const doubtful = tokens.flatMap((token, index) => (token.probability < DOUBTFUL ? [index] : []));
    const next = {
      ArrowLeft: focus - 1,
      ArrowRight: focus + 1,
      ArrowUp: doubtful.findLast((index) => index < focus),
      ArrowDown: doubtful.find((index) => index > focus),
    };
    if (!Object.hasOwn(next, event.key)) return;
    event.preventDefault();
    const to = next[event.key] ?? focus;
    select(event.shiftKey ? anchor : to, to);
  }

  /** With Shift, the browser would extend a selection of its own. */
  function onmousedown(event) {
    if (event.shiftKey) event.preventDefault();
  }

  /** A drag selects the words that it has touched. */
  function onmouseup(event) {
    const selection = getSelection();
    if (event.shiftKey || event.detail > 1 || selection.isCollapsed) return;
    const isTouched = (node) => selection.containsNode(node.firstChild ?? node, true);
    select(nodes.findIndex(isTouched), nodes.findLastIndex(isTouched));
  }

  function onClick(event, index) {
    select(event.shiftKey ? anchor : index, index);
    if (event.detail === 2) selectName();
  }

  const markUnsaved = () =>
    nodes.forEach((node, index) => node.classList.toggle("unsaved", Boolean(pending(tokens[index].evidence.id))));

  /** The selection stays where it was. At first it is on the token with this key, or else on the most doubtful. */
  function show(latest, firstKey) {
    tokens = latest;
    nodes = tokens.map((token, index) =>
      tokenView(subject, token, tokens[index + 1], (event) => onClick(event, index)),
    );
    const sentences = Map.groupBy(tokens.keys(), (index) => tokens[index].sentence);
    const word = (index) => [nodes[index], gapBetween(tokens[index], tokens[index + 1])];
    fill(
      node,
      Array.from(sentences.values(), (indices) => element("p", {}, indices.map(word))),
    );
    markUnsaved();
    const doubts = tokens.map((token) => token.probability);
    const named = tokens.findIndex(({ key }) => String(key) === firstKey);
    select(anchor ?? (named < 0 ? doubts.indexOf(Math.min(...doubts)) : named), focus, isFocusFree());
  }

  onQueueChange(markUnsaved, signal);
  return {
    node,
    show,
    selectName,
    lengthen,
    refocus: () => nodes[focus].focus(),
    /** @param {string} id Of a token's evidence. */
    selectSlot: (id) => select(tokens.findIndex(({ evidence }) => evidence.id === id)),
  };
}

/** None if they touch in their source. */
const gapBetween = (token, next) => (token.stop && token.stop === next?.start ? "" : gap(token.string, next?.string));

function tokenView(subject, { string, sentence, best, probability, evidence }, next, onclick) {
  const [hue, isEvidence] = [hueOf(subject, best), evidence.seen !== null];
  const marks = [hue && "labelled", probability < DOUBTFUL && "doubtful", isEvidence && "evidence"];
  const goesOn = next?.sentence === sentence && continues(best, next.best);
  return element(
    "span",
    {
      class: ["token", ...marks].filter(Boolean).join(" "),
      style: { "--hue": hue ?? 0, "--sureness": probability },
      role: "button",
      tabindex: -1,
      title: `${best}, ${isEvidence ? "evidence" : percent(probability)}`,
      "data-label": hue && !goesOn ? kindOf(best) : null,
      onclick,
    },
    string,
  );
}
