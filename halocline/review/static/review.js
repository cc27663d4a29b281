// The deployment page: navigation, and the commands that keys and buttons run.

import {
  clearImageCache, enqueueTask, getFrameKey, getJson, getReviewer, loadImage, postJson, refreshRun,
} from "./client.js";
import { ClipPlayer } from "./clip_player.js";
import { formatCount, getElement, hideMessage, showMessage } from "./dom.js";
import { renderPanels } from "./review_panels.js";
import {
  findNextClass, getBoxKey, getSelectedBox, isDisplayed, listBoxes, listFrameGroups, listUpcomingFrames, state,
} from "./review_state.js";
import { openNextDeployment } from "./season.js";
import { chooseSpecies } from "./species_dialog.js";
import { Viewer } from "./viewer.js";

const MODES = ["maxn", "audit", "all"];
const SCOPE_NAMES = { box: "box", track: "track", static_group: "static group" };
const DRAFT_STEP = 0.01; // of the frame's width, per key press
const CONFLICT_STATUS = 409;

const viewer = new Viewer(getElement("viewer"), {
  onSelect: (box) => executeCommand("selectBox", box),
  onDraw: (edges) => executeCommand("drawBox", edges),
});
const player = new ClipPlayer(viewer);
const pendingCommands = [];

function render() {
  const { deployment, frame, image, mode } = state;
  const { width, height } = frame;
  player.stop();
  viewer.update({ image, width, height, boxes: listBoxes(), selected: getSelectedBox(), caption: "" });
  renderPanels(executeCommand);
  history.replaceState(null, "", `#${new URLSearchParams({ file: deployment.file, class: deployment.class, mode })}`);
  getElement("viewer").dataset.frame = image ? `${frame.file}#${frame.frame}` : "";
}

async function loadDeployment(file = state.deployment.file, className = state.deployment.class) {
  const query = { file, class: className, reviewer: getReviewer() };
  [state.deployment] = await Promise.all([getJson("deployment", query), refreshRun()]);
}

async function openFrame(position) {
  const [frame, image] = await Promise.all([
    getJson("frame", { file: position.file, frame: position.frame }),
    loadImage(position).catch((error) => error),
  ]);
  const hasFailed = image instanceof Error;
  getElement("missing-media").hidden = !hasFailed;
  getElement("media-error").textContent = hasFailed ? image.message : "";
  getElement("locate").hidden = !image.isMissingMedia;
  const isNew = !isDisplayed(position);
  Object.assign(state, { frame, image: hasFailed ? null : image });
  if (isNew) {
    viewer.scene.draft = null;
    viewer.hidesBoxes = false;
    Object.assign(state, { selectedKey: null, boxNumbers: new Map() });
  }
  if (!getSelectedBox()) {
    const boxes = listBoxes().filter((item) => item.class === state.deployment.class && item.state !== "rejected");
    const proposal = state.deployment.suggested.some(isDisplayed) && boxes.find((item) => !item.counted);
    const box = proposal || (boxes[0] ?? listBoxes()[0]);
    state.selectedKey = box ? getBoxKey(box) : null;
  }
  render();
  if (!hasFailed) prefetchImages();
}

/** Load, one after another, the frames that Enter, J and the right arrow would show. */
async function prefetchImages() {
  const { frame } = state;
  const upcoming = listUpcomingFrames().find((item) => !isDisplayed(item));
  for (const position of [upcoming, findListedFrame(1), frame.neighbours[1]]) {
    if (position && state.frame === frame) await loadImage(position).catch(console.warn);
  }
}

/** Show the frame that the mode asks for, or else the one that sets MaxN. */
function openUpcomingFrame() {
  const { deployment } = state;
  const fallback = state.mode === "maxn" ? deployment.best : deployment.timeline.at(-1);
  viewer.resetZoom();
  return openFrame(listUpcomingFrames()[0] ?? fallback);
}

async function openClass(className) {
  state.checkedSuggestionCount = 0;
  await loadDeployment(undefined, className);
  await (state.mode === "maxn" ? openUpcomingFrame() : openFrame(state.frame));
}

export async function openDeployment(query) {
  clearImageCache();
  await loadDeployment(query.get("file"), query.get("class") ?? "");
  if (!state.deployment.frame_count) throw new Error(`${query.get("file")} has no analysed frame in its period.`);
  const defaultMode = state.deployment.name ? "maxn" : "all";
  state.mode = MODES.includes(query.get("mode")) ? query.get("mode") : defaultMode;
  state.checkedSuggestionCount = 0;
  await openUpcomingFrame();
}

