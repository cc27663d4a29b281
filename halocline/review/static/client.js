// Requests to the server, and the state that both pages share.

import { getElement, hideMessage, showMessage } from "./dom.js";

const CACHED_IMAGE_COUNT = 12;
const STATUS_INTERVAL_MS = 2500;
const images = new Map();
let statusTimer;
let lastTask = Promise.resolve();

/** The latest answer of /api/run. */
export const run = { classes: [], colours: [] };

export const getReviewer = () => getElement("reviewer").value.trim() || run.reviewer;

export const getClassColour = (name) => `rgb(${run.colours[run.classes.indexOf(name)] ?? [255, 255, 255]})`;

export async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Run `halocline review` again, and check your last decision.");
  });
  if (response.ok) return response;
  const body = await response.json();
  throw Object.assign(new Error(body.error), { status: response.status, isMissingMedia: body.is_missing_media });
}

export const getJson = async (name, query = {}) =>
  (await sendRequest(`/api/${name}?${new URLSearchParams(query)}`)).json();

export async function postJson(name, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await sendRequest(`/api/${name}`, options)).json();
}

/** Run `task` after all earlier ones, so that quickly pressed keys act in order. Its error is shown. */
export function enqueueTask(task) {
  lastTask = lastTask.then(task).catch((error) => showMessage(error.message, { isError: true }));
  return lastTask;
}

export const getFrameKey = ({ file, frame }) => new URLSearchParams({ file, frame }).toString();

/** Return a promise of a frame's decoded image. Recent images are cached, so calling this early prefetches. */
export function loadImage(position) {
  const key = getFrameKey(position);
  let image = images.get(key);
  images.delete(key);
  if (!image) {
    image = sendRequest(`/api/image?${key}`).then(async (response) => createImageBitmap(await response.blob()));
    image.catch(() => images.delete(key));
  }
  images.set(key, image);
  if (images.size > CACHED_IMAGE_COUNT) images.delete(images.keys().next().value);
  return image;
}

export const clearImageCache = () => images.clear();

/** Update `run` and the header, and go on polling while the tables are pending. */
export async function refreshRun() {
  Object.assign(run, await getJson("run"));
  const status = getElement("table-status");
  status.textContent = run.tables_pending ? "Decisions saved, tables to follow" : "Tables up to date";
  if (run.label_file) status.textContent = "Confirmed frames are saved as labels";
  else if (run.tables_error) status.textContent = "Decisions saved, tables not updated";
  status.className = run.tables_error ? "error" : "muted";
  status.title = run.tables_error ?? "";
  clearTimeout(statusTimer);
  if (run.tables_pending) statusTimer = setTimeout(() => refreshRun().catch(console.warn), STATUS_INTERVAL_MS);
}

getElement("message").addEventListener("click", hideMessage);
