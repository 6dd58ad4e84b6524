// Keeps the last few pages as the visitor left them, so that Back returns to the same scroll, folds and cursor.

const MOST = 12;
const left = new Map();
let current = null;

function idOfEntry() {
  if (!history.state?.visit) history.replaceState({ visit: `${Date.now()} ${Math.random()}` }, "");
  return history.state.visit;
}

/** What is on show now belongs to the history's present entry. */
export function arrive() {
  current = idOfEntry();
  left.delete(current);
}

export function leave(main, view) {
  if (!current) return;
  const scrolled = [...main.querySelectorAll(".window, .scroll")].map((one) => [one, one.scrollLeft, one.scrollTop]);
  left.set(current, { view, nodes: [...main.childNodes], scrolled, top: scrollY, focused: document.activeElement });
  if (left.size > MOST) left.delete(left.keys().next().value);
  current = null;
}

/** Puts back the page that was left at the present entry, and gives its view. */
export function restore(main) {
  const visit = left.get(idOfEntry());
  if (!visit) return null;
  main.replaceChildren(...visit.nodes);
  for (const [element, x, y] of visit.scrolled) element.scrollTo(x, y);
  visit.focused.focus({ preventScroll: true });
  scrollTo(0, visit.top);
  return visit.view;
}

/** A reload forgets the pages that were left, so the place in the present one is kept in the tab's storage. */
export function suspend(main) {
  const open = [...main.querySelectorAll("details")].map((one) => one.open);
  const place = { visit: current, open, top: scrollY, rows: main.querySelector(".window")?.scrollTop ?? 0 };
  sessionStorage.setItem("place", JSON.stringify(place));
}

/** Whether the page has been reloaded, and is now as it was. */
export function resume(main) {
  const place = JSON.parse(sessionStorage.getItem("place"));
  if (place?.visit !== current) return false;
  for (const [index, one] of main.querySelectorAll("details").entries()) one.open = place.open[index] ?? one.open;
  const grid = main.querySelector(".window");
  // The grid draws its rows as they are reached.
  for (let reached = -1; grid && reached < grid.scrollTop; grid.dispatchEvent(new Event("scroll"))) {
    reached = grid.scrollTop;
    grid.scrollTop = place.rows;
  }
  scrollTo(0, place.top);
  return true;
}

/** Their layout no longer fits. */
export const forget = () => left.clear();
