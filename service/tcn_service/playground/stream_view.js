// Plays the chosen sequence as a live stream, and shows the answers as they come.

import { showEvents, showProbabilities, showVerdict, showWarnings } from "./answers.js";
import { showCode } from "./code_view.js";
import { byId, muted } from "./dom.js";
import { Player } from "./player.js";
import { ProbabilityPlot } from "./probability_plot.js";
import { attempt } from "./problems.js";
import { signalViewIn } from "./signal_view.js";
import { streamCode } from "./snippets.js";
import { StreamLog } from "./stream_log.js";
import { counted, whole } from "./words.js";

const SECONDS_IN_VIEW = 6;
const NARROWEST_VIEW = 100; // steps
const WIDEST_VIEW = 4000;
const ANSWERS_IN_A_WINDOW = 128; // each answer runs a pooled model on its whole window

export class StreamView {
  #loadSignal = signalViewIn(byId("stream-signal"));
  #history = new ProbabilityPlot(byId("stream-history"));
  #data;
  #steps;
  #signal;
  #log;
  #player;

  constructor() {
    byId("play").onclick = attempt(() => (this.#player ? this.#pauseOrResume() : this.#play()));
    byId("reset").onclick = byId("join").onchange = attempt(() => this.show(this.#data));
    byId("speed").onchange = () => this.#draw();
    addEventListener("pagehide", () => this.leave());
  }

  show(data) {
    this.leave();
    const { model, sequences, index } = (this.#data = data);
    const options = optionsFor(this.#data);
    this.#steps = sequences.slice(index, byId("join").checked ? undefined : index + 1).flat();
    this.#signal = this.#loadSignal(
      model,
      this.#steps,
      options.events ? ["label", "events"] : ["label"],
    );
    this.#log = new StreamLog(model, WIDEST_VIEW);
    byId("join-label").hidden = index === sequences.length - 1;
    showCode(streamCode(model, this.#steps, options));
    this.#draw();
  }

  leave() {
    this.#player?.close();
    this.#player = undefined;
    byId("play").textContent = "Play";
  }

  async #play() {
    if (this.#log.offset) this.show(this.#data);
    const { model } = this.#data;
    const player = (this.#player = new Player(model, this.#steps, optionsFor(this.#data)));
    byId("play").textContent = "Pause";
    try {
      for await (const reply of player.replies(speed)) {
        this.#log.add(reply);
        this.#draw();
      }
    } finally {
      if (player === this.#player) this.leave();
    }
  }

  #pauseOrResume() {
    this.#player.isPaused = !this.#player.isPaused;
    byId("play").textContent = this.#player.isPaused ? "Resume" : "Pause";
  }

  #draw() {
    const { model } = this.#data;
    const { offset, answer, bands, warnings, steps, probabilities } = this.#log;
    const wanted = Math.max(NARROWEST_VIEW, SECONDS_IN_VIEW * speed());
    const width = Math.min(wanted, WIDEST_VIEW, this.#steps.length);
    const from = Math.max(0, offset - width);
    const stretch = { from, end: offset, to: from + width };
    this.#signal.show(stretch);
    this.#signal.overlay({ bands });
    this.#history.show(model, steps, probabilities, stretch);

    byId("progress").textContent = `${whole(offset)} of ${counted(this.#steps.length, "step")}`;
    showEvents(byId("stream-events"), model, bands.events);
    showWarnings(byId("stream-warnings"), warnings);
    if (answer) {
      showVerdict(
        byId("stream-verdict"),
        model,
        answer,
        `on steps ${whole(answer.start)} to ${whole(answer.offset)}`,
      );
      showProbabilities(byId("stream-probabilities"), model, answer.probabilities);
    } else {
      byId("stream-verdict").replaceChildren(
        muted("Press Play to send the steps through a WebSocket."),
      );
      byId("stream-probabilities").replaceChildren();
    }
  }
}

const speed = () => Number(byId("speed").value);

function optionsFor({ model: { readout, window, reading }, stated }) {
  const options = reading?.next_token ? stated : { ...stated, events: true };
  const hop = Math.ceil(window / ANSWERS_IN_A_WINDOW);
  return readout === "pooled" && hop > 1 ? { ...options, hop } : options;
}
