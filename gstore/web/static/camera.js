// Which part of a picture shows. The SVG fills its frame, and its viewBox is that part.

// Scales are in pixels for each of Graphviz's points. A box's text has 10 points.
const NATURAL_SCALE = 1.35;
const LEAST_READABLE_SCALE = 1.2;
const GREATEST_SCALE = 5;
const MARGIN = 20; // pixels

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Camera {
  constructor(frame) {
    this.frame = frame;
    this.svg = frame.querySelector("svg");
    const { width, height } = this.svg.viewBox.baseVal;
    this.whole = { width, height };
    this.boxes = [...this.svg.querySelectorAll(".node")];
    frame.classList.add("movable");
  }

  // Go to where this tab last left the picture, and return whether it has shown it before.
  restore() {
    const remembered = JSON.parse(sessionStorage.getItem(this.frame.dataset.picture));
    if (remembered) {
      [this.x, this.y, this.scale] = remembered;
      this.show();
    }
    return Boolean(remembered);
  }

  // Show the whole picture if it can be read so, and otherwise start at a box, which is the topmost by default.
  start(box) {
    this.fit();
    if (this.scale >= LEAST_READABLE_SCALE) return;
    this.scale = LEAST_READABLE_SCALE;
    this.show();
    this.centre(box ?? fromTheTop(this.boxes)[0]);
  }

  get fittingScale() {
    const across = (this.frame.clientWidth - 2 * MARGIN) / this.whole.width;
    const down = (this.frame.clientHeight - 2 * MARGIN) / this.whole.height;
    return clamp(Math.min(across, down), 0.001, NATURAL_SCALE);
  }

  fit() {
    this.scale = this.fittingScale;
    this.x = this.whole.width / 2;
    this.y = this.whole.height / 2;
    this.show();
  }

  // Return how many pixels a box's middle is to the right of the frame's middle, and how many below it.
  offsetOf(element) {
    const box = element.getBoundingClientRect();
    const frame = this.frame.getBoundingClientRect();
    return [(box.left + box.right - frame.left - frame.right) / 2, (box.top + box.bottom - frame.top - frame.bottom) / 2];
  }

  isInSight(element) {
    const [right, down] = this.offsetOf(element);
    return Math.abs(right) < this.frame.clientWidth / 2 && Math.abs(down) < this.frame.clientHeight / 2;
  }

  centre(element) {
    this.pan(...this.offsetOf(element));
  }

  reveal(element) {
    if (!this.isInSight(element)) this.centre(element);
  }

  // Go to a box, and come close enough to read it.
  comeTo(element) {
    this.scale = Math.max(this.scale, LEAST_READABLE_SCALE);
    this.show();
    this.centre(element);
  }

  get nearestBox() {
    const distances = this.boxes.map((box) => Math.hypot(...this.offsetOf(box)));
    return this.boxes[distances.indexOf(Math.min(...distances))];
  }

  pan(right, down) {
    this.x += right / this.scale;
    this.y += down / this.scale;
    this.show();
  }

  // Zoom around the point at this offset from the middle of the frame.
  zoom(factor, right = 0, down = 0) {
    const scale = clamp(this.scale * factor, this.fittingScale, GREATEST_SCALE);
    this.x += right / this.scale - right / scale;
    this.y += down / this.scale - down / scale;
    this.scale = scale;
    this.show();
  }

  show() {
    const width = this.frame.clientWidth / this.scale;
    const height = this.frame.clientHeight / this.scale;
    this.x = this.within(this.x, width, this.whole.width);
    this.y = this.within(this.y, height, this.whole.height);
    this.svg.setAttribute("viewBox", [this.x - width / 2, this.y - height / 2, width, height].join(" "));
    sessionStorage.setItem(this.frame.dataset.picture, JSON.stringify([this.x, this.y, this.scale]));
    this.frame.dispatchEvent(new Event("moved"));
  }

  // Keep the middle of the frame where a large picture fills the frame. A small one stays in the middle.
  within(middle, visible, whole) {
    const slack = Math.max((whole - visible) / 2 + MARGIN / this.scale, 0);
    return clamp(middle, whole / 2 - slack, whole / 2 + slack);
  }
}

export function fromTheTop(boxes) {
  const top = (box) => box.getBoundingClientRect().top;
  return [...boxes].sort((a, b) => top(a) - top(b));
}
