// Search as you type. Every form also works without this.

const PAUSE_MILLISECONDS = 150;

// As the user types, fetch the page that the form leads to, and show its results in place of the present ones.
function answerWhileTyping(form) {
  const results = document.getElementById(form.dataset.live);
  let timer;
  let isFetching = false;
  let shown = "";

  // One request at a time, since the server cannot drop a search that it has begun.
  async function refresh() {
    const url = `${form.action}?${new URLSearchParams(new FormData(form))}`;
    if (isFetching || url === shown) return;
    isFetching = true;
    results.setAttribute("aria-busy", "true");
    try {
      const response = await fetch(url);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      results.replaceChildren(...(page.getElementById(results.id) ?? page.querySelector("main")).childNodes);
      history.replaceState(null, "", url);
    } catch {
      results.textContent = "The explorer does not answer. Start gstore explore again, and reload this page.";
    }
    shown = url;
    isFetching = false;
    results.removeAttribute("aria-busy");
    refresh();
  }

  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(refresh, PAUSE_MILLISECONDS);
  });
}

document.querySelectorAll("form[data-live]").forEach(answerWhileTyping);

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  const searchTab = document.querySelector("[data-tab=search]");
  if (event.key === "/" && searchTab && !isTyping) {
    event.preventDefault();
    searchTab.click();
  }
});
