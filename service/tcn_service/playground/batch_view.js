// Classifies the chosen sequence, and explains the answer.

import { answerAt, showEvents, showProbabilities, showVerdict, showWarnings } from "./answers.js";
import { Latest, predict } from "./api.js";
import { showCode } from "./code_view.js";
import { byId, muted } from "./dom.js";
import { downloadPredictions } from "./download.js";
import { EvidenceView } from "./evidence_view.js";
import { ProbabilityPlot } from "./probability_plot.js";
import { attempt } from "./problems.js";
import { signalViewIn } from "./signal_view.js";
import { predictCode } from "./snippets.js";
import { LabelSpans, eventSpans } from "./spans.js";
import { whole } from "./words.js";

export class BatchView {
  #loadSignal = signalViewIn(byId("batch-signal"), {
    group: "batch",
    onStep: attempt((step) => this.#explainStep(step)),
  });
  #history = new ProbabilityPlot(byId("batch-history"), "batch");
  #evidence = new EvidenceView();
  #latest = new Latest();
  #data;
  #steps;
  #signal;
  #prediction;

  constructor() {
    byId("focus").onchange = attempt(() => this.#prediction && this.#explain());
    byId("step").oninput = ({ target }) => this.#showStep(target.valueAsNumber);
    byId("step").onchange = attempt(({ target }) => this.#explainStep(target.valueAsNumber));
    byId("download").onclick = attempt(() => downloadPredictions(this.#data));
  }

  async show(data) {
    const { model, sequences, index } = data;
    if (model !== this.#data?.model) {
      const classes = model.classes.map((label) => new Option(label));
      byId("focus").replaceChildren(new Option("the answer"), ...classes);
    }
    [this.#data, this.#steps, this.#prediction] = [data, sequences[index], undefined];
    const perStep = model.readout === "per_step";
    const everything = { from: 0, end: this.#steps.length, to: this.#steps.length };
    this.#signal = this.#loadSignal(model, this.#steps, perStep ? bandNamesOf(model) : []);
    this.#signal.show(everything);
    this.#history.clear();
    this.#evidence.say("");
    byId("batch-probabilities").replaceChildren();
    byId("batch-warnings").replaceChildren();
    byId("step-row").hidden = byId("batch-events-section").hidden = true;
    byId("batch-verdict").replaceChildren(muted("No answer yet"));

    this.#prediction = await this.#predict();
    showWarnings(byId("batch-warnings"), this.#prediction.warnings ?? []);
    if (perStep) this.#showEveryStep(everything);
    else this.#showAnswer(this.#prediction);
    await this.#explain();
  }

  leave() {
    this.#latest.next();
  }

  async #predict(options = {}) {
    const { model, stated } = this.#data;
    if (bandNamesOf(model).includes("events")) options = { events: true, ...options };
    const body = { ...stated, ...options, sequences: [this.#steps] };
    showCode(predictCode(model, body));
    const [prediction] = await predict(model, body, this.#latest.next());
    return prediction;
  }

  #showAnswer(answer, remark) {
    showVerdict(byId("batch-verdict"), this.#data.model, answer, remark);
    showProbabilities(byId("batch-probabilities"), this.#data.model, answer.probabilities);
  }

  #showEveryStep(everything) {
    const { model } = this.#data;
    const { labels, probabilities, events } = this.#prediction;
    const labelled = new LabelSpans();
    labels.forEach((label, step) => labelled.add(label, step, step + 1));
    const bands = { label: labelled.spans, events: eventSpans(events ?? [], labels.length) };
    this.#signal.overlay({ bands });
    this.#history.show(model, [...labels.keys()], probabilities, everything);
    showEvents(byId("batch-events"), model, bands.events);
    byId("batch-events-section").hidden = !events;
    byId("step-row").hidden = false;
    byId("step").max = labels.length - 1;
    this.#showStep(labels.length - 1);
  }

  #showStep(step) {
    byId("step").value = step;
    this.#signal.overlay({ marked: step });
    this.#showAnswer(answerAt(this.#data.model, this.#prediction, step), `at step ${whole(step)}`);
  }

  async #explainStep(step) {
    if (byId("step-row").hidden || step === undefined) return;
    this.#showStep(step);
    await this.#explain(step);
  }

  /** A request of its own, since it is slower, and may be refused where the answer is not. */
  async #explain(step) {
    const label = this.#data.model.classes[byId("focus").selectedIndex - 1];
    const explain = label === undefined && step === undefined ? true : { label, step };
    this.#signal.overlay({ explanation: undefined });
    this.#evidence.say("Weighing the evidence…");
    try {
      const { explanation } = await this.#predict({ explain });
      if (explanation.step !== step) this.#showStep(explanation.step);
      this.#signal.overlay({ explanation });
      this.#evidence.show(this.#data.model, this.#steps, explanation);
    } catch (error) {
      if (error.name !== "AbortError") this.#evidence.say(error.message);
    }
  }
}

const bandNamesOf = (model) =>
  model.readout === "per_step" && model.events ? ["label", "events"] : ["label"];
