// The canvas that shows a frame and its boxes, with zoom, selection and drawing. Boxes are in the frame's pixels.

import { getClassColour } from "./client.js";

const MAX_ZOOM = 16;
const MIN_DRAG_PIXELS = 5;
const CLIPPED_FRACTION = 0.005; // of the pixels, at each end of each channel, when the contrast is stretched
const REJECTED_COLOUR = "#b8c2ca";

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const getBoxColour = (box) => (box.state === "rejected" ? REJECTED_COLOUR : getClassColour(box.class));
const computeArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);

/** Return a copy of `image` with each channel stretched to the full range, which also removes the water's colour. */
function stretchContrast(image) {
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  const pixels = context.getImageData(0, 0, image.width, image.height);
  const { data } = pixels;
  for (let channel = 0; channel < 3; channel++) {
    const cumulative = new Uint32Array(256);
    for (let index = channel; index < data.length; index += 4) cumulative[data[index]]++;
    for (let value = 1; value < 256; value++) cumulative[value] += cumulative[value - 1];
    const [low, high] = [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION].map((fraction) =>
      cumulative.findIndex((count) => count >= fraction * cumulative[255]));
    const gain = 255 / Math.max(32, high - low);
    for (let index = channel; index < data.length; index += 4) data[index] = (data[index] - low) * gain;
  }
  context.putImageData(pixels, 0, 0);
  return context.canvas;
}

export class Viewer {
  /** What is drawn. `draft` is the edges of a box that is being drawn. */
  scene = { image: null, width: 1, height: 1, boxes: [], selected: null, draft: null, caption: "" };
  hidesBoxes = false;
  stretchesContrast = false;
  #zoom = 1;
  #centre = [0.5, 0.5]; // of the view, as fractions of the frame
  #stretchedImages = new WeakMap();

  constructor(canvas, { onSelect, onDraw }) {
    this.canvas = canvas;
    new ResizeObserver(() => this.render()).observe(canvas);
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.#startDrag(event, onSelect, onDraw));
  }

  update(changes) {
    Object.assign(this.scene, changes);
    this.render();
  }

  resetZoom() {
    this.#zoom = 1;
  }

  /** Zoom out if the view is zoomed, and otherwise in on `edges`. */
  toggleZoom(edges) {
    const { width, height } = this.scene;
    const [x1, y1, x2, y2] = edges ?? [0.4 * width, 0.4 * height, 0.6 * width, 0.6 * height];
    this.#zoom = this.#zoom > 1 ? 1 : clamp(0.5 * Math.min(width / (x2 - x1), height / (y2 - y1)), 1.5, 8);
    this.#centre = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height];
    this.render();
  }

  /** Return a box at the centre of the view, for drawing with the keyboard. */
  createCentredBox() {
    const { width, height } = this.scene;
    const [x, y] = [this.#centre[0] * width, this.#centre[1] * height];
    const radius = Math.min(width, height) / 16 / this.#zoom;
    return [x - radius, y - radius, x + radius, y + radius];
  }

  render() {
    const { canvas, scene } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!scene.image || !canvas.width) return;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "600 12px system-ui, sans-serif";
    context.imageSmoothingQuality = "high";
    context.drawImage(this.#getImage(), ...this.#toRectangle([0, 0, scene.width, scene.height]));
    if (!this.hidesBoxes) {
      const getLayer = (box) => 2 * (box === scene.selected) + box.counted;
      const boxes = [...scene.boxes].sort((first, second) => getLayer(first) - getLayer(second));
      for (const box of boxes) this.#drawOutline(context, box);
      for (const box of boxes.filter((item) => item.number)) this.#drawBoxLabel(context, box);
    }
    if (scene.draft) this.#strokeRectangle(context, this.#toRectangle(scene.draft), "white", 2, [6, 4]);
    const caption = scene.caption || (this.hidesBoxes ? "Boxes are hidden" : "");
    if (caption) this.#drawLabel(context, caption, 8, 26, "white", "#000c");
  }

  #getImage() {
    const { image } = this.scene;
    if (!this.stretchesContrast) return image;
    if (!this.#stretchedImages.has(image)) this.#stretchedImages.set(image, stretchContrast(image));
    return this.#stretchedImages.get(image);
  }

  /** Return the canvas pixels per frame pixel, and the canvas position of the frame's corner. */
  #computeTransform() {
    const canvasSize = [this.canvas.clientWidth, this.canvas.clientHeight];
    const frameSize = [this.scene.width, this.scene.height];
    const scale = this.#zoom * Math.min(canvasSize[0] / frameSize[0], canvasSize[1] / frameSize[1]);
    const origin = frameSize.map((side, axis) => {
      const margin = Math.min(0.5, canvasSize[axis] / 2 / (side * scale));
      this.#centre[axis] = clamp(this.#centre[axis], margin, 1 - margin);
      return canvasSize[axis] / 2 - this.#centre[axis] * side * scale;
    });
    return { scale, origin };
  }

