// The entry point: chooses the page by the address's fragment.

import { enqueueTask, refreshRun, run } from "./client.js";
import { getElement } from "./dom.js";
import { installKeyboard } from "./keyboard.js";
import { openDeployment, reloadFrame, stopPlayback } from "./review.js";
import { openSeason } from "./season.js";

function showPage(name) {
  for (const page of document.querySelectorAll("main")) page.hidden = page.id !== name;
}

async function openAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  stopPlayback();
  try {
    if (query.has("file")) {
      await openDeployment(query);
      return showPage("review");
    }
  } catch (error) {
    location.hash = "";
    throw error;
  }
  await refreshRun();
  await openSeason();
  return showPage("season");
}

const reloadPage = () => enqueueTask(() => (getElement("review").hidden ? openAddress() : reloadFrame()));

installKeyboard();
enqueueTask(async () => {
  await refreshRun();
  getElement("reviewer").value = sessionStorage.getItem("reviewer") ?? run.reviewer;
  await openAddress();
});
getElement("reviewer").addEventListener("change", ({ target }) => {
  sessionStorage.setItem("reviewer", target.value);
  target.blur();
  reloadPage();
});
addEventListener("hashchange", () => enqueueTask(openAddress));
document.addEventListener("visibilitychange", () => document.hidden || reloadPage());
