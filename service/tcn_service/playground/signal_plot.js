// A signal, with a lane for each channel, shaded by evidence, over bands of labels and events.

import { element } from "./dom.js";
import { Painter } from "./painter.js";
import { colourOf, evidenceColour, themeColour } from "./palette.js";
import { Plot } from "./plot.js";
import { brief } from "./words.js";

const MOST_LANES = 16;
const BAND_HEIGHT = 24;
const MOST_STACKED = 4;
const MARGIN = 0.12; // above and below a line, as a share of its range

export class SignalPlot {
  #plot;
  #page = element("select", { ariaLabel: "Channels shown", hidden: true });
  #onStep;
  #height;
  #model;
  #steps;
  #bandNames;
  #lanes;
  #laneHeight;
  #bandHeight;
  #stretch;
  #overlay = {};

  constructor(parent, { group, onStep, height = 280 }) {
    parent.append(this.#page);
    this.#plot = new Plot(parent, "The signal, by channel and step", group);
    this.#onStep = onStep;
    this.#height = height;
    this.#page.onchange = () => {
      this.#build();
      this.show(this.#stretch);
    };
  }

  load(model, steps, bandNames) {
    if (model !== this.#model) this.#listPages(model.channels);
    [this.#model, this.#steps, this.#bandNames, this.#overlay] = [model, steps, bandNames, {}];
    this.#page.hidden = this.#page.length === 1;
    this.#build();
  }

  /** Steps `from` up to `end`, on an axis that runs to `to`. */
  show(stretch) {
    const { from, end, to } = (this.#stretch = stretch);
    const shown = this.#steps.slice(from, end);
    const columns = this.#lanes.map(({ channel }) => shown.map((step) => step[channel]));
    this.#plot.draw([shown.map((_, at) => from + at), ...columns], from, to);
  }

  /** Any of `bands` (for each name, `{label, start, end}` spans), `explanation` and `marked`. */
  overlay(changes) {
    Object.assign(this.#overlay, changes);
    this.#plot.chart.redraw(false);
  }

  clear() {
    this.#page.hidden = true;
    this.#plot.clear();
  }

  #listPages({ length }) {
    this.#page.replaceChildren();
    for (let first = 0; first < length; first += MOST_LANES) {
      const last = Math.min(first + MOST_LANES, length);
      this.#page.add(new Option(`Channels ${first + 1} to ${last} of ${length}`, first));
    }
  }

  #build() {
    const { channels, classes, thresholds } = this.#model;
    const first = Number(this.#page.value);
    this.#lanes = channels.slice(first, first + MOST_LANES).map((name, at) => ({
      name,
      channel: first + at,
      value: element("span", { className: "value" }),
    }));
    this.#laneHeight = Math.round(Math.max(26, Math.min(this.#height / this.#lanes.length, 150)));
    this.#bandHeight = BAND_HEIGHT * (thresholds ? Math.min(classes.length, MOST_STACKED) : 1);
    const named = (name) => element("span", { title: name }, name);
    const rows = [
      ...this.#lanes.map(({ name, value }) => ({
        height: this.#laneHeight,
        cells: [named(name), value],
      })),
      ...this.#bandNames.map((name) => ({ height: this.#bandHeight, cells: [named(name)] })),
    ];
    this.#plot.build(rows, {
      series: this.#lanes.map((_, at) => ({
        scale: `lane${at}`,
        width: 1.25,
        stroke: () => themeColour("ink"),
        points: { size: 3, fill: () => themeColour("ink"), show: false, filter: lonePoints },
      })),
      scales: Object.fromEntries(this.#lanes.map((_, at) => [`lane${at}`, this.#scaleOf(at)])),
      hooks: {
        drawAxes: [(chart) => this.#paintBehind(new Painter(chart))],
        setCursor: [(chart) => this.#readOut(chart)],
      },
    });
    const { chart } = this.#plot;
    chart.over.onclick = () => this.#onStep?.(chart.data[0][chart.cursor.idx]);
  }

  /** Each line has the whole chart, on a scale so wide that it keeps to its own lane. */
  #scaleOf(lane) {
    const { channel } = this.#lanes[lane];
    let [low, high] = [Infinity, -Infinity];
    for (const { [channel]: value } of this.#steps) {
      if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
    if (low > high) low = high = 0;
    const margin = MARGIN * (high - low) || Math.abs(high) || 1;
    const span = high - low + 2 * margin;
    const bands = (this.#bandNames.length * this.#bandHeight) / this.#laneHeight;
    const top = high + margin + lane * span;
    return { range: [top - (this.#lanes.length + bands) * span, top] };
  }

  #paintBehind(painter) {
    const { bands = {}, explanation, marked } = this.#overlay;
    const [height, count] = [this.#laneHeight, this.#lanes.length];
    for (let lane = 0; lane <= count; lane++) painter.rule(lane * height, themeColour("line"));
    if (explanation) this.#shade(painter, explanation);
    this.#bandNames.forEach((name, row) => {
      this.#paintBand(painter, bands[name] ?? [], count * height + row * this.#bandHeight + 1);
    });
    if (marked !== undefined) painter.mark(marked, themeColour("accent"));
  }

  #shade(painter, { edges, evidence }) {
    const strongest = Object.values(evidence)
      .flat()
      .reduce((most, one) => Math.max(most, Math.abs(one)), 0);
    const colours = { for: themeColour("for"), against: themeColour("against") };
    this.#lanes.forEach(({ name: channel }, lane) => {
      evidence[channel].forEach((amount, at) => {
        const { name, opacity } = evidenceColour(amount / strongest || 0);
        const place = { top: lane * this.#laneHeight, height: this.#laneHeight };
        painter.block({ start: edges[at], end: edges[at + 1], ...place }, colours[name], {
          opacity,
        });
      });
    });
  }

  /** Where several labels can hold at once, each has its own level. */
  #paintBand(painter, spans, top) {
    const visible = spans.filter((span) => painter.sees(span));
    const present = new Set(visible.map(({ label }) => label));
    const levels = this.#model.thresholds && this.#model.classes.filter((one) => present.has(one));
    const height = Math.min((this.#bandHeight - 2) / (levels?.length ?? 1), BAND_HEIGHT);
    for (const { label, start, end } of visible) {
      const place = { top: top + height * (levels?.indexOf(label) ?? 0), height };
      painter.block({ start, end, ...place }, colourOf(this.#model, label), { text: label });
    }
  }

  #readOut({ cursor, data }) {
    this.#lanes.forEach(({ value }, lane) => {
      const number = data[lane + 1][cursor.idx];
      value.textContent = number === undefined ? "" : number === null ? "gap" : brief(number);
    });
  }
}

/** A value with no neighbour makes no line, so it gets a dot. */
function lonePoints({ data }, series) {
  const values = data[series];
  const isLone = (at) => values[at] !== null && (values[at - 1] ?? values[at + 1] ?? null) === null;
  return [...values.keys()].filter(isLone);
}
