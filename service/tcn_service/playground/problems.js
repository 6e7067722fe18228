// Says what went wrong, at the top of the page.

import { byId } from "./dom.js";

export function showProblem(error) {
  if (error.name !== "AbortError") byId("problem").textContent = error.message;
}

/** Wraps what the user starts, so that its problem takes the place of the last. */
export function attempt(action) {
  return async (...details) => {
    byId("problem").textContent = "";
    try {
      await action(...details);
    } catch (error) {
      showProblem(error);
    }
  };
}
