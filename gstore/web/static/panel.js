// Show a node's panel without drawing the picture again. Every link also works without this.

import { fetchPage } from "./forms.js";

const REPLACED = [".panel", "header .bar"];

export function followLinksInPlace(camera) {
  const panel = document.querySelector(".panel");
  const linkInPicture = (node) => node && camera.svg.querySelector(`a[data-node="${CSS.escape(node)}"]`);
  let latest;

  // Return the address of a link's panel, or nothing if the link leads to another picture.
  function panelAddress(link) {
    if (link.matches(".picture a[data-node], .panel .pager a, [data-in-panel]")) return link.getAttribute("href");
    return linkInPicture(link.dataset.node)?.getAttribute("href");
  }

  async function show(url, isNewStep) {
    latest = url;
    panel.setAttribute("aria-busy", "true");
    const page = await fetchPage(url).catch(() => null);
    if (url !== latest) return;
    panel.removeAttribute("aria-busy");
    if (!page?.querySelector(".panel")) return isNewStep ? location.assign(url) : location.reload(); // which says why
    if (isNewStep) history.pushState(null, "", url);

    const before = panel.querySelector(".subject")?.dataset.node;
    for (const part of REPLACED) document.querySelector(part).replaceChildren(...page.querySelector(part).childNodes);
    document.title = page.title;
    const node = panel.querySelector(".subject")?.dataset.node;
    for (const box of camera.boxes) {
      box.classList.toggle("selected", Boolean(node) && box.querySelector("a").dataset.node === node);
    }
    if (node === before) return;
    panel.scrollTop = 0;
    const selected = camera.boxes.filter((box) => box.matches(".selected"));
    if (selected.length && !selected.some((box) => camera.isInSight(box))) camera.centre(selected[0]);
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    const url = link && !opensElsewhere && panelAddress(link);
    if (!url) return;
    event.preventDefault();
    show(url, url !== location.pathname + location.search);
  });
  addEventListener("popstate", () => show(location.pathname + location.search, false));
}
