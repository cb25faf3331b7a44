// @ts-check
// An answer's rows, a page at a time.

/** @import { Answer } from "../../core/answers.js" */
import { h } from "../../core/dom.js";
import { count } from "../../core/format.js";
import { asText } from "../../core/json.js";
import { isNumber, typeOf } from "../../core/sql.js";

const MAX_PAGE_ROWS = 100;
const MAX_PAGE_CELLS = 5000;
const MAX_CELL_CHARS = 500;

export class Grid {
  #first = 0;
  #answer;
  #redraw;

  /**
   * @param {Answer} answer
   * @param {() => void} redraw
   */
  constructor(answer, redraw) {
    this.#answer = answer;
    this.#redraw = redraw;
  }

  draw() {
    const { columns, rows } = this.#answer;
    const size = Math.min(MAX_PAGE_ROWS, Math.ceil(MAX_PAGE_CELLS / columns.length));
    const [first, end] = [this.#first, Math.min(this.#first + size, rows.length)];
    const kinds = columns.map((one) => isNumber(one) && "number");
    const head = columns.map((one, n) =>
      h("th", { scope: "col", class: kinds[n] }, one.name, h("span.type", typeOf(one))),
    );
    const body = rows.slice(first, end).map((row) =>
      h(
        "tr",
        row.map((value, n) => h("td", { class: kinds[n] }, cell(value))),
      ),
    );
    return [
      h(
        "div.scroll.short",
        { tabindex: 0, role: "group", "aria-label": "Rows" },
        h("table.grid", h("thead", h("tr", head)), h("tbody", body)),
      ),
      rows.length > size &&
        h(
          "div.toolbar",
          h("span.note", `Rows ${count(first + 1)} to ${count(end)} of ${count(rows.length)}`),
          h(
            "div.tools",
            this.#turn("First", 0),
            this.#turn("Previous", Math.max(0, first - size)),
            this.#turn("Next", end < rows.length ? end : first),
            this.#turn("Last", Math.floor((rows.length - 1) / size) * size),
          ),
        ),
    ];
  }

  /**
   * @param {string} label
   * @param {number} first
   */
  #turn(label, first) {
    const onclick = () => {
      this.#first = first;
      document.querySelector(".grid")?.parentElement?.scrollTo({ top: 0 });
      this.#redraw();
    };
    return h("button", { onclick, disabled: first === this.#first }, label);
  }
}

/** @param {unknown} value */
function cell(value) {
  if (value === null) return h("span.null", "NULL");
  const text = asText(value);
  const rest = text.length - MAX_CELL_CHARS;
  if (rest <= 0) return text;
  return [text.slice(0, MAX_CELL_CHARS), h("span.null", ` and ${count(rest)} more characters`)];
}
