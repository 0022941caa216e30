// Keeps the overview current: fetches the page again, and swaps the parts that changed.
"use strict";

const PAUSE_MS = 2000;
const TIMEOUT_MS = 15000;

// A part that someone is clicking, tabbing through or copying from is left alone.
function inUse(part) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.containsNode(part, true);
  return selected || part.querySelector(":active, :focus-visible") !== null;
}

async function refresh() {
  // Built from parts, because fetch refuses a URL that holds a password.
  const url = location.origin + location.pathname + location.search;
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = page.getElementById(part.id);
    if (!inUse(part) && !part.isEqualNode(next)) part.replaceWith(next);
  }
}

async function keepCurrent() {
  try {
    if (!document.hidden) await refresh();
    document.body.classList.remove("cut-off");
  } catch {
    document.body.classList.add("cut-off");
  }
  setTimeout(keepCurrent, PAUSE_MS);
}

// What an action did is said once, and not again after a reload.
const query = new URLSearchParams(location.search);
if (query.has("done")) history.replaceState(null, "", "?");
setTimeout(keepCurrent, PAUSE_MS);
