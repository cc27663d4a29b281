import { createElement, getElement, setChildren } from "./dom.js";
import { executeCommand, expectsText, isBusy } from "./review.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const bindArrows = (names, prefix = "") =>
  Object.fromEntries(names.map((name) => [prefix + name, ["moveCursor", [...ARROWS[name], prefix !== ""]]]));

// Each entry is the keys as the help shows them, their description, and the command and argument of each key.
const SHORTCUTS = [
  ["Enter", "Confirm that the solid boxes are all of the animals, and go on", { Enter: ["confirm"] }],
  ["Space", "Play the seconds around this frame", { " ": ["togglePlayback"] }],
  ["↑ ↓ 1–9", "Select a box", {
    ...bindArrows(["ArrowUp", "ArrowDown"]),
    ...Object.fromEntries([..."123456789"].map((digit) => [digit, ["selectNumber", Number(digit)]])),
  }],
  ["← →", "Previous or next frame; with Shift, by 10", {
    ...bindArrows(["ArrowLeft", "ArrowRight"]),
    ...bindArrows(Object.keys(ARROWS), "Shift+"),
  }],
  ["X A", "Reject or accept the box", { x: ["rejectBox"], Delete: ["rejectBox"], a: ["acceptBox"] }],
  ["J K", "Next or previous listed frame", { j: ["stepListedFrame", 1], k: ["stepListedFrame", -1] }],
  ["T ⇧T", "Reject or accept its track", { t: ["rejectTrack"], "Shift+t": ["acceptTrack"] }],
  [". ,", "Next or previous species", { ".": ["stepClass", 1], ",": ["stepClass", -1] }],
  ["G ⇧G", "Reject or accept its static group", { g: ["rejectGroup"], "Shift+g": ["acceptGroup"] }],
  ["N", "Next deployment that needs review", { n: ["openNextDeployment"] }],
  ["S ⇧S", "Change the species of its track, or of the box alone", {
    s: ["classify"],
    "Shift+s": ["classify", true],
  }],
  ["M", "Mode: MaxN, audit, every frame", { m: ["cycleMode"] }],
  ["D", "Draw a missed animal; or drag", { d: ["startDrawing"] }],
  ["V", "Zoom to the box; or scroll, and drag with Shift", { v: ["toggleZoom"] }],
  ["Z", "Undo your last decision in this deployment", { z: ["undo"] }],
  ["C", "Stretch the contrast", { c: ["toggleContrast"] }],
  ["F H", "Show every stored box; hide all boxes", { f: ["toggleAllBoxes"], h: ["toggleBoxes"] }],
  ["Esc", "Cancel, or return to the season", { Escape: ["cancel"] }],
];
const BINDINGS = Object.assign({}, ...SHORTCUTS.map(([, , bindings]) => bindings));

/** Shift is read from the event and not from the letter's case, so that Caps Lock never turns reject into accept. */
function getKeyName({ key, shiftKey }) {
  const isLetter = /^[a-z]$/i.test(key);
  return (shiftKey && (isLetter || key in ARROWS) ? "Shift+" : "") + (isLetter ? key.toLowerCase() : key);
}

function handleKey(event) {
  const name = getKeyName(event);
  const hasModifier = event.altKey || ((event.ctrlKey || event.metaKey) && name !== "z");
  const activatesControl = event.target.matches("a, button") && (name === "Enter" || name === " ");
  if (hasModifier || activatesControl || expectsText() || event.target.closest("input, dialog")) return;
  if (name === "?") getElement("help").showModal();
  else if (!getElement("review").hidden && name in BINDINGS) {
    const [command, argument] = BINDINGS[name];
    event.preventDefault();
    // A key that is held down may move the cursor, but must not make decisions.
    if (!event.repeat || (command === "moveCursor" && !isBusy())) executeCommand(command, argument);
  } else if (name === "Enter" && !event.repeat) getElement("continue-review").click();
}

export function installKeyboard() {
  setChildren("keys", SHORTCUTS.map(([keys, description]) => [
    createElement("dt", {}, keys.split(" ").flatMap((key) => [createElement("kbd", {}, key), " "])),
    createElement("dd", {}, description),
  ]));
  document.addEventListener("keydown", handleKey);
  getElement("open-help").addEventListener("click", () => getElement("help").showModal());
  getElement("help").addEventListener("click", () => getElement("help").close());
  // A clicked button would otherwise keep the focus, and take the next Enter or Space.
  document.addEventListener("mousedown", (event) => {
    if (!event.target.closest("button, a")) return;
    event.preventDefault();
    document.activeElement.blur();
  });
}
