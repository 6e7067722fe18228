// Plays steps through a stream's WebSocket, at a speed, with one frame in flight at a time.

import { call, callModel, modelPath, openSocket } from "./api.js";

const FRAME_MILLISECONDS = 40;
const MOST_STEPS = 200; // in a frame
const MOST_PROBABILITIES = 20_000; // in its reply

export class Player {
  #path;
  #model;
  #steps;
  #options;
  #socket;
  #opening;
  #isClosed = false;
  #awaited; // how to settle the promise of the next reply
  #fault;
  #resume = () => {};
  #isPaused = false;

  /** `options` is the body that opens the stream. */
  constructor(model, steps, options) {
    const [id] = crypto.getRandomValues(new BigUint64Array(1));
    this.#path = `${modelPath(model)}/streams/playground-${id.toString(36)}`;
    [this.#model, this.#steps, this.#options] = [model, steps, options];
  }

  get isPaused() {
    return this.#isPaused;
  }

  set isPaused(value) {
    this.#isPaused = value;
    this.#resume();
  }

  /** Yields each frame's reply, until the steps run out or it is closed. */
  async *replies(stepsPerSecond) {
    try {
      this.#opening = callModel(this.#model, "PUT", this.#path, { body: this.#options });
      await this.#opening;
      if (this.#isClosed) return;
      let { offset } = await this.#attach();
      const most = Math.min(MOST_STEPS, Math.ceil(MOST_PROBABILITIES / this.#model.classes.length));
      for (let due = 1, then = performance.now(); offset < this.#steps.length;) {
        await new Promise((wake) => setTimeout(wake, FRAME_MILLISECONDS));
        while (this.#isPaused) {
          await new Promise((wake) => (this.#resume = wake));
          then = performance.now();
        }
        const now = performance.now();
        due = Math.min(due + (stepsPerSecond() * (now - then)) / 1000, most); // no backlog builds
        then = now;
        const steps = this.#steps.slice(offset, offset + Math.floor(due));
        if (!steps.length) continue;
        due -= steps.length;
        const reply = await this.#ask({ steps, every: this.#options.hop ?? 1 });
        offset = reply.offset;
        yield reply;
      }
    } catch (error) {
      if (!this.#isClosed) throw error;
    } finally {
      this.close();
    }
  }

  close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#fail("The stream was closed.");
    this.#socket?.close();
    this.isPaused = false;
    const remove = () => call("DELETE", this.#path, { keepalive: true });
    this.#opening.then(remove, remove).catch(() => {}); // it is then left to expire
  }

  #attach() {
    this.#socket = openSocket(`${this.#path}/ws`);
    this.#socket.onmessage = ({ data }) => {
      const reply = JSON.parse(data);
      if (reply.detail) this.#fail(`The server refused these steps: ${reply.detail}`);
      else this.#awaited.resolve(reply);
    };
    this.#socket.onclose = ({ reason }) => {
      this.#fail(`The stream ended early: ${reason || "its WebSocket was lost"}.`);
    };
    return this.#nextReply();
  }

  #ask(frame) {
    if (this.#fault) throw this.#fault;
    this.#socket.send(JSON.stringify(frame));
    return this.#nextReply();
  }

  #nextReply() {
    return new Promise((resolve, reject) => (this.#awaited = { resolve, reject }));
  }

  #fail(reason) {
    this.#fault ??= new Error(reason);
    this.#awaited?.reject(this.#fault);
  }
}
