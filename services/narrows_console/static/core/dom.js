// @ts-check
// Building and updating elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {string | number | boolean | null | undefined} Plain */
/** @typedef {Record<string, Plain | Record<string, string> | ((event: any) => unknown)>} Attributes */

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "text", "g"]);
const PROPERTY = /^(on.+|value|checked)$/;

/** @type {WeakMap<Node, Attributes>} What was set as a property, and so is not an attribute. */
const properties = new WeakMap();

/**
 * An element, as in `h("td.number", { title }, "12")`.
 * @param {string} selector A tag, and any classes
 * @param {...(Attributes | Child)} parts
 * @returns {HTMLElement | SVGElement}
 */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
  /** @type {Attributes} */
  const given = {};
  for (const part of parts.flat(2)) {
    if (part instanceof Node || typeof part === "string") element.append(part);
    else if (part) Object.assign(given, part);
    // What is absent keeps its place, so that its coming and going does not move its siblings.
    else element.append("");
  }
  given.class = [...classes, given.class].filter(Boolean).join(" ") || null;

  /** @type {Attributes} */
  const own = {};
  for (const [name, value] of Object.entries(given)) {
    if (PROPERTY.test(name)) own[name] = value;
    else if (value === false || value === null || value === undefined) continue;
    else if (typeof value !== "object")
      element.setAttribute(name, value === true ? "" : `${value}`);
    else for (const [key, text] of Object.entries(value)) element.style.setProperty(key, text);
  }
  setProperties(element, own);
  return element;
}

/**
 * Make `shown` look like `wanted`, which is used up. Nodes stay where they can, and with them the
 * focus, the selection and each scroll position.
 * @param {ChildNode} shown
 * @param {ChildNode} wanted
 */
export function morph(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) {
    shown.replaceWith(wanted);
  } else if (isElement(shown) && isElement(wanted)) {
    copyAttributes(shown, wanted);
    const [before, after] = [[...shown.childNodes], [...wanted.childNodes]];
    after.forEach((child, n) => (before[n] ? morph(before[n], child) : shown.append(child)));
    before.slice(after.length).forEach((child) => child.remove());
    setProperties(shown, properties.get(wanted) ?? {});
  } else if (shown.nodeValue !== wanted.nodeValue) {
    shown.nodeValue = wanted.nodeValue;
  }
}

/**
 * @param {Node} node
 * @returns {node is HTMLElement | SVGElement}
 */
function isElement(node) {
  return node.nodeType === Node.ELEMENT_NODE;
}

/**
 * @param {HTMLElement | SVGElement} to
 * @param {HTMLElement | SVGElement} from
 */
function copyAttributes(to, from) {
  for (const name of to.getAttributeNames()) {
    if (!from.hasAttribute(name)) to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) === value) continue;
    // The content security policy forbids the attribute, and allows this.
    if (name === "style") to.style.cssText = value;
    else to.setAttribute(name, value);
  }
}

/**
 * @param {Element} element
 * @param {Attributes} wanted
 */
function setProperties(element, wanted) {
  for (const name of Object.keys({ ...properties.get(element), ...wanted })) {
    const value = wanted[name] ?? null;
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value);
  }
  properties.set(element, wanted);
}