  #toRectangle([x1, y1, x2, y2]) {
    const { scale, origin } = this.#computeTransform();
    return [origin[0] + x1 * scale, origin[1] + y1 * scale, (x2 - x1) * scale, (y2 - y1) * scale];
  }

  #toFramePoint(event) {
    const { scale, origin } = this.#computeTransform();
    return [(event.offsetX - origin[0]) / scale, (event.offsetY - origin[1]) / scale];
  }

  #strokeRectangle(context, rectangle, colour, width, dashes) {
    context.setLineDash(dashes);
    for (const [strokeStyle, lineWidth] of [["#0008", width + 2], [colour, width]]) {
      Object.assign(context, { strokeStyle, lineWidth }).strokeRect(...rectangle);
    }
    context.setLineDash([]);
  }

  #drawLabel(context, text, x, bottom, colour, background) {
    const width = context.measureText(text).width + 8;
    const [left, top] = [clamp(x, 0, this.canvas.clientWidth - width), Math.max(0, bottom - 17)];
    context.fillStyle = background;
    context.fillRect(left, top, width, 17);
    context.fillStyle = colour;
    context.fillText(text, left + 4, top + 13);
  }

  #drawOutline(context, box) {
    const rectangle = this.#toRectangle(box.box);
    const [x, y, width, height] = rectangle;
    const margin = [x - 3, y - 3, width + 6, height + 6];
    if (box === this.scene.selected) this.#strokeRectangle(context, margin, "white", 2, box.counted ? [] : [5, 4]);
    this.#strokeRectangle(context, rectangle, getBoxColour(box), box.counted ? 2 : 1.5, box.counted ? [] : [5, 4]);
  }

  /** The class is left out where it would cover the neighbours. */
  #drawBoxLabel(context, box) {
    const [x, y, width, height] = this.#toRectangle(box.box);
    if (x + width < 0 || y + height < 0 || x > this.canvas.clientWidth) return;
    const isSelected = box === this.scene.selected;
    const colour = getBoxColour(box);
    const showsClass = isSelected || (box.counted && context.measureText(box.class).width <= width);
    const mark = box.state === "rejected" ? "✕" : "?";
    const text = [box.number, showsClass && box.class, !box.counted && mark].filter(Boolean).join(" ");
    const [foreground, background] = box.counted ? ["black", colour] : [colour, "#000c"];
    const margin = isSelected ? 4 : 1;
    this.#drawLabel(context, text, x - margin, y - margin, foreground, background);
  }

  /** Move the view so that the frame's `point` is under the pointer. */
  #alignPoint(point, event) {
    const current = this.#toFramePoint(event);
    this.#centre[0] += (point[0] - current[0]) / this.scene.width;
    this.#centre[1] += (point[1] - current[1]) / this.scene.height;
    this.render();
  }

  #handleWheel(event) {
    event.preventDefault();
    const point = this.#toFramePoint(event);
    this.#zoom = clamp(this.#zoom * Math.exp(-event.deltaY / 400), 1, MAX_ZOOM);
    this.#alignPoint(point, event);
  }

  /** A click selects the smallest box under it. A drag draws, or with another button or Shift moves the view. */
  #startDrag(start, onSelect, onDraw) {
    const [x, y] = this.#toFramePoint(start);
    const isPanning = start.button !== 0 || start.shiftKey;
    let edges = null;
    this.canvas.setPointerCapture(start.pointerId);
    this.canvas.onpointermove = (event) => {
      if (isPanning) return this.#alignPoint([x, y], event);
      const [endX, endY] = this.#toFramePoint(event);
      const distance = Math.min(Math.abs(event.clientX - start.clientX), Math.abs(event.clientY - start.clientY));
      const corners = [Math.min(x, endX), Math.min(y, endY), Math.max(x, endX), Math.max(y, endY)];
      edges = distance >= MIN_DRAG_PIXELS ? corners : null;
      return this.update({ draft: edges });
    };
    this.canvas.onlostpointercapture = () => {
      this.canvas.onpointermove = null;
      if (isPanning) return;
      this.update({ draft: null });
      const hits = this.scene.boxes.filter(({ box }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3]);
      if (edges) onDraw(edges);
      else if (hits.length) onSelect(hits.sort((first, second) => computeArea(first.box) - computeArea(second.box))[0]);
    };
  }
}
