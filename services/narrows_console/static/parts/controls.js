// @ts-check
// Labelled inputs.

/** @import { View } from "../core/view.js" */
import { h } from "../core/dom.js";
import { choose } from "../core/view.js";

/**
 * A box that narrows a list by name, and its test.
 * @param {View} view
 * @param {string} label
 * @param {string} [choice] Its name in the address
 */
export function finder(view, label, choice = "find") {
  const text = view.choices.get(choice) ?? "";
  const box = h("input.find", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    value: text,
    oninput: (event) => choose(view, { [choice]: event.target.value }),
  });
  const wanted = text.trim().toLowerCase();
  return { box, matches: (/** @type {string} */ name) => name.toLowerCase().includes(wanted) };
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} changed
 */
export function checkbox(label, checked, changed) {
  const onchange = (/** @type {any} */ event) => changed(event.target.checked);
  return h("label", h("input", { type: "checkbox", checked, onchange }), label);
}

/**
 * @param {string} label
 * @param {[value: number, text: string][]} options
 * @param {number} chosen
 * @param {(value: number) => void} changed
 */
export function select(label, options, chosen, changed) {
  const onchange = (/** @type {any} */ event) => changed(Number(event.target.value));
  const items = options.map(([value, text]) => h("option", { value: String(value) }, text));
  return h(
    "label",
    label,
    h("select", { "aria-label": label, value: String(chosen), onchange }, items),
  );
}
