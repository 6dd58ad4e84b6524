// Draws the page that the address names.

import { choose } from "./choose.js";
import { defect, defects } from "./defects.js";
import { choice, h, put } from "./dom.js";
import { overview } from "./overview.js";
import { scenario } from "./scenario.js";
import { stages } from "./stages.js";
import { View } from "./view.js";
import { arrive, forget, leave, restore, resume, suspend } from "./visits.js";

const PAGES = { overview, choose, defects, defect, scenario, stages };
// asv's feed, and links made for a plain asv site, point at index.html.
const OF_ASV = /^#\/?(regressions|summarylist|[\w.]+\.track_)/;
// The machine's name says these already.
const IN_MACHINE = ["arch", "cpu", "num_cpu", "os", "ram"];

const main = document.querySelector("main");
let drawings = 0;
let shown = null;
let width = main.clientWidth;

function seriesChoice(view) {
  const { timelines } = view.site;
  const always = ["machine", "torch", "backend", "ranks"];
  const varies = (name) => new Set(timelines.map((one) => one.params[name])).size > 1;
  const describe = ({ params }) =>
    [...new Set([...always, ...Object.keys(params).filter((name) => varies(name) && !IN_MACHINE.includes(name))])]
      .map((name) => (["machine", "backend"].includes(name) ? params[name] : `${name} ${params[name]}`))
      .join(" · ");
  if (timelines.length === 1) return describe(view.series);
  const options = timelines.map((one) => [one.name, describe(one)]);
  return choice("timeline", "Series", options, view.series.name, (series) => view.go({ series, commit: null }));
}

function head(view) {
  put(document.getElementById("series"), seriesChoice(view));
  for (const page of ["overview", "choose", "defects", "stages"]) {
    const link = document.getElementById(`to-${page}`);
    link.href = view.href(page);
    link.ariaCurrent = page === view.page ? "page" : null;
  }
  document.title = `${main.querySelector("h1").textContent} · dsparity`;
  view.relink();
  shown = view;
  arrive();
}

/** With `inPlace` the visitor has gone nowhere, so nothing moves. */
async function draw(inPlace) {
  if (OF_ASV.test(location.hash)) return location.replace(`asv.html${location.hash}`);
  const drawing = ++drawings;
  const earlier = restore(main);
  if (earlier) return head(earlier);
  const view = await View.current();
  if (!view) return put(main, h("h1", {}, "No records"), h("p", {}, "Run dsparity track to make some."));
  if (!Object.hasOwn(PAGES, view.page)) view.page = "overview";
  const content = await PAGES[view.page](view);
  if (drawing !== drawings) return; // the address changed again meanwhile

  const [focused, before] = [document.activeElement.id, shown];
  const top = document.activeElement.getBoundingClientRect().top;
  put(main, view.warnings.map((text) => h("p", { class: "warning", role: "alert" }, text)), content);
  head(view);
  const same = before?.page === view.page && ["id", "name"].every((name) => before.params[name] === view.params[name]);
  const control = same && document.getElementById(focused);
  if (control) {
    control.focus?.({ preventScroll: true });
    return scrollBy(0, control.getBoundingClientRect().top - top); // what is above it may have grown or shrunk
  }
  if (inPlace || (!before && resume(main))) return;
  const chart = main.querySelector(`[data-measures~="${CSS.escape(view.params.chart ?? "")}"]`);
  if (!chart && !before) return;
  (chart || main).focus({ preventScroll: true });
  if (chart) chart.scrollIntoView({ block: "center" });
  else scrollTo(0, 0);
}

function drawOrExplain(inPlace) {
  draw(inPlace).catch((error) => {
    put(main, h("h1", {}, "This page could not be drawn"), h("p", { role: "alert" }, `${error.message}. Reload it.`));
    console.error(error);
  });
}

history.scrollRestoration = "manual"; // or the browser would scroll the page that is being left
addEventListener("hashchange", () => {
  leave(main, shown);
  drawOrExplain(false);
});
addEventListener("pagehide", () => suspend(main));
// A link to the address that is on show changes no hash, and should still lead to its chart.
main.addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && drawOrExplain(false));
addEventListener("resize", () => {
  if (main.clientWidth === width) return; // a phone's keyboard changes only the height
  width = main.clientWidth;
  forget();
  drawOrExplain(true);
});
drawOrExplain(false);
