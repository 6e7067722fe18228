// Labels and events as spans of steps: `{label, start, end}`.

export class LabelSpans {
  spans = [];
  #newest = new Map(); // by label

  /** `labels` is a label, or a multi-label model's list. */
  add(labels, start, end) {
    for (const label of [labels].flat()) {
      const span = this.#newest.get(label);
      if (span?.end === start) {
        span.end = end;
      } else {
        this.spans.push({ label, start, end });
        this.#newest.set(label, this.spans.at(-1));
      }
    }
  }
}

/** Pairs each start with its end. One that has none yet `isOpen`, and reaches to `offset`. */
export function eventSpans(events, offset) {
  const spans = new Map();
  for (const { type, label, start, end, peak } of events) {
    const isOpen = type === "start";
    spans.set(`${start} ${label}`, { label, start, end: isOpen ? offset : end, peak, isOpen });
  }
  return [...spans.values()];
}
