// The probabilities over time, a line for each class.

import { element } from "./dom.js";
import { colourOf } from "./palette.js";
import { Plot } from "./plot.js";

const MOST_LINES = 10;
const ROW_HEIGHT = 34;

export class ProbabilityPlot {
  #plot;
  #drawn; // which lines the chart was built for

  constructor(parent, group) {
    this.#plot = new Plot(parent, "The probabilities, by step", group);
  }

  /** `probabilities` has a list for each class, as in a reply, with a value for each of `steps`. */
  show(model, steps, probabilities, { from, to }) {
    const labels = highestPeaks(model.classes, probabilities);
    const lines = JSON.stringify([model.version, labels]);
    if (lines !== this.#drawn) this.#build(model, labels);
    this.#drawn = lines;
    this.#plot.draw([steps, ...labels.map((label) => probabilities[label])], from, to);
  }

  clear() {
    this.#drawn = undefined;
    this.#plot.clear();
  }

  #build(model, labels) {
    const rows = ["100%", "probability", "0%"].map((text) => ({
      height: ROW_HEIGHT,
      cells: [element("span", {}, text)],
    }));
    this.#plot.build(rows, {
      series: labels.map((label) => ({ width: 1.75, stroke: colourOf(model, label) })),
      scales: { y: { range: [-0.25, 1.25] } }, // 0 and 1 are then level with their rows' text
    });
  }
}

function highestPeaks(classes, probabilities) {
  if (classes.length <= MOST_LINES) return classes;
  const peakOf = (label) => probabilities[label].reduce((most, one) => Math.max(most, one), 0);
  const ranked = classes.map((label) => [label, peakOf(label)]).sort((a, b) => b[1] - a[1]);
  return ranked
    .slice(0, MOST_LINES)
    .map(([label]) => label)
    .sort();
}
