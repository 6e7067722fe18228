// Each class's colour, which suits both the light and the dark theme.

import { element } from "./dom.js";

const GOLDEN_ANGLE = 137.5; // neighbours get distant hues, however many classes there are

export function colourOf(model, label) {
  if (label === model.background) return "oklch(0.75 0.015 260)";
  const index = model.classes.indexOf(label);
  return `oklch(${[0.69, 0.76, 0.72][index % 3]} 0.14 ${(175 + index * GOLDEN_ANGLE) % 360})`;
}

export function classChip(model, label) {
  const style = { "--colour": colourOf(model, label) };
  return element("span", { className: "class", title: label, style }, label);
}

export const themeColour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** `share` runs from -1, the strongest evidence against, to 1. */
export const evidenceColour = (share) => ({
  name: share < 0 ? "against" : "for",
  opacity: 0.75 * Math.abs(share) ** 0.75, // so that lesser evidence still shows
});
