// Saves the predictions for every sequence of the data, as the CSV that `tcn predict` prints.

import { answerAt } from "./answers.js";
import { predict } from "./api.js";
import { showCode } from "./code_view.js";
import { element } from "./dom.js";
import { predictCode } from "./snippets.js";

const FORMULA = /^(\s*[=+\-@]|[\t\r])/;
const NUMBER = /^[+-]?[0-9]+(\.[0-9]+)?$/;

export async function downloadPredictions({ model, file, sequences }) {
  const body = file ?? { sequences };
  showCode(predictCode(model, body));
  const predictions = await predict(model, body);
  const lines = Array.from(rowsOf(model, predictions), (row) => `${row.map(asCell).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  element("a", { href, download: `${model.name}-predictions.csv` }).click();
  URL.revokeObjectURL(href);
}

function* rowsOf(model, predictions) {
  const perStep = model.readout === "per_step";
  const verdict = model.thresholds ? ["labels"] : ["label", "confidence"];
  yield ["id", ...(perStep ? ["step"] : []), ...verdict, ...model.classes];
  for (const [index, prediction] of predictions.entries()) {
    const id = prediction.id ?? String(index);
    if (perStep) {
      for (const step of prediction.labels.keys()) {
        yield [id, String(step), ...cellsOf(model, answerAt(model, prediction, step))];
      }
    } else {
      yield [id, ...cellsOf(model, prediction)];
    }
  }
}

function cellsOf(model, { label, labels, confidence, probabilities }) {
  const verdict = labels
    ? [labels.join(model.reading?.label_separator ?? "|")]
    : [label, confidence.toFixed(6)];
  return [...verdict, ...model.classes.map((one) => probabilities[one].toFixed(6))];
}

/** A spreadsheet must not run a name as a formula. A signed number is no formula. */
function asCell(text) {
  const safe = FORMULA.test(text) && !NUMBER.test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
