// Elements are built only from nodes and strings, never from markup, so that users' names stay text.

export const getElement = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child !== null));
  return element;
}

export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function setChildren(id, ...children) {
  getElement(id).replaceChildren(...children.flat(2).filter((child) => child !== null));
}

export const createSwatch = (colour) => createElement("span", { class: "swatch", style: { background: colour } });

const MESSAGE_TIMEOUT_MS = 3000;
let messageTimer;

/** Show `text` briefly, or with `persistent` until the next action or a click on it. */
export function showMessage(text, { isError = false, persistent = isError } = {}) {
  Object.assign(getElement("message"), { textContent: text, hidden: false, className: isError ? "error" : "done" });
  clearTimeout(messageTimer);
  if (!persistent) messageTimer = setTimeout(hideMessage, MESSAGE_TIMEOUT_MS);
}

export function hideMessage() {
  getElement("message").hidden = true;
}

export const formatCount = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

export const formatMean = (value) => (value >= 0.1 || value === 0 ? value.toFixed(2) : value.toPrecision(2));

/** Format as m:ss, with `digits` decimals. */
export function formatTime(seconds, digits = 0) {
  const magnitude = Number(Math.abs(seconds).toFixed(digits));
  const remainder = (magnitude % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return `${seconds < 0 ? "−" : ""}${Math.floor(magnitude / 60)}:${remainder}`;
}

export const formatDeploymentName = (deployment) => deployment.name || `Still images from ${deployment.file}`;
