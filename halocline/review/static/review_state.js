// What the deployment page shows, and which frame comes next.

const SUGGESTIONS_PER_VISIT = 3;

export const state = {
  deployment: null, // from /api/deployment
  frame: null, // from /api/frame
  image: null, // null if the frame cannot be shown
  mode: "maxn", // or "audit", or "all"
  selectedKey: null,
  boxNumbers: new Map(), // by key
  showsAllBoxes: false,
  checkedSuggestionCount: 0, // since the class was chosen or its MaxN last rose
};

export const getBoxKey = (box) => box.box.join();

export const isDisplayed = ({ file, frame }) => file === state.frame?.file && frame === state.frame?.frame;

export const getClassRow = () => state.deployment.classes.find((row) => row.class === state.deployment.class);

/** Return the boxes that are shown, in the order of their numbers, which do not change while the frame is displayed. */
export function listBoxes() {
  const { boxNumbers } = state;
  const boxes = state.frame.boxes
    .filter((box) => box.counted || box.proposed || state.showsAllBoxes || getBoxKey(box) === state.selectedKey)
    .sort((first, second) => second.counted - first.counted);
  for (const box of boxes) {
    if (!boxNumbers.has(getBoxKey(box))) boxNumbers.set(getBoxKey(box), boxNumbers.size + 1);
    box.number = boxNumbers.get(getBoxKey(box));
  }
  return boxes.sort((first, second) => first.number - second.number);
}

export const getSelectedBox = () => listBoxes().find((box) => getBoxKey(box) === state.selectedKey) ?? null;

/** Return the frames that the mode asks for next, in order. */
export function listUpcomingFrames() {
  const { deployment, mode } = state;
  if (mode === "audit") return deployment.audit_upcoming;
  if (mode === "all") return deployment.unchecked;
  if (deployment.required.length) return deployment.required;
  return state.checkedSuggestionCount < SUGGESTIONS_PER_VISIT ? deployment.suggested : [];
}

/** Return the frames that are listed under the timeline, as [label, frames] groups. */
export function listFrameGroups() {
  const { deployment, mode } = state;
  if (mode !== "maxn") return [];
  const groups = [
    ["Best checked", deployment.best ? [deployment.best] : []],
    ["Could set MaxN", deployment.required],
    ["Uncounted boxes", deployment.suggested],
  ];
  return groups.filter(([, frames]) => frames.length);
}

/** Return the unreviewed class with the largest MaxN, other than the current one. */
export function findNextClass() {
  const rows = state.deployment.classes.filter((row) => !row.reviewed && row.class !== state.deployment.class);
  return rows.sort((first, second) => second.maxn - first.maxn)[0]?.class;
}