export const stopPlayback = () => player.stop();

/** Show what other tabs and commands have changed. */
export async function reloadFrame() {
  await loadDeployment();
  await openFrame(state.frame);
}

async function postDecision(fields) {
  if (!state.image) throw new Error("A frame that cannot be shown cannot be reviewed.");
  const { file, frame } = state.frame;
  try {
    return await postJson("decisions", { reviewer: getReviewer(), file, frame, ...fields });
  } catch (error) {
    if (error.status === CONFLICT_STATUS) await reloadFrame();
    throw error;
  }
}

/** Apply `action` to the selected box, or to its track or static group. */
async function decideBox(action, scope, className = null) {
  const box = getSelectedBox();
  if (!box) return;
  const { box_count: boxCount } = await postDecision({ action, scope, box: box.box, class: className });
  await reloadFrame();
  const verb = className ? `Named ${className}:` : { accept: "Accepted", reject: "Rejected" }[action];
  if (scope !== "box") showMessage(`${verb} a ${SCOPE_NAMES[scope]} of ${formatCount(boxCount, "box", "boxes")}`);
}

async function classifyBox(isBoxOnly) {
  const box = getSelectedBox();
  if (!box) return;
  let scope = "box";
  if (box.counted && !isBoxOnly) scope = box.static_group_size ? "static_group" : box.track_size ? "track" : "box";
  const className = await chooseSpecies(`Species of this ${SCOPE_NAMES[scope]}`);
  if (className) await decideBox(box.counted ? "classify" : "accept", scope, className);
}

async function drawBox(edges) {
  const previousKeys = state.frame.boxes.filter((box) => box.counted).map(getBoxKey);
  viewer.update({ draft: null });
  await postDecision({ action: "draw", box: edges, class: state.deployment.class });
  await reloadFrame();
  selectBox(state.frame.boxes.find((box) => box.counted && !previousKeys.includes(getBoxKey(box))));
  showMessage(`Added as ${state.deployment.class}. S changes the species.`);
}

/** Check the displayed frame and move on. From a checked frame, move to the next frame, class or deployment. */
async function confirmFrame() {
  if (viewer.scene.draft) return drawBox(viewer.scene.draft);
  if (!state.frame.checked) {
    const { best, suggested } = state.deployment;
    const counted = state.frame.boxes.filter((box) => box.counted).map((box) => ({ box: box.box, class: box.class }));
    await postDecision({ action: "check", counted });
    await loadDeployment();
    if (suggested.some(isDisplayed)) state.checkedSuggestionCount += 1;
    if (state.deployment.best?.count > best?.count) state.checkedSuggestionCount = 0;
    const { audited_count: auditedCount, audit_target: auditTarget } = state.deployment;
    return state.mode === "audit" && auditedCount === auditTarget ? openFrame(state.frame) : openUpcomingFrame();
  }
  if (listUpcomingFrames().length) return openUpcomingFrame();
  const className = state.mode === "maxn" && findNextClass();
  return className ? openClass(className) : openNextDeployment(state.deployment.file);
}

async function undoDecision() {
  const decision = state.deployment.last_decision;
  if (!decision) return showMessage(`${getReviewer()} has no decision to undo in this deployment`);
  await postJson("undo", { reviewer: getReviewer(), id: decision.id }).finally(loadDeployment);
  // Its frame may have been renamed, or skipped by a later `predict`.
  await openFrame({ file: decision.frame.file, frame: decision.frame.number }).catch(() => openFrame(state.frame));
  return showMessage(`Undone: ${decision.action} ${SCOPE_NAMES[decision.scope] ?? "frame"}`);
}

function selectBox(box) {
  if (box) state.selectedKey = getBoxKey(box);
  render();
}

const getCyclicItem = (items, index) => items.at(index % items.length);

/** Move the draft box, or with `isResizing` its lower right corner. With no draft, step through frames or boxes. */
function moveCursor(dx, dy, isResizing) {
  const { draft } = viewer.scene;
  if (draft) {
    const step = DRAFT_STEP * state.frame.width;
    const moved = draft.map((value, index) => value + (isResizing && index < 2 ? 0 : step * [dx, dy][index % 2]));
    return viewer.update({ draft: moved[2] > moved[0] && moved[3] > moved[1] ? moved : draft });
  }
  if (dx) return openFrame(state.frame.neighbours[dx * (isResizing ? 10 : 1)]);
  return selectBox(getCyclicItem(listBoxes(), listBoxes().indexOf(getSelectedBox()) + dy));
}

