// The examples that suit a model. A model file holds no training data, so most are made up.

import { request } from "./api.js";

const VOWELS = "JapaneseVowels_TEST.ts.gz";
const VOWELS_CREDIT = "JapaneseVowels, by Kudo, Toyama and Shimbo (1999; CC BY 4.0).";
const MADE_UP = "Made up to fit the model's input, so no label is the right one.";
const LONGEST = 2000; // steps

/** Each has a `name`, a `note`, and either `fetchFile(signal)` or `makeSteps()`. */
export function examplesFor(model) {
  const length = Math.min(model.readout === "pooled" ? model.window : 400, LONGEST);
  const madeUp = (name, makeSteps) => ({ name, note: MADE_UP, makeSteps });
  if (model.vocabulary) return [madeUp("Random tokens", () => tokens(model, Math.min(length, 80)))];
  const examples = [
    madeUp("Made-up waves", () => waves(model, length)),
    madeUp("Waves from a failing sensor", () => failing(model, Math.max(length, 400))),
  ];
  if (model.channels.length === 12 && model.classes.join() === "1,2,3,4,5,6,7,8,9") {
    examples.unshift({ name: "Test utterances", note: VOWELS_CREDIT, fetchFile: fetchVowels });
  }
  return examples;
}

async function fetchVowels(signal) {
  const response = await request(`playground/${VOWELS}`, { signal });
  return new File([await response.blob()], VOWELS);
}

function tokens({ vocabulary }, length) {
  const random = seededRandom();
  return Array.from({ length }, () => vocabulary[Math.ceil(random() * (vocabulary.length - 1))]);
}

function waves(model, length) {
  const random = seededRandom();
  const periods = model.channels.map(() => [40 + 80 * random(), 9 + 20 * random()]);
  return Array.from({ length }, (_, step) =>
    periods.map(([slow, fast], channel) => {
      const turn = 2 * Math.PI * (step + 17 * channel);
      const deviation =
        Math.sin(turn / slow) + 0.5 * Math.sin(turn / fast) + 0.3 * (random() - 0.5);
      return onTrainingScale(model, channel, deviation);
    }),
  );
}

/** The first channel sticks a quarter of the way in, and near the end the last one runs away. */
function failing(model, length) {
  const steps = waves(model, length);
  const [stuckAt, runsAt] = [0.25, 0.85].map((share) => Math.floor(share * length));
  const last = model.channels.length - 1;
  for (let step = stuckAt; step < length; step++) {
    steps[step][0] = steps[stuckAt][0];
    if (step > runsAt) steps[step][last] = onTrainingScale(model, last, step - runsAt);
  }
  return steps;
}

function onTrainingScale({ statistics }, channel, deviation) {
  const mean = statistics?.mean[channel] ?? 0;
  const spread = Math.abs(statistics?.spread[channel] || 1);
  const decimals = Math.max(0, 3 - Math.floor(Math.log10(spread)));
  return Number((mean + spread * deviation).toFixed(decimals));
}

/** Park and Miller's generator, so that an example is the same at every visit. */
function seededRandom() {
  let state = 20_240_229;
  return () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
}
