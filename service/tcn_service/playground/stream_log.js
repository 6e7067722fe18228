// What a stream has answered so far. Of the probabilities, it keeps only the latest.

import { LabelSpans, eventSpans } from "./spans.js";

export class StreamLog {
  offset = 0;
  answer;
  steps = []; // those that `probabilities` are for
  probabilities;
  #labels = new LabelSpans();
  #events = [];
  #warnings = new Map();
  #keptSteps;
  #delay;

  constructor({ classes, delay }, keptSteps) {
    this.probabilities = Object.fromEntries(classes.map((label) => [label, []]));
    this.#keptSteps = keptSteps;
    this.#delay = delay;
  }

  add(reply) {
    this.offset = reply.offset;
    this.#events.push(...(reply.events ?? []));
    if (reply.probabilities) this.answer = reply;
    for (const warning of reply.warnings ?? []) {
      this.#warnings.set(`${warning.cause} ${warning.channel}`, warning);
    }
    if (reply.trace) this.#extend(reply.trace);
  }

  get bands() {
    return { label: this.#labels.spans, events: eventSpans(this.#events, this.offset) };
  }

  /** The latest of each cause and channel. It stays after the stream has got over it. */
  get warnings() {
    return [...this.#warnings.values()];
  }

  #extend({ offsets, labels, probabilities }) {
    offsets.forEach((offset, at) => {
      const end = Math.max(1, offset - this.#delay); // of the steps that it is about
      const start = (this.steps.at(-1) ?? -1) + 1;
      if (start < end) this.#labels.add(labels[at], start, end);
      this.steps.push(end - 1);
    });
    const stale = this.steps.findIndex((step) => step >= this.offset - this.#keptSteps);
    this.steps.splice(0, stale);
    for (const [label, values] of Object.entries(this.probabilities)) {
      values.push(...(probabilities[label] ?? []));
      values.splice(0, stale);
    }
  }
}
