// Keeps a page current: fetches it again, and changes only what differs. Elements stay the same
// objects, so a selection, the focus and a scroll position survive.
"use strict";

const PAUSE_MS = 2000;
const TIMEOUT_MS = 15000;

const main = document.querySelector("main");
const cutOff = document.getElementById("cut-off");

// The rows that someone points at, has the focus in or is copying from.
function rowsInUse() {
  const selection = getSelection();
  const isSelected = (row) => !selection.isCollapsed && selection.containsNode(row, true);
  const rows = [...main.querySelectorAll(".row")];
  return rows.filter((row) => row.matches(":hover, :focus-within") || isSelected(row));
}

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function updateText(node, text) {
  const old = node.data;
  let start = 0;
  while (start < old.length && old[start] === text[start]) start++;
  let end = 0;
  const room = Math.min(old.length, text.length) - start;
  while (end < room && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function update(node, next, inUse) {
  if (node.isEqualNode(next)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return updateText(node, next.data);
  for (const name of node.getAttributeNames()) {
    if (!next.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, next, inUse);
}

// Children pair up by their keys, and in their order among those with the same key.
function updateChildren(parent, next, inUse) {
  const unpaired = [...parent.childNodes];
  const pairs = [...next.childNodes].map((wanted) => {
    const at = unpaired.findIndex((node) => keyOf(node) === keyOf(wanted));
    return [at < 0 ? null : unpaired.splice(at, 1)[0], wanted];
  });
  // A row that is gone stays while it is in use, or the next one would slide under the pointer.
  const kept = unpaired.filter((node) => inUse.some((row) => node.contains(row)));
  for (const node of unpaired) {
    if (kept.includes(node)) node.classList.add("gone");
    else node.remove();
  }
  const isPassable = (node) => node?.nodeType === Node.TEXT_NODE || kept.includes(node);
  let place = parent.firstChild;
  for (const [node, wanted] of pairs) {
    while (kept.includes(place)) place = place.nextSibling;
    // Moving an element would cost it its focus, so text that is in its way moves instead.
    while (node?.nodeType === Node.ELEMENT_NODE && place !== node && isPassable(place)) place = place.nextSibling;
    if (node && node === place) place = place.nextSibling;
    else parent.insertBefore(node ?? wanted, place);
    if (node) update(node, wanted, inUse);
  }
}

// Keeps the row under the pointer where it is. Where the page cannot scroll that far, it gets a margin.
function holdingStill(change) {
  const row = main.querySelector(".row:hover");
  if (!row) main.style.margin = "";
  const top = row?.getBoundingClientRect().top;
  change();
  if (!row) return;
  const moved = () => row.getBoundingClientRect().top - top;
  scrollBy(0, moved());
  if (Math.abs(moved()) < 1) return;
  const side = moved() < 0 ? "marginTop" : "marginBottom";
  const room = moved() < 0 ? -moved() : moved() + innerHeight;
  main.style[side] = `${(parseFloat(main.style[side]) || 0) + room}px`;
  scrollBy(0, moved());
}

// Gives the page, or fails with the cause in the words of whoever refused.
async function fetchPage() {
  // Built from parts, because fetch refuses a URL that holds a password.
  const url = location.origin + location.pathname + location.search;
  const options = { headers: { "Outbox-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new Error("The server does not answer.");
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.ok && page.querySelector("main[data-live]")) return page;
  const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain");
  const cause = isPlain ? text.slice(0, 500) : page.getElementById("cause")?.textContent;
  throw new Error(cause?.trim() || `The server answers with another page, and status ${response.status}. Reload to see it.`);
}

async function refresh() {
  try {
    const page = await fetchPage();
    document.title = page.title;
    holdingStill(() => {
      cutOff.hidden = true;
      main.classList.remove("stale");
      updateChildren(main, page.querySelector("main"), rowsInUse());
    });
  } catch (error) {
    holdingStill(() => {
      cutOff.lastElementChild.textContent = error.message;
      cutOff.hidden = false;
      main.classList.add("stale");
    });
  }
}

// A page that is slow to make is asked for less often.
async function keepCurrent() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  setTimeout(keepCurrent, Math.min(TIMEOUT_MS, PAUSE_MS + 2 * (performance.now() - began)));
}

// What an action did is said once, and not again after a reload.
const query = new URLSearchParams(location.search);
if (query.has("done")) {
  for (const name of ["done", "count"]) query.delete(name);
  history.replaceState(null, "", `?${query}`);
}
if (main.hasAttribute("data-live")) setTimeout(keepCurrent, PAUSE_MS);
