// Loops a few seconds of video around the displayed frame.

import { getJson } from "./client.js";

const FRAME_INTERVAL_MS = 100;
const PAUSE_MS = 500; // at the displayed frame, so that it can be recognised

export class ClipPlayer {
  #playback = null;

  constructor(viewer) {
    this.viewer = viewer;
  }

  get isPlaying() {
    return this.#playback !== null;
  }

  stop() {
    this.#playback = null;
  }

  /** Play until `stop` is called. */
  async play({ file, frame }) {
    const playback = (this.#playback = {});
    this.viewer.update({ caption: "Loading the clip…" });
    const { frames } = await getJson("clip", { file, frame });
    const images = frames.map(({ image }) => Object.assign(new Image(), { src: image }));
    await Promise.all(images.map((image) => image.decode()));
    const centre = frames.findIndex(({ offset }) => offset > -FRAME_INTERVAL_MS / 2000);
    for (let index = 0; this.#playback === playback; index = (index + 1) % frames.length) {
      const { offset, boxes } = frames[index];
      const caption = `${offset < -0.05 ? "−" : "+"}${Math.abs(offset).toFixed(1)} s`;
      const counted = boxes.map((box) => ({ ...box, counted: true }));
      this.viewer.update({ image: images[index], boxes: counted, selected: null, caption });
      this.viewer.canvas.dataset.clipOffset = offset;
      const interval = 1000 * (frames[index + 1]?.offset - offset) || FRAME_INTERVAL_MS;
      await new Promise((resolve) => setTimeout(resolve, interval + (index === centre ? PAUSE_MS : 0)));
    }
  }
}
