import { getClassColour, run } from "./client.js";
import { createElement, createSwatch, getElement, setChildren } from "./dom.js";

/** Ask for a class by searching or by typing a new name. Resolves to the name, or to null if it is cancelled. */
export function chooseSpecies(title) {
  const dialog = getElement("species-dialog");
  const input = getElement("species-name");
  let matches = [];
  let selectedIndex = 0;

  function renderMatches() {
    const text = input.value.trim();
    const words = text.toLowerCase().split(/\s+/);
    const isExact = (name) => name.toLowerCase() === text.toLowerCase();
    matches = run.classes.filter((name) => words.every((word) => name.toLowerCase().includes(word)));
    const getRank = (name) => isExact(name) + ` ${name.toLowerCase()}`.includes(` ${words[0]}`);
    matches.sort((first, second) => getRank(second) - getRank(first));
    if (text && !matches.some(isExact)) matches.push(text);
    selectedIndex = (selectedIndex + matches.length) % matches.length;
    setChildren("species-matches", matches.map((name, index) => createElement(
      "button",
      { "aria-current": index === selectedIndex, onclick: () => dialog.close(name) },
      createSwatch(getClassColour(name)),
      createElement("span", { class: "name" }, name),
      run.classes.includes(name) ? null : createElement("small", {}, "new species"),
    )));
    getElement("species-matches").children[selectedIndex].scrollIntoView({ block: "nearest" });
  }

  input.value = "";
  input.oninput = () => {
    selectedIndex = 0;
    renderMatches();
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (step === undefined || event.isComposing) return;
    event.preventDefault();
    selectedIndex += step;
    if (step) renderMatches();
    else dialog.close(matches[selectedIndex]);
  };
  getElement("species-title").textContent = title;
  dialog.returnValue = "";
  dialog.showModal();
  renderMatches();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      input.blur();
      resolve(dialog.returnValue || null);
    };
  });
}
