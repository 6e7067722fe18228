// The evidence for a label: in words, by channel, and close up if it lies in a part of the signal.

import { showEvidence } from "./answers.js";
import { byId } from "./dom.js";
import { SignalPlot } from "./signal_plot.js";
import { signed } from "./words.js";

export class EvidenceView {
  #closeUp = new SignalPlot(byId("close-up"), { height: 120 });

  show(model, steps, explanation) {
    const { label, edges, log_odds: logOdds, blank_log_odds: blank } = explanation;
    this.say(
      `Orange speaks for “${label}”, and blue against. Together they take its log-odds ` +
        `from ${signed(blank)}, for a blank input, to ${signed(logOdds)}.`,
    );
    if (model.vocabulary) return;
    showEvidence(byId("evidence"), explanation.by_channel);
    const [from, end] = [edges[0], edges.at(-1)];
    if (end - from < steps.length / 2) {
      this.#closeUp.load(model, steps, []);
      this.#closeUp.show({ from, end, to: end });
      this.#closeUp.overlay({ explanation });
    }
  }

  /** In place of any evidence. */
  say(words) {
    this.#closeUp.clear();
    byId("evidence").replaceChildren();
    byId("evidence-note").textContent = words;
  }
}
