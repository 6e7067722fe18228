// A token model's input, shown as text. It stands in for a SignalPlot, and has its methods.

import { element, muted } from "./dom.js";
import { colourOf, evidenceColour } from "./palette.js";
import { whole } from "./words.js";

const MOST_TOKENS = 400;

export class TokenText {
  #text = element("div", { className: "tokens", hidden: true, tabIndex: 0 });
  #onStep;
  #model;
  #steps;
  #stretch;
  #overlay;

  constructor(parent, { onStep }) {
    parent.append(this.#text);
    this.#onStep = onStep;
  }

  load(model, steps) {
    [this.#model, this.#steps, this.#overlay] = [model, steps, {}];
    this.#text.hidden = false;
  }

  show(stretch) {
    this.#stretch = stretch;
    this.#write();
  }

  overlay(changes) {
    Object.assign(this.#overlay, changes);
    this.#write();
  }

  clear() {
    this.#text.hidden = true;
  }

  /** Of too many tokens, it shows those up to the marked one, or else the last. */
  #write() {
    const { bands, explanation, marked } = this.#overlay;
    const { from, end } = this.#stretch;
    const stop = Math.min(end, Math.max((marked ?? end) + 20, from + MOST_TOKENS));
    const first = Math.max(from, stop - MOST_TOKENS);
    const tokens = this.#steps.slice(first, stop).map((token, at) => {
      const className = first + at === marked ? "marked" : "";
      const onclick = () => this.#onStep?.(first + at);
      return element("span", { className, title: `Step ${first + at}`, onclick }, token);
    });
    const covering = (start, end) =>
      tokens.slice(Math.max(0, start - first), Math.max(0, end - first));

    for (const { label, start, end } of bands?.label ?? []) {
      for (const token of covering(start, end)) {
        token.style.setProperty("--colour", colourOf(this.#model, label));
        token.title += `: ${label}`;
      }
    }
    const strongest = Math.max(...(explanation?.by_time.map(Math.abs) ?? []));
    explanation?.by_time.forEach((amount, at) => {
      const { name, opacity } = evidenceColour(amount / strongest || 0);
      for (const token of covering(explanation.edges[at], explanation.edges[at + 1])) {
        token.style.background = `color-mix(in srgb, var(--${name}) ${100 * opacity}%, transparent)`;
      }
    });
    const skipped = (count) => (count ? [muted(`… ${whole(count)} more`)] : []);
    this.#text.replaceChildren(...skipped(first), ...tokens, ...skipped(end - stop));
  }
}
