// What a model takes and answers.

import { byId, element } from "./dom.js";
import { classChip } from "./palette.js";
import { brief, counted, percent, whole } from "./words.js";

const READOUTS = {
  pooled: "For the whole sequence",
  last: "For the last step",
  per_step: "For each step",
};

export function showFacts(model) {
  const facts = {
    Classes: listed(model.classes, 12, (label) => classChip(model, label)),
    Channels: model.channels && listed(model.channels, 4, (name) => element("span", {}, name)),
    Vocabulary: model.vocabulary && counted(model.vocabulary.length, "token"),
    Answers: READOUTS[model.readout] + (model.thresholds ? ", with any number of labels" : ""),
    "Receptive field": counted(model.receptive_field, "step"),
    Stride: model.stride > 1 && counted(model.stride, "step"),
    Delay: model.delay > 0 && counted(model.delay, "step"),
    Window: model.readout === "pooled" && counted(model.window, "step"),
    "Sample rate": model.sample_rate && `${brief(model.sample_rate)} steps/s`,
    Accuracy: recordedAccuracy(model),
    Provider: model.provider.toUpperCase() + (model.quantization ? ", int8" : ""),
    Version: model.version,
  };
  byId("facts").replaceChildren(
    ...Object.entries(facts)
      .filter(([, fact]) => fact)
      .flatMap(([name, fact]) => [element("dt", {}, name), element("dd", {}, fact)]),
  );
}

function listed(names, most, show) {
  const more = element("button", { className: "link" }, `and ${whole(names.length - most)} more`);
  const list = element("div", { className: "names" }, ...names.slice(0, most).map(show));
  more.onclick = () => more.replaceWith(...names.slice(most).map(show));
  if (names.length > most) list.append(more);
  return list;
}

function recordedAccuracy({ readout, training }) {
  const { validation_accuracy: accuracy, validation_count: count } = training;
  if (typeof accuracy !== "number") return "Not recorded";
  const unit = readout === "per_step" ? "held-out step" : "held-out sequence";
  return `${percent(accuracy)} of ${counted(count, unit)}`;
}
