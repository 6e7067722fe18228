// Shows a model's input in the way that suits it.

import { SignalPlot } from "./signal_plot.js";
import { TokenText } from "./token_text.js";

/** Gives a function that loads steps into a plot or into text, and returns that view. */
export function signalViewIn(parent, options = {}) {
  const [plot, text] = [new SignalPlot(parent, options), new TokenText(parent, options)];
  return (model, steps, bandNames) => {
    const [view, other] = model.vocabulary ? [text, plot] : [plot, text];
    other.clear();
    view.load(model, steps, bandNames);
    return view;
  };
}
