// Pan, zoom and fit. The SVG fills its frame, and its viewBox says which part shows.

const ZOOM_STEP = 1.25;
const PAN_STEP = 80; // pixels
const NATURAL_SCALE = 1.25; // pixels for each of Graphviz's points
const LEAST_READABLE_SCALE = 0.6;
const COMFORTABLE_SCALE = 0.9;
const DRAG_THRESHOLD = 4; // pixels, below which a press is a click
const MARGIN = 24; // points

class Camera {
  constructor(frame) {
    this.frame = frame;
    this.svg = frame.querySelector("svg");
    const { width, height } = this.svg.viewBox.baseVal;
    this.whole = { width, height };
    frame.classList.add("movable");
    this.fit();
    if (this.scale < LEAST_READABLE_SCALE) this.comeCloser();
  }

  get fittingScale() {
    const across = this.frame.clientWidth / (this.whole.width + 2 * MARGIN);
    const down = this.frame.clientHeight / (this.whole.height + 2 * MARGIN);
    return Math.min(across, down, NATURAL_SCALE);
  }

  fit() {
    this.scale = this.fittingScale;
    this.x = this.whole.width / 2;
    this.y = this.whole.height / 2;
    this.show();
  }

  // Zoom in on the selected or changed node, or else on the topmost one.
  comeCloser() {
    this.scale = Math.max(COMFORTABLE_SCALE, Math.min(this.frame.clientWidth / this.whole.width, NATURAL_SCALE));
    this.show();
    const top = (box) => box.getBoundingClientRect().top;
    const [topmost] = [...this.svg.querySelectorAll(".node")].sort((a, b) => top(a) - top(b));
    this.centre(this.svg.querySelector(".focus, .node:is(.changed, .added, .removed)") ?? topmost);
  }

  // Move an element as near to the middle as is possible without leaving a side of the frame empty.
  centre(element) {
    const box = element.getBoundingClientRect();
    const frame = this.frame.getBoundingClientRect();
    const within = (wanted, visible, whole) =>
      visible >= whole ? whole / 2 : Math.min(Math.max(wanted, visible / 2 - MARGIN), whole - visible / 2 + MARGIN);
    const x = this.x + (box.left + box.width / 2 - frame.left - frame.width / 2) / this.scale;
    const y = this.y + (box.top + box.height / 2 - frame.top - frame.height / 2) / this.scale;
    this.x = within(x, frame.width / this.scale, this.whole.width);
    this.y = within(y, frame.height / this.scale, this.whole.height);
    this.show();
  }

  pan(right, down) {
    this.x += right / this.scale;
    this.y += down / this.scale;
    this.show();
  }

  // Zoom around the point at this offset from the middle of the frame.
  zoom(factor, right = 0, down = 0) {
    this.pan(right, down);
    this.scale = Math.min(Math.max(this.scale * factor, this.fittingScale / 2), 4 * NATURAL_SCALE);
    this.pan(-right, -down);
  }

  show() {
    const width = this.frame.clientWidth / this.scale;
    const height = this.frame.clientHeight / this.scale;
    this.svg.setAttribute("viewBox", [this.x - width / 2, this.y - height / 2, width, height].join(" "));
  }
}

function followKeys(camera) {
  const actions = {
    ArrowLeft: () => camera.pan(-PAN_STEP, 0),
    ArrowRight: () => camera.pan(PAN_STEP, 0),
    ArrowUp: () => camera.pan(0, -PAN_STEP),
    ArrowDown: () => camera.pan(0, PAN_STEP),
    "+": () => camera.zoom(ZOOM_STEP),
    "=": () => camera.zoom(ZOOM_STEP),
    "-": () => camera.zoom(1 / ZOOM_STEP),
    0: () => camera.fit(),
  };
  camera.frame.addEventListener("keydown", (event) => {
    const isTheBrowsers = event.ctrlKey || event.metaKey || event.altKey;
    if (isTheBrowsers || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  });
  camera.frame.addEventListener("keyup", (event) => {
    if (event.key === "Tab" && event.target !== camera.frame) camera.centre(event.target);
  });
  for (const button of camera.frame.parentElement.querySelectorAll("[data-key]")) {
    button.addEventListener("click", actions[button.dataset.key]);
  }
}

function followPointer(camera) {
  const { frame } = camera;
  let last = null;
  let isDragging = false;
  frame.addEventListener("pointerdown", (event) => {
    last = event.button === 0 ? event : null;
    isDragging = false;
  });
  frame.addEventListener("pointermove", (event) => {
    if (!last || !event.buttons) return;
    const right = last.clientX - event.clientX;
    const down = last.clientY - event.clientY;
    isDragging ||= Math.hypot(right, down) > DRAG_THRESHOLD;
    if (!isDragging) return;
    frame.setPointerCapture(event.pointerId); // so that the release is no click on a box
    camera.pan(right, down);
    last = event;
  });
  frame.addEventListener("dragstart", (event) => event.preventDefault());
  frame.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return camera.pan(event.deltaX, event.deltaY);
    const { left, top, width, height } = frame.getBoundingClientRect();
    camera.zoom(Math.exp(-event.deltaY / 300), event.clientX - left - width / 2, event.clientY - top - height / 2);
  });
}

for (const frame of document.querySelectorAll(".picture")) {
  const camera = new Camera(frame);
  followKeys(camera);
  followPointer(camera);
  new ResizeObserver(() => camera.show()).observe(frame);
}
