// Chooses an example or a file, and one of its sequences. The server reads the files.

import { Latest, call, modelPath } from "./api.js";
import { byId, element } from "./dom.js";
import { examplesFor } from "./examples.js";
import { attempt } from "./problems.js";
import { counted, whole } from "./words.js";

export class DataPicker {
  #onPick;
  #model;
  #sources = [];
  #dropped; // the user's file, which outlasts a change of model
  #data;
  #latest = new Latest();

  /**
   * `onPick` gets `{model, file, sequences, index, stated}`, or null while there is nothing to show.
   * `file` is the user's own, if any, and `stated` holds the request options that it implies.
   */
  constructor(onPick) {
    this.#onPick = onPick;
    const step = (by) => attempt(() => this.#pick(this.#data.index + by));
    byId("source").onchange = attempt(() => this.#load());
    byId("sequence").onchange = attempt(({ target }) => this.#pick(Math.round(target.value) - 1));
    byId("previous").onclick = step(-1);
    byId("next").onclick = step(1);
    byId("file").onchange = attempt(({ target }) => {
      const [file] = target.files;
      target.value = ""; // so that choosing it again, once it is mended, is a change
      return this.#take(file);
    });
    this.#acceptDrops();
  }

  offerFor(model, keepsFile = this.#sources[byId("source").selectedIndex]?.isOwn) {
    this.#model = model;
    this.#sources = [...examplesFor(model), ...(this.#dropped ? [this.#dropped] : [])];
    byId("source").replaceChildren(...this.#sources.map(({ name }) => new Option(name)));
    byId("source").selectedIndex = keepsFile ? this.#sources.length - 1 : 0;
    return this.#load();
  }

  #acceptDrops() {
    const highlight = (isOn) => document.body.classList.toggle("dragging", isOn);
    document.ondragleave = () => highlight(false);
    document.ondragover = (event) => {
      event.preventDefault();
      highlight(true);
    };
    document.ondrop = (event) => {
      event.preventDefault();
      highlight(false);
      const [file] = event.dataTransfer.files;
      if (file && this.#model) attempt(() => this.#take(file))();
    };
  }

  async #take(chosen) {
    // A copy, since a browser refuses to send a file that has changed on disk since it was chosen.
    const content = await chosen.arrayBuffer().catch(() => {
      throw new Error(`${chosen.name} can't be read. Choose a file, and not a folder.`);
    });
    const file = new File([content], chosen.name);
    this.#dropped = { name: file.name, note: "", isOwn: true, fetchFile: () => file };
    await this.offerFor(this.#model, true);
  }

  async #load() {
    const [model, signal] = [this.#model, this.#latest.next()];
    const source = this.#sources[byId("source").selectedIndex];
    byId("pager").hidden = true;
    byId("data-warnings").replaceChildren();
    byId("data-note").textContent = "Reading…";
    this.#onPick(null);
    try {
      const file = await source.fetchFile?.(signal);
      const {
        sequences,
        ids,
        sample_rate,
        warnings = [],
      } = file
        ? await call("POST", `${modelPath(model)}/read`, { body: file, signal })
        : { sequences: [source.makeSteps()] };
      signal.throwIfAborted();
      const stated = sample_rate ? { sample_rate } : {};
      this.#data = {
        model,
        file: source.isOwn ? file : undefined,
        sequences,
        ids,
        stated,
        note: source.note,
      };
      byId("data-warnings").append(...warnings.map((warning) => element("li", {}, warning)));
    } finally {
      if (!signal.aborted) byId("data-note").textContent = "";
    }
    await this.#pick(0);
  }

  #pick(wanted) {
    const { sequences, ids, note } = this.#data;
    const index = Math.max(0, Math.min(wanted, sequences.length - 1));
    this.#data = { ...this.#data, index };
    byId("pager").hidden = sequences.length === 1;
    Object.assign(byId("sequence"), { max: sequences.length, value: index + 1 });
    byId("sequence-count").textContent = `of ${whole(sequences.length)}`;
    const named = ids && sequences.length > 1 ? `, with the id “${ids[index]}”` : "";
    byId("data-note").textContent = `${counted(sequences[index].length, "step")}${named}. ${note}`;
    return this.#onPick(this.#data);
  }
}
