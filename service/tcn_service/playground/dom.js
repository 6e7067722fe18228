// Builds elements. A string always becomes text, and never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, { style = {}, ...properties }, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(style)) made.style.setProperty(name, value);
  made.append(...children);
  return made;
}

export const muted = (text) => element("span", { className: "muted" }, text);
