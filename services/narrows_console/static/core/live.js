// @ts-check
// Keeps fresh whatever the page has read in its last drawing, and only while it can be seen.

/** @import { Problem } from "./api.js" */
import { asProblem, call } from "./api.js";

const ANSWER_WITHIN_MS = 10_000;
// Asking again with the same token would only fill the site's log.
const FINAL = new Set([401, 403]);

/**
 * @template T
 * @typedef {object} Source
 * @property {string} path
 * @property {string} what As in "Cannot show the sites"
 * @property {string} service
 * @property {number} everyS
 * @property {(text: string) => T} parse
 * @property {number} [samples] How many answers to keep, for rates
 */

/**
 * @template T
 * @typedef {object} Reading
 * @property {Source<T>} source
 * @property {T} [value] The latest, which is stale if there is a problem too
 * @property {{ value: T, at: number }[]} samples The oldest first, with the browser's time
 * @property {Problem} [problem]
 */

/** @template T */
class Feed {
  #ended = new AbortController();
  #timer = 0;
  #isAsking = false;

  /**
   * @param {Source<T>} source
   * @param {() => void} changed
   */
  constructor(source, changed) {
    /** @type {Reading<T>} */
    this.reading = { source, samples: [] };
    this.changed = changed;
  }

  async poll() {
    const { source, problem } = this.reading;
    clearTimeout(this.#timer);
    if (document.hidden || this.#isAsking || FINAL.has(problem?.status ?? 0)) return;
    this.#isAsking = true;
    this.reading = await this.#next();
    this.#isAsking = false;
    if (this.#ended.signal.aborted) return;
    this.#timer = setTimeout(() => this.poll(), source.everyS * 1000);
    this.changed();
  }

  end() {
    clearTimeout(this.#timer);
    this.#ended.abort();
  }

  /** @returns {Promise<Reading<T>>} */
  async #next() {
    const { source, samples } = this.reading;
    const signal = AbortSignal.any([this.#ended.signal, AbortSignal.timeout(ANSWER_WITHIN_MS)]);
    try {
      const value = source.parse(await call(source.service, source.path, signal));
      const kept = [...samples, { value, at: Date.now() }].slice(-(source.samples ?? 1));
      return { source, value, samples: kept };
    } catch (error) {
      const problem = asProblem(error);
      return FINAL.has(problem.status)
        ? { source, samples: [], problem }
        : { ...this.reading, problem };
    }
  }
}

export class Live {
  /** @type {Map<string, Feed<any>>} */
  #feeds = new Map();
  /** @type {Set<string>} */
  #wanted = new Set();
  #changed;

  /** @param {() => void} changed Called when a reading is new */
  constructor(changed) {
    this.#changed = changed;
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  /** Poll everything now. */
  refresh() {
    this.#feeds.forEach((one) => one.poll());
  }

  /**
   * What is known now. The first call for a source starts polling it.
   * @template T
   * @param {Source<T>} source
   * @returns {Reading<T>}
   */
  read(source) {
    let feed = this.#feeds.get(source.path);
    if (!feed) {
      this.#feeds.set(source.path, (feed = new Feed(source, this.#changed)));
      feed.poll();
    }
    this.#wanted.add(source.path);
    return feed.reading;
  }

  /** Stop polling what has not been read since the last call. */
  dropUnread() {
    for (const [path, feed] of this.#feeds) {
      if (this.#wanted.has(path)) continue;
      feed.end();
      this.#feeds.delete(path);
    }
    this.#wanted.clear();
  }

  /** The site's refusal of the token, or of its absence. */
  get unauthorised() {
    const problems = [...this.#feeds.values()].map((one) => one.reading.problem);
    return problems.find((one) => one?.status === 401);
  }
}
