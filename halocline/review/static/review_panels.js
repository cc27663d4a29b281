// Renders the deployment page around the viewer. `execute(name, argument)` runs a command of review.js.

import { renderTimeline } from "./charts.js";
import { getClassColour } from "./client.js";
import {
  createElement, createSwatch, formatCount, formatDeploymentName, formatMean, formatTime, getElement, setChildren,
} from "./dom.js";
import {
  findNextClass, getClassRow, getSelectedBox, isDisplayed, listBoxes, listFrameGroups, listUpcomingFrames, state,
} from "./review_state.js";

const createKey = (key) => createElement("kbd", {}, key);
const formatInterval = (row) =>
  `${formatMean(row.mean_count_corrected)} (${formatMean(row.mean_count_low)}–${formatMean(row.mean_count_high)})`;

export function renderPanels(execute) {
  const createButton = (label, key, command, attributes = {}) =>
    createElement("button", { onclick: () => execute(command), ...attributes }, label, " ", createKey(key));
  const { deployment, frame } = state;
  const site = deployment.site && ` · ${deployment.site}`;
  getElement("breadcrumb").textContent = ` / ${formatDeploymentName(deployment)}${site}`;
  for (const button of getElement("modes").children) button.ariaPressed = button.dataset.mode === state.mode;
  renderBanner(createButton);
  renderSpecies(execute);
  renderBoxes(execute);
  renderBoxActions(createButton);
  renderToolbar(createButton);
  renderTimeline(deployment, frame);
  renderQueue(execute);
  for (const item of document.querySelectorAll("aside [aria-current=true]")) item.scrollIntoView({ block: "nearest" });
}

/** Return the banner's headline and advice, and whether the mode's goal is reached. */
function describeProgress() {
  const { deployment, frame, mode } = state;
  const row = getClassRow();
  const instruction = "Correct the boxes of every species in this frame, then confirm it.";
  if (mode === "all") {
    const isDone = !deployment.unchecked.length;
    const total = formatCount(deployment.frame_count, "frame");
    return [`${deployment.checked_count} of ${total} checked`, isDone ? "" : instruction, isDone];
  }
  if (mode === "audit") {
    const isDone = deployment.audited_count >= deployment.audit_target;
    const progress = `${deployment.audited_count} of ${deployment.audit_target} random frames checked.`;
    if (row.mean_count_corrected === null) {
      return [`Audit: ${progress}`, `${instruction} The interval appears after ${deployment.audit_minimum}.`, false];
    }
    const advice = isDone ? `${deployment.audited_count} random frames checked. More narrow the interval.` : progress;
    return [`MeanCount of ${row.class}, with its 95% interval: ${formatInterval(row)}`, advice, isDone];
  }
  if (row.reviewed) {
    let advice = "Animals that the detector missed in other frames are not included.";
    if (!frame.checked) advice = "If a dashed box is an animal, accept it before you confirm: it may raise MaxN.";
    return [`MaxN of ${row.class} is ${row.maxn}. No unchecked frame's count beats it.`, advice, true];
  }
  if (!row.maxn) return [`No ${row.class} was counted`, instruction, false];
  if (!deployment.best) return [`${row.class}: is MaxN ${row.maxn}?`, instruction, false];
  const frames = formatCount(deployment.remaining_count, "unchecked frame");
  return [`${row.class}: ${frames} could beat the best checked count, ${deployment.best.count}`, instruction, false];
}

function renderBanner(createButton) {
  const [headline, advice, isSettled] = describeProgress();
  getElement("headline").textContent = headline;
  getElement("advice").textContent = advice;
  let label = "Confirm frame";
  if (state.frame.checked && listUpcomingFrames().length) label = "Next frame";
  else if (state.frame.checked) label = state.mode === "maxn" && findNextClass() ? "Next species" : "Next deployment";
  const banner = getElement("banner");
  banner.className = isSettled ? "settled" : "";
  banner.querySelector("button")?.remove();
  banner.append(createButton(label, "Enter", "confirm", { class: "primary" }));
}

function renderSpecies(execute) {
  const isAudit = state.mode === "audit";
  getElement("species-column").textContent = isAudit ? "MeanCount (95%)" : "MaxN";
  setChildren("species", state.deployment.classes.map((row) => {
    const status = createElement("span", { class: row.reviewed ? "done" : "open" }, row.reviewed ? "✓" : "○");
    const mean = row.mean_count_corrected === null ? formatMean(row.mean_count ?? 0) : formatInterval(row);
    return createElement(
      "button",
      {
        "aria-current": row.class === state.deployment.class,
        title: row.class,
        onclick: () => execute("openClass", row.class),
      },
      createSwatch(getClassColour(row.class)),
      createElement("span", { class: "name" }, row.class),
      isAudit ? mean : [createElement("strong", {}, row.maxn), status],
    );
  }));
}

