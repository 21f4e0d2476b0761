// Search and filter as you type. Every form also works without this.

const PAUSE_MILLISECONDS = 150;

// Fetch a page without its picture, which the browser has already.
export async function fetchPage(url) {
  const response = await fetch(url, { headers: { "Only-Panel": "1" } });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

let timer;
let isFetching = false;

// Fetch the page that a form leads to, and show its results in place of the present ones.
// One request goes out at a time, since the server cannot drop a search that it has begun.
async function refresh(form) {
  const url = `${form.action}?${new URLSearchParams(new FormData(form))}`;
  if (isFetching || !form.isConnected || url === form.dataset.shown) return;
  const results = document.getElementById(form.dataset.live);
  isFetching = true;
  results.setAttribute("aria-busy", "true");
  try {
    const page = await fetchPage(url);
    results.replaceChildren(...(page.getElementById(results.id) ?? page.querySelector("main")).childNodes);
    if (form.isConnected) {
      document.querySelector("header .bar").replaceChildren(...page.querySelector("header .bar").childNodes);
      history.replaceState(null, "", url);
    }
  } catch {
    results.textContent = "The explorer does not answer. Start gstore explore again, and reload this page.";
  }
  form.dataset.shown = url;
  isFetching = false;
  results.removeAttribute("aria-busy");
  refresh(form);
}

document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.dataset.live) return;
  clearTimeout(timer);
  timer = setTimeout(refresh, PAUSE_MILLISECONDS, form);
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  const searchTab = document.querySelector("[data-tab=search]");
  if (event.key === "/" && searchTab && !isTyping) {
    event.preventDefault();
    searchTab.click();
  }
});