function findListedFrame(step) {
  const frames = listFrameGroups().flatMap(([, positions]) => positions);
  const index = frames.findIndex(isDisplayed);
  return getCyclicItem(frames, index < 0 ? 0 : index + step);
}

function stepListedFrame(step) {
  const position = findListedFrame(step);
  viewer.resetZoom();
  return position ? openFrame(position) : openUpcomingFrame();
}

function stepClass(step) {
  const names = state.deployment.classes.map((row) => row.class);
  return openClass(getCyclicItem(names, names.indexOf(state.deployment.class) + step));
}

function setMode(mode) {
  state.mode = mode;
  return openUpcomingFrame();
}

function togglePlayback() {
  if (player.isPlaying) return render();
  if (!state.image || !state.frame.is_video) return null;
  // It is not awaited, so that other commands run during playback.
  player.play(state.frame).catch((error) => {
    render();
    showMessage(error.message, { isError: true });
  });
  return null;
}

function toggleProperty(target, name) {
  target[name] = !target[name];
  render();
}

function cancelCommand() {
  if (viewer.scene.draft || player.isPlaying) {
    viewer.scene.draft = null;
    render();
  } else location.hash = "";
}

async function locateMedia() {
  const path = getElement("media-location").value;
  const { found_count: found, missing_count: missing } = await postJson("locate", { path });
  getElement("media-location").blur();
  await openFrame(state.frame);
  const text = found ? `Found ${formatCount(found, "file")}.` : "No file there has the content that was analysed.";
  showMessage(`${text} ${missing ? `Still missing: ${missing}.` : ""}`, { isError: !found });
}

// These record a judgement of the displayed frame, so they are dropped if another frame is displayed by their turn.
const DECISION_COMMANDS = {
  confirm: confirmFrame,
  acceptBox: () => decideBox("accept", "box"),
  rejectBox: () => decideBox("reject", "box"),
  acceptTrack: () => decideBox("accept", "track"),
  rejectTrack: () => decideBox("reject", "track"),
  acceptGroup: () => decideBox("accept", "static_group"),
  rejectGroup: () => decideBox("reject", "static_group"),
  classify: classifyBox,
  drawBox,
};
const COMMANDS = {
  ...DECISION_COMMANDS,
  openFrame,
  openClass,
  selectBox,
  setMode,
  stepClass,
  stepListedFrame,
  togglePlayback,
  locateMedia,
  undo: undoDecision,
  cancel: cancelCommand,
  moveCursor: (motion) => moveCursor(...motion),
  selectNumber: (number) => selectBox(listBoxes().find((box) => box.number === number)),
  cycleMode: () => setMode(getCyclicItem(MODES, MODES.indexOf(state.mode) + 1)),
  openNextDeployment: () => openNextDeployment(state.deployment.file),
  startDrawing: () => viewer.update({
    draft: viewer.createCentredBox(),
    caption: "Arrows move the box, Shift and arrows resize it, and Enter adds it. Or drag with the mouse.",
  }),
  toggleZoom: () => viewer.toggleZoom(viewer.scene.draft ?? getSelectedBox()?.box),
  toggleContrast: () => toggleProperty(viewer, "stretchesContrast"),
  toggleBoxes: () => toggleProperty(viewer, "hidesBoxes"),
  toggleAllBoxes: () => toggleProperty(state, "showsAllBoxes"),
};

export const isBusy = () => pendingCommands.length > 0;

/** Whether the species dialog is about to open, so that letters are meant for it. */
export const expectsText = () => pendingCommands.includes("classify") && !getElement("species-dialog").returnValue;

export function executeCommand(name, argument) {
  if (!state.frame) return;
  const frameKey = getFrameKey(state.frame);
  pendingCommands.push(name);
  if (name === "classify") getElement("species-dialog").returnValue = "";
  getElement("review").ariaBusy = true;
  enqueueTask(() => {
    const isStale = name in DECISION_COMMANDS && frameKey !== getFrameKey(state.frame);
    hideMessage();
    return isStale || getElement("review").hidden ? null : COMMANDS[name](argument);
  }).then(() => {
    pendingCommands.shift();
    getElement("review").ariaBusy = isBusy();
  });
}

getElement("modes").addEventListener("click", ({ target }) => {
  if (target.dataset.mode) executeCommand("setMode", target.dataset.mode);
});
getElement("timeline").addEventListener("click", (event) => {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  const bins = state.deployment.timeline;
  executeCommand("openFrame", bins[Math.floor(((event.clientX - left) / width) * bins.length)] ?? bins.at(-1));
});
getElement("missing-media").addEventListener("submit", (event) => {
  event.preventDefault();
  executeCommand("locateMedia");
});