function renderBoxes(execute) {
  const boxes = listBoxes();
  const selected = getSelectedBox();
  const hiddenCount = state.frame.boxes.length - boxes.length;
  getElement("frame-total").textContent = `${boxes.filter((box) => box.counted).length} counted`;
  const createRow = (box) => {
    const notes = [box.state !== "counted" && box.state, box.static_group_size && "static"];
    if (box.state !== "drawn") notes.push(box.score.toFixed(2));
    return createElement(
      "button",
      {
        class: box.counted ? "counted" : `uncounted ${box.state === "rejected" ? "rejected" : ""}`,
        "aria-current": box === selected,
        onclick: () => execute("selectBox", box),
      },
      createKey(box.number),
      createSwatch(box.counted ? getClassColour(box.class) : "none"),
      createElement("span", { class: "name" }, box.class),
      createElement("small", {}, notes.filter(Boolean).join(" · ")),
    );
  };
  setChildren(
    "boxes",
    boxes.map(createRow),
    boxes.length ? null : createElement("p", { class: "muted" }, "No boxes. Drag to draw an animal."),
    hiddenCount ? createElement("p", { class: "muted" }, `${hiddenCount} more uncounted `, createKey("F")) : null,
  );
}

function renderBoxActions(createButton) {
  const box = getSelectedBox();
  const createRow = (label, size, [acceptKey, rejectKey], suffix) => {
    const attributes = { disabled: size ? null : "" };
    return [
      createElement("span", { class: size ? null : "muted" }, label, size > 1 ? ` (${size.toLocaleString("en")})` : ""),
      createButton("Accept", acceptKey, `accept${suffix}`, attributes),
      createButton("Reject", rejectKey, `reject${suffix}`, attributes),
    ];
  };
  setChildren(
    "box-actions",
    createRow("Box", box ? 1 : 0, ["A", "X"], "Box"),
    state.frame.is_video ? createRow("Track", box?.track_size, ["⇧T", "T"], "Track") : null,
    state.frame.is_video ? createRow("Static", box?.static_group_size, ["⇧G", "G"], "Group") : null,
    createButton("Change species", "S", "classify", { class: "wide", disabled: box ? null : "" }),
  );
}

function renderToolbar(createButton) {
  const { deployment, frame } = state;
  const createNote = (isShown, name, text) => (isShown ? createElement("span", { class: name }, text) : null);
  getElement("frame-description").title = frame.file;
  setChildren(
    "frame-description",
    frame.elapsed === null ? null : createElement("strong", {}, formatTime(frame.elapsed, 1)),
    createNote(frame.checked, "done", "✓ checked"),
    createNote(!frame.in_period, "open", "outside the analysis period"),
    createNote(frame.capped && !frame.checked, "open", "at the detector's limit on boxes"),
    createNote(frame.unfamiliar, "open", "unlike the training images"),
    createNote(deployment.problems.length, "error", "incomplete deployment"),
    createNote(true, "muted", frame.frame < 0 ? frame.file : `${frame.file} #${frame.frame}`),
  );
  setChildren(
    "frame-actions",
    frame.is_video ? createButton("Play", "Space", "togglePlayback") : null,
    createButton("Draw", "D", "startDrawing"),
    createButton("Zoom", "V", "toggleZoom"),
    createButton("Contrast", "C", "toggleContrast"),
    createButton("Undo", "Z", "undo", { disabled: deployment.last_decision ? null : "" }),
  );
}

function renderQueue(execute) {
  const createChip = (position) => createElement(
    "button",
    { "aria-current": isDisplayed(position), onclick: () => execute("openFrame", position) },
    createElement("strong", { class: position.checked ? "done" : null }, position.count),
    position.elapsed === null ? ` in ${position.file.split("/").at(-1)}` : ` at ${formatTime(position.elapsed)}`,
  );
  const groups = listFrameGroups();
  getElement("queue").hidden = state.mode !== "maxn";
  setChildren("queue", groups.map(([label, frames]) =>
    [createElement("span", { class: "muted" }, label), ...frames.map(createChip)]));
}
