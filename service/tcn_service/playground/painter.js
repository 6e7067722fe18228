// Paints on a chart's canvas. Across is in steps, and down is in CSS pixels.

import uPlot from "./uplot/uPlot.esm.js";

const TEXT_SIZE = 12;
const TEXT_COLOUR = "#14181f"; // on a class's colour, in either theme

export class Painter {
  #chart;

  constructor(chart) {
    this.#chart = chart;
  }

  sees({ start, end }) {
    const { min, max } = this.#chart.scales.x;
    return end - 0.5 > min && start - 0.5 < max;
  }

  /** Over steps `start` up to `end`. The text is left out unless it fits. */
  block({ start, end, top, height }, colour, { opacity = 1, text } = {}) {
    if (!this.sees({ start, end })) return;
    const left = this.#across(start - 0.5);
    const width = Math.max(1, this.#across(end - 0.5) - left);
    this.#with({ fillStyle: colour, globalAlpha: opacity }, (context) => {
      context.fillRect(left, pixels(top), width, pixels(height));
      if (!text || height <= TEXT_SIZE || width <= pixels(TEXT_SIZE)) return;
      context.font = `${pixels(TEXT_SIZE)}px system-ui, sans-serif`;
      Object.assign(context, {
        fillStyle: TEXT_COLOUR,
        textAlign: "center",
        textBaseline: "middle",
      });
      if (context.measureText(text).width + pixels(4) < width) {
        context.fillText(text, left + width / 2, pixels(top + height / 2 + 1));
      }
    });
  }

  rule(top, colour) {
    const { left, width } = this.#chart.bbox;
    this.#with({ fillStyle: colour }, (context) =>
      context.fillRect(left, pixels(top), width, pixels(1)),
    );
  }

  /** A pointer, and a line that is too thin to hide the shading. */
  mark(step, colour) {
    if (!this.sees({ start: step, end: step + 1 })) return;
    const [centre, size] = [this.#across(step), pixels(6)];
    this.#with({ fillStyle: colour }, (context) => {
      context.fillRect(centre, 0, pixels(1), this.#chart.bbox.height);
      context.fill(new Path2D(`M${centre - size} 0 h${2 * size + 1} L${centre} ${1.5 * size}`));
    });
  }

  #across(step) {
    const { min, max } = this.#chart.scales.x;
    return Math.round(this.#chart.valToPos(Math.max(min, Math.min(step, max)), "x", true));
  }

  /** uPlot remembers the canvas's settings, so they must be left as they were. */
  #with(settings, paint) {
    const context = this.#chart.ctx;
    context.save();
    paint(Object.assign(context, settings));
    context.restore();
  }
}

const pixels = (cssPixels) => Math.round(cssPixels * uPlot.pxRatio);
