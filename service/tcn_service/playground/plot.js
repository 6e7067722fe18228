// A uPlot chart over steps, with a gutter of names beside it. It follows its width and the theme.

import { element } from "./dom.js";
import { themeColour } from "./palette.js";
import uPlot from "./uplot/uPlot.esm.js";
import { whole } from "./words.js";

const AXIS_HEIGHT = 24;
const WHOLE_STEPS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((power) => [
  power,
  2 * power,
  5 * power,
]);
const darkTheme = matchMedia("(prefers-color-scheme: dark)");

export class Plot {
  chart;
  #frame = element("div", { role: "img" });
  #gutter = element("div", { className: "gutter" });
  #root = element("div", { className: "plot", hidden: true }, this.#gutter, this.#frame);
  #group;

  /** The plots of one `group` zoom together. Those of none don't zoom. */
  constructor(parent, description, group) {
    this.#group = group;
    this.#frame.ariaLabel = description;
    parent.append(this.#root);
    new ResizeObserver(() => {
      const width = this.#frame.clientWidth;
      if (width) this.chart?.setSize({ width, height: this.chart.height });
    }).observe(this.#frame);
    darkTheme.addEventListener("change", () => this.chart?.redraw());
  }

  /** `rows` are `{height, cells}`, down the gutter. The rest are uPlot's options. */
  build(rows, { series, scales, hooks }) {
    this.clear();
    this.#root.hidden = false;
    this.#gutter.replaceChildren(
      ...rows.map(({ height, cells }) =>
        element("div", { style: { height: `${height}px` } }, ...cells),
      ),
    );
    const options = {
      width: this.#frame.clientWidth,
      height: rows.reduce((total, { height }) => total + height, AXIS_HEIGHT),
      padding: [0, 12, 0, 4],
      legend: { show: false },
      cursor: {
        y: false,
        points: { show: false },
        drag: { x: Boolean(this.#group) },
        sync: { key: this.#group },
      },
      scales: { x: { time: false, range: aroundWholeSteps }, ...scales },
      axes: [stepAxis(), { show: false }],
      series: [{}, ...series.map((one) => ({ points: { size: 4, show: false }, ...one }))],
      hooks,
    };
    this.chart = new uPlot(options, [[], ...series.map(() => [])], this.#frame);
  }

  /** `columns` has the steps and then each series. The axis runs from step `from` up to `to`. */
  draw(columns, from, to) {
    this.chart.batch(() => {
      this.chart.setData(columns, false);
      this.chart.setScale("x", { min: from - 0.5, max: to - 0.5 });
    });
  }

  clear() {
    this.chart?.destroy();
    this.chart = undefined;
    this.#root.hidden = true;
  }
}

/** Step i is drawn at i, and is as wide as from i - 0.5 to i + 0.5. */
function aroundWholeSteps(_, min, max) {
  const first = Math.ceil(min);
  return [first - 0.5, Math.max(first, Math.floor(max)) + 0.5];
}

const stepAxis = () => ({
  size: AXIS_HEIGHT,
  gap: 6,
  space: 60,
  incrs: WHOLE_STEPS,
  font: "12px system-ui, sans-serif",
  values: (_, steps) => steps.map((step) => whole(step + 0)), // adding 0 unsigns a zero
  stroke: () => themeColour("muted"),
  ticks: { show: false },
  grid: { width: 1, stroke: () => themeColour("line") },
});
