// @ts-check
// One query on its way, and what came of it.

/** @import { Answer } from "./answers.js" */
/** @import { Problem } from "./api.js" */
import { asProblem, query } from "./api.js";

export class Asking {
  #cancelled = new AbortController();
  /** @type {Answer | undefined} */
  answer;
  /** @type {Problem | undefined} */
  problem;

  /**
   * Sends it at once. It may cost link bytes, so only an operator's click or key makes one.
   * @param {{ sql: string } & Record<string, unknown>} question
   * @param {() => void} ended
   */
  constructor(question, ended) {
    this.sql = question.sql;
    query(question, this.#cancelled.signal)
      .then((answer) => (this.answer = answer))
      .catch((error) => (this.problem = asProblem(error)))
      .finally(ended);
  }

  get isRunning() {
    return !this.answer && !this.problem;
  }

  get wasCancelled() {
    return this.#cancelled.signal.aborted && !this.answer;
  }

  cancel() {
    this.#cancelled.abort();
  }
}
