// The list of changes: each with its commit range, its size, and the scenarios that show it.

import { h, paged } from "./dom.js";
import { change, count, emulated, measure, plural, times } from "./format.js";

const ARROWS = { worse: "▲", better: "▼", standing: "●", new: "●" };
const TITLES = {
  worse: {
    parity: "Broke", crash: "Crashes", lost: "No longer judged", time: "Slower", traffic: "More traffic",
    memory: "More memory", work: "More work", race: "New race", gradual: "Creeps up",
  },
  better: {
    parity: "Fixed", crash: "Crash fixed", lost: "Judged again", time: "Faster", traffic: "Less traffic",
    memory: "Less memory", work: "Less work", race: "Race fixed", gradual: "Creeps down",
  },
};

/** The scenarios that any of the entries is about. */
export const scenariosOf = (entries) => new Set(entries.flatMap((entry) => entry.changes.map((one) => one.scenario)));

/** The changes to any of `ids`, newest first. */
export function changeList(view, ids) {
  const entries = view.changes
    .map((entry) => ({ ...entry, changes: entry.changes.filter(({ scenario }) => ids.has(scenario)) }))
    .flatMap(byClock)
    .filter((entry) => entry.changes.length);
  const [firm, loose] = [true, false].map((confirmed) => entries.filter((entry) => entry.confirmed === confirmed));
  const list = (some) => paged(some, (entry) => item(view, entry), 12, "changes");
  const where = ids.size < view.rows.length ? ` in ${ids.size > 1 ? "these scenarios" : "this scenario"}` : "";
  const found = loose.length ? "No change is confirmed." : `No change was found${where}.`;
  const none = !ids.size ? "No scenario fits these filters." :
    view.commits.length > 1 ? found : "Changes show once a second commit is measured.";
  return [
    firm.length ? list(firm) : h("p", { class: "quiet" }, none),
    loose.length > 0 && h("details", { class: "unconfirmed" },
      h("summary", {}, `${plural(loose.length, "possible change")} in step time`),
      h("p", { class: "quiet" },
        "Only the clock saw these, and a busy machine makes them too. ",
        h("code", {}, "dsparity compare"), " times both ends side by side."),
      list(loose)),
  ];
}

/** Only scenarios that are slower on the clock stand under "Slower". The others do more work. */
function byClock(entry) {
  if (entry.kind !== "time") return [entry];
  const clocked = new Set(entry.changes.filter(isClocked).map((one) => one.scenario));
  return [true, false].map((wanted) =>
    ({ ...entry, changes: entry.changes.filter((one) => clocked.has(one.scenario) === wanted) }));
}

const isClocked = (one) => one.measure === "step_seconds";

function title({ direction, kind, race, gradual, changes }) {
  if (direction === "standing") return changes[0].head === "known" ? "Now a known defect" : "No longer a known defect";
  const counted = kind === "time" && !changes.some(isClocked);
  return TITLES[direction]?.[gradual ? "gradual" : race ? "race" : counted ? "work" : kind] ?? "Newly run";
}

function item(view, entry) {
  const { direction } = entry;
  const [first, ...rest] = Map.groupBy(entry.changes, (one) => one.scenario).values();
  // A fix is best understood from the commit that was still wrong.
  const fixed = first[0].measure === "status" && direction === "better";
  const line = (changes) => h("div", {},
    view.scenarioLink(changes[0].scenario, fixed ? entry.since : entry.at, undefined, charted(changes)),
    emulated(view.rows.find((row) => row.id === changes[0].scenario)), " ",
    h("b", { class: "size" }, changes.map(size).join(", ")));
  const unfold = ({ target }) => target.children.length > 1 || target.append(...rest.map(line));
  return h("li", {},
    span(view, entry),
    h("div", { class: `what ${direction}` },
      h("span", { "aria-hidden": "true" }, ARROWS[direction]), " ", title(entry)),
    h("div", {},
      line(first),
      h("span", { class: "reason" }, fixed && "was: ", first[0].reason),
      rest.length > 0 && h("details", { ontoggle: unfold }, h("summary", {}, `and ${count(rest.length)} more`))));
}

function charted(changes) {
  const name = (changes.find(isClocked) ?? changes[0]).measure;
  return name === "status" ? null : name;
}

function span(view, { since, at, gradual }) {
  const [from, to] = [view.commits[since], view.commits[at]];
  const commits = to.position - from.position;
  const { releases } = view.site;
  const single = releases ? to.date : to.subject;
  return h("div", { class: "span" },
    view.upstream([`${from.label} → `, h("b", {}, to.label)], at, commits > 1 || releases ? since : undefined),
    h("div", { class: "reason" },
      commits > 1 ? `${gradual ? "over" : "one of"} ${plural(commits, releases ? "release" : "commit")}` : single));
}

function size({ measure: name, base, head, excess }) {
  const tense = ["fail", "known"].includes(head) ? "is" : "had been";
  const error = excess ? ` (the error ${tense} ${times(excess)} what is allowed)` : "";
  if (name === "status") return `${base} → ${head}${error}`;
  const [noun, format] = measure(name);
  const slight = `${head > base ? "+" : "−"} ${format(Math.abs(head - base))}`;
  if (format(base) === format(head)) return `${noun} ${format(base)} ${slight}`;
  return `${noun} ${format(base)} → ${format(head)} (${change(base, head)})`;
}
