// Each class's colour, which suits both the light and the dark theme.

import { element } from "./dom.js";

// Lightness and hue. Further classes take the same, turned a little each time round.
const TONES = [
  [0.7, 165],
  [0.74, 305],
  [0.8, 90],
  [0.7, 245],
  [0.68, 15],
  [0.83, 130],
  [0.64, 285],
  [0.72, 55],
  [0.84, 205],
  [0.83, 345],
];

export function colourOf(model, label) {
  if (label === model.background) return "oklch(0.75 0.015 260)";
  const index = model.classes.indexOf(label);
  const [lightness, hue] = TONES[index % TONES.length];
  return `oklch(${lightness} 0.14 ${hue + 17 * Math.floor(index / TONES.length)})`;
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
