// Connects the page's parts: a key lists the models, a model offers data, and data goes to a view.

import { Latest, call, setKey } from "./api.js";
import { BatchView } from "./batch_view.js";
import { DataPicker } from "./data_picker.js";
import { byId } from "./dom.js";
import { showFacts } from "./model_facts.js";
import { attempt } from "./problems.js";
import { StreamView } from "./stream_view.js";

const views = { batch: new BatchView(), stream: new StreamView() };
const listing = new Latest();
let models = [];
let data = null;

const picker = new DataPicker((picked) => {
  data = picked;
  return showView();
});

function showView() {
  const mode = byId("modes").elements.mode.value;
  byId("work").hidden = !data;
  for (const [name, view] of Object.entries(views)) {
    view.leave();
    byId(name).hidden = name !== mode;
  }
  return data && views[mode].show(data);
}

function chooseModel() {
  const model = models[byId("model").selectedIndex];
  showFacts(model);
  return picker.offerFor(model);
}

async function listModels() {
  const chosen = byId("model").value;
  ({ models } = await call("GET", "v1/models", { signal: listing.next() }));
  byId("main").hidden = !models.length;
  if (!models.length)
    throw new Error("This server has no models. Add one to its folder, and reload.");
  byId("model").replaceChildren(
    ...models.map(({ name }) => new Option(name, name, false, name === chosen)),
  );
  await chooseModel();
}

byId("model").onchange = attempt(chooseModel);
byId("modes").onchange = attempt(showView);
byId("key-form").onsubmit = attempt((event) => {
  event.preventDefault();
  setKey(byId("key").value);
  return listModels();
});
attempt(listModels)();
