// The parts of an answer, as words and bars.

import { element, muted } from "./dom.js";
import { classChip, colourOf, evidenceColour } from "./palette.js";
import { counted, percent, sentence, signed, whole } from "./words.js";

const MOST_BARS = 9;
const MOST_LISTED = 100;

/** One step of a per-step prediction or of a trace, in the form of a whole sequence's. */
export function answerAt(model, { labels, probabilities }, at) {
  const entries = model.classes.map((label) => [label, probabilities[label][at]]);
  const answer = { probabilities: Object.fromEntries(entries) };
  if (model.thresholds) return { ...answer, labels: labels[at] };
  return { ...answer, label: labels[at], confidence: answer.probabilities[labels[at]] };
}

export function showVerdict(place, model, { label, labels = [label], confidence }, remark) {
  const remarks = [labels.length ? confidence && percent(confidence) : "No label holds", remark];
  place.replaceChildren(
    ...labels.map((one) => classChip(model, one)),
    muted(remarks.filter(Boolean).join(" ")),
  );
}

/** The likeliest classes, in the model's order, so that a live bar keeps its place. */
export function showProbabilities(list, model, probabilities) {
  const likeliest = greatest(model.classes, (label) => probabilities[label]);
  const bars = model.classes
    .filter((label) => likeliest.includes(label))
    .map((label) => {
      const share = probabilities[label];
      return bar(label, share, colourOf(model, label), percent(share));
    });
  list.replaceChildren(...bars);
}

export function showEvidence(list, byChannel) {
  const strength = (channel) => Math.abs(byChannel[channel]);
  const channels = greatest(Object.keys(byChannel), strength);
  const bars = channels.map((channel) => {
    const colour = `var(--${evidenceColour(byChannel[channel]).name})`;
    return bar(
      channel,
      strength(channel) / strength(channels[0]) || 0,
      colour,
      signed(byChannel[channel]),
    );
  });
  list.replaceChildren(...bars);
}

export function showWarnings(list, warnings) {
  const items = warnings
    .slice(0, MOST_BARS)
    .map(({ detail }) => element("li", {}, sentence(detail)));
  const more = warnings.length - items.length;
  list.replaceChildren(
    ...items,
    ...(more ? [element("li", {}, `And ${counted(more, "other")}.`)] : []),
  );
}

/** The newest first. */
export function showEvents(list, model, spans) {
  const items = spans
    .slice(-MOST_LISTED)
    .reverse()
    .map(({ label, start, end, peak, isOpen }) => {
      const steps = isOpen
        ? `since step ${whole(start)}`
        : `steps ${whole(start)} to ${whole(end)}`;
      const outcome = muted(isOpen ? "under way" : `peak ${percent(peak)}`);
      return element(
        "li",
        {},
        classChip(model, label),
        element("span", { className: "grow" }, steps),
        outcome,
      );
    });
  const rest = spans.length ? `And ${whole(spans.length - items.length)} earlier.` : "None.";
  if (!spans.length || spans.length > items.length) items.push(element("li", {}, muted(rest)));
  list.replaceChildren(...items);
}

const greatest = (names, sizeOf) =>
  names.toSorted((a, b) => sizeOf(b) - sizeOf(a)).slice(0, MOST_BARS);

function bar(name, share, colour, figure) {
  const fill = element("span", { style: { width: `${100 * share}%`, background: colour } });
  return element(
    "li",
    {},
    element("span", { title: name }, name),
    element("span", { className: "track" }, fill),
    element("span", {}, figure),
  );
}
