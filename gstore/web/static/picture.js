// Moving a picture with the keys, the buttons and the pointer.

import { Camera, fromTheTop } from "./camera.js";
import { followLinksInPlace } from "./panel.js";

const ZOOM_STEP = 1.25;
const PAN_STEP = 80; // pixels
const DRAG_THRESHOLD = 4; // pixels, below which a press is a click
const REST_MILLISECONDS = 200;
const CHANGES = ".node:is(.changed, .added, .removed)";

// Go to the changed box after the selected one, and mark its entry in the list.
function goToNextChange(camera) {
  const changes = fromTheTop(camera.svg.querySelectorAll(CHANGES));
  const next = changes[(changes.findIndex((box) => box.matches(".selected")) + 1) % changes.length];
  if (!next) return;
  for (const each of document.querySelectorAll(".selected")) each.classList.remove("selected");
  next.classList.add("selected");
  camera.comeTo(next);
  const address = next.querySelector("a").getAttribute("href");
  const link = [...document.querySelectorAll(".changes a")].find((each) => each.getAttribute("href") === address);
  link?.closest("li").classList.add("selected");
  link?.scrollIntoView({ block: "nearest" });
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
    n: () => goToNextChange(camera),
  };
  document.addEventListener("keydown", (event) => {
    const isTheBrowsers = event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select");
    // Beside a list, and inside the panel, the arrow keys scroll the text.
    const isInText = event.target.closest(".panel") || (document.querySelector(".sheet") && !event.target.closest(".figure"));
    if (isTheBrowsers || !Object.hasOwn(actions, event.key) || (isInText && event.key.startsWith("Arrow"))) return;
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

// A wide picture has empty stretches. Offer a way out of those.
function offerTheNearestBox(camera) {
  const button = camera.frame.parentElement.querySelector(".nearest");
  let timer;
  camera.frame.addEventListener("moved", () => {
    clearTimeout(timer);
    button.hidden = true;
    timer = setTimeout(() => (button.hidden = camera.boxes.some((box) => camera.isInSight(box))), REST_MILLISECONDS);
  });
  button.addEventListener("click", () => camera.centre(camera.nearestBox));
}

function open(camera) {
  const wanted = camera.svg.querySelector(".selected") ?? fromTheTop(camera.svg.querySelectorAll(CHANGES))[0];
  const followedALink = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (!camera.restore()) camera.start(wanted);
  else if (wanted && followedALink) camera.reveal(wanted);
}

const frame = document.querySelector(".picture");
if (frame) {
  const camera = new Camera(frame);
  open(camera);
  followKeys(camera);
  followPointer(camera);
  offerTheNearestBox(camera);
  if (document.querySelector(".panel")) followLinksInPlace(camera);
  new ResizeObserver(() => camera.show()).observe(frame);
}
