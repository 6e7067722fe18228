// Calls the public API, and turns each failure into an error that says why.

export const baseUrl = new URL(".", location.href).href;
export const FILE_TYPE = "application/octet-stream";

let key = "";
export const hasKey = () => key !== "";
export function setKey(entered) {
  key = entered.trim();
}

export const modelPath = (model) => `v1/models/${encodeURIComponent(model.name)}`;

/** `body` is a file, or an object to send as JSON. The other options are those of `fetch`. */
export async function call(method, path, { body, ...options } = {}) {
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? FILE_TYPE : "application/json" };
  const content = isFile ? body : JSON.stringify(body);
  const response = await request(path, { method, headers, body: content, ...options });
  return response.status === 204 ? null : response.json();
}

/** For a route whose reply names the model's version, which must be the one that the page shows. */
export async function callModel(model, method, path, options) {
  const reply = await call(method, path, options);
  if (reply.version !== model.version) {
    throw new Error(`The server has a new version of “${model.name}”. Reload this page.`);
  }
  return reply;
}

export async function predict(model, body, signal) {
  const reply = await callModel(model, "POST", `${modelPath(model)}/predict`, { body, signal });
  return reply.predictions;
}

export async function request(path, { headers = {}, ...options }) {
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(baseUrl + path, { headers, ...options }).catch(() => {
    options.signal?.throwIfAborted();
    throw new Error("The server did not answer. Check that it is running, and try again.");
  });
  if (!response.ok) throw new Error(await reasonFor(response));
  return response;
}

export function openSocket(path) {
  const protocols = key ? ["tcn", `key.${encodeURIComponent(key)}`] : [];
  return new WebSocket(baseUrl.replace(/^http/, "ws") + path, protocols);
}

async function reasonFor(response) {
  if (response.status === 401) {
    return key ? "The server does not know this API key." : "This server needs an API key.";
  }
  if (response.headers.get("Content-Type") !== "application/problem+json") {
    return `The request failed with status ${response.status} ${response.statusText}`; // a proxy's
  }
  const { title, detail } = await response.json();
  return `${response.status === 422 ? "The server refused this" : title}: ${detail}`;
}

/** Gives out abort signals. Each new one aborts the one before, so a slow reply can't land late. */
export class Latest {
  #controller;

  next() {
    this.#controller?.abort();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }
}
