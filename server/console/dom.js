// Builds elements. Strings become text nodes, and nothing here parses HTML, so users' text stays text.

/** @typedef {Node | string | number | false | null | undefined | Child[]} Child */

/**
 * @param {string} tag
 * @param {Record<string, any>} properties Attributes, `on...` listeners, and `style` as an object of CSS properties.
 * @param {...Child} children
 */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.entries(value).forEach((entry) => node.style.setProperty(...entry));
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

/**
 * @param {HTMLElement} node
 * @param {...Child} children
 */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return node;
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

/** @type {(label: Child, onclick: () => void, properties?: object) => HTMLButtonElement} */
export const button = (label, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, label);

/**
 * Deaf to the second click of a double click, which would write again, or hit whatever has taken the first one's place.
 * Without `onclick`, it submits its form.
 * @type {(label: Child, onclick?: () => void, properties?: object) => HTMLButtonElement}
 */
export const writeButton = (label, onclick, properties = {}) =>
  button(label, (event) => (event.detail > 1 ? event.preventDefault() : onclick?.()), {
    type: onclick ? "button" : "submit",
    ...properties,
  });

/** Whether nothing in particular has the focus, as when its element was replaced. */
export const isFocusFree = () => document.activeElement.matches("body, main");

/** Whether a key is meant for a field. @param {KeyboardEvent} event */
export const isTyping = ({ target }) => target.isContentEditable || target.matches("input, select");

/** @type {(label: Child, href: string) => HTMLElement} */
export const link = (label, href) => element("a", { href }, label);

/** Dead without an address. @type {(label: Child, href: string | false | undefined) => HTMLElement} */
export const linkButton = (label, href) =>
  element("a", { class: "button", href, "aria-disabled": !href && "true" }, label);

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
export const field = (label, control) => element("label", { class: "field" }, element("span", {}, label), control);

/** @type {(values: string[], properties?: object) => HTMLSelectElement} */
export const select = (values, properties = {}) => element("select", properties, options(values));

/** @type {(values: string[]) => HTMLOptionElement[]} */
export const options = (values) => values.map((value) => element("option", { value }, value));

/** @type {(title: Child, aside: Child, ...body: Child[]) => HTMLElement} */
export const card = (title, aside, ...body) =>
  element("section", { class: "card" }, element("header", {}, element("h2", {}, title), aside), body);

/** @type {(page: string, parameters: Record<string, any>) => string} */
export const addressOf = (page, parameters) =>
  `#${page}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined))}`;

/** How many items of a list come before those that the address asks for. @param {URLSearchParams} address */
export const offsetIn = (address) => Math.max(0, Number.parseInt(address.get("offset")) || 0);
