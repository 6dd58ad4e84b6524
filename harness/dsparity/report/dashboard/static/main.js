// Draws the page that the address names.

import { choice, h, put } from "./dom.js";
import { overview } from "./overview.js";
import { scenario } from "./scenario.js";
import { stages } from "./stages.js";
import { View } from "./view.js";

const PAGES = { overview, scenario, stages };
// asv's feed, and links made for a plain asv site, point at index.html.
const OF_ASV = /^#\/?(regressions|summarylist|[\w.]+\.track_)/;
// The machine's name says these already.
const IN_MACHINE = ["arch", "cpu", "num_cpu", "os", "ram"];

const main = document.querySelector("main");
let drawings = 0;
let shown = null;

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

async function draw() {
  if (OF_ASV.test(location.hash)) return location.replace(`asv.html${location.hash}`);
  const drawing = ++drawings;
  const view = await View.current();
  if (!view) return put(main, h("h1", {}, "No records"), h("p", {}, "Run dsparity track to make some."));
  if (!Object.hasOwn(PAGES, view.page)) view.page = "overview";
  const content = await PAGES[view.page](view);
  if (drawing !== drawings) return; // the address changed again meanwhile

  const focused = document.activeElement.id;
  const place = `${view.page} ${view.params.id}`;
  put(document.getElementById("series"), seriesChoice(view));
  put(main, view.warnings.map((text) => h("p", { class: "warning", role: "alert" }, text)), content);
  for (const page of ["overview", "stages"]) {
    const link = document.getElementById(`to-${page}`);
    link.href = view.href(page);
    link.onfocus = link.onpointerenter = () => (link.href = view.href(page)); // with the filters as they are by then
    link.ariaCurrent = page === view.page ? "page" : null;
  }
  document.title = `${main.querySelector("h1").textContent} · dsparity`;
  if (place === shown) document.getElementById(focused)?.focus({ preventScroll: true });
  else if (shown) {
    main.focus();
    scrollTo(0, 0);
  }
  shown = place;
}

function drawOrExplain() {
  draw().catch((error) => {
    put(main, h("h1", {}, "This page could not be drawn"), h("p", { role: "alert" }, `${error.message}. Reload it.`));
    console.error(error);
  });
}

addEventListener("hashchange", drawOrExplain);
drawOrExplain();
