// Writes the page's requests as curl and as Python. The key is left to the variable KEY.

import { FILE_TYPE, baseUrl, hasKey, modelPath } from "./api.js";

const CURL_CHUNK = 1000; // steps
const LONGEST_ARGUMENT = 50; // more goes on standard input, which has no limit

/** `body` is a file, or a JSON body. */
export const predictCode = (model, body) => ({
  curl: () => curl("POST", `${modelPath(model)}/predict`, body),
  python() {
    const { sequences, ...options } = body instanceof File ? {} : body;
    return program(sequences ? [] : ["from pathlib import Path"], [
      `sequences = ${sequences ? python(sequences) : `Path(${python(body.name)})`}`,
      `with ${client()} as client:`,
      `    for prediction in client.predict(${python(model.name)}, sequences${keywords(options)}):`,
      "        print(prediction)",
    ]);
  },
});

export const streamCode = (model, steps, options) => ({
  curl() {
    const path = `${modelPath(model)}/streams/example`;
    const commands = [curl("PUT", path, options)];
    for (let offset = 0; offset < steps.length; offset += CURL_CHUNK) {
      commands.push(
        curl("POST", path, { offset, steps: steps.slice(offset, offset + CURL_CHUNK) }),
      );
    }
    return [...commands, curl("DELETE", path)].join("\n");
  },
  python: () =>
    program(
      [],
      [
        `steps = ${python(steps)}`,
        `with ${client()} as client:`,
        `    with client.stream(${python(model.name)}${keywords(options)}) as stream:`,
        "        for offset in range(0, len(steps), 10):",
        "            print(stream.push(steps[offset : offset + 10]))",
      ],
    ),
});

function curl(method, path, body) {
  const command = `curl -s -X ${method} ${shell(baseUrl + path)}`;
  const key = hasKey() ? ['-H "Authorization: Bearer $KEY"'] : [];
  return [command, ...key, ...(body ? [sending(body)] : [])].join(" \\\n  ");
}

function sending(body) {
  if (body instanceof File) {
    return `-H 'Content-Type: ${FILE_TYPE}' --data-binary ${shell(`@./${body.name}`)}`;
  }
  const json = JSON.stringify(body);
  const data = json.length <= LONGEST_ARGUMENT ? shell(json) : `@- <<'END'\n${json}\nEND`;
  return `-H 'Content-Type: application/json' -d ${data}`;
}

const shell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function program(imports, lines) {
  const standard = [...(hasKey() ? ["import os"] : []), ...imports];
  const blocks = [standard, ["from tcn_service.client import Client"], lines];
  return blocks
    .filter(({ length }) => length)
    .map((block) => block.join("\n"))
    .join("\n\n");
}

const client = () =>
  `Client(${python(baseUrl.slice(0, -1))}${hasKey() ? ', key=os.environ["KEY"]' : ""})`;

const given = (options) => Object.entries(options).filter(([, value]) => value !== undefined);
const keywords = (options) =>
  given(options)
    .map(([name, value]) => `, ${name}=${python(value)}`)
    .join("");

function python(value) {
  if (value === null) return "None";
  if (value === true) return "True";
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${given(value)
    .map(([name, one]) => `${python(name)}: ${python(one)}`)
    .join(", ")}}`;
}
