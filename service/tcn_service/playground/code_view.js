// Shows the code for what was just done, and copies it.

import { byId } from "./dom.js";

const LONGEST_LINE = 96;
const MOST_LINES = 40;

let writers;
let code;

/** `latest` has a function for each language, since long data makes for long code. */
export function showCode(latest) {
  writers = latest;
  code = writers[byId("languages").elements.language.value]();
  const lines = code.split("\n");
  const shown = lines
    .slice(0, MOST_LINES)
    .map((line) => (line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE)}…` : line));
  if (lines.length > MOST_LINES) shown.push("…");
  byId("code").textContent = shown.join("\n");
  byId("copy-note").textContent = byId("code").textContent === code ? "" : "Shortened here";
}

/** Not by `navigator.clipboard`, which a page on plain HTTP has only at localhost. */
function copy() {
  const supply = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", `${code}\n`);
    byId("copy-note").textContent = "Copied";
  };
  document.addEventListener("copy", supply);
  getSelection().selectAllChildren(byId("code"));
  document.execCommand("copy");
  getSelection().removeAllRanges();
  document.removeEventListener("copy", supply);
}

byId("languages").onchange = () => showCode(writers);
byId("copy").onclick = copy;
