// The listed defects, a page for each, and what the hunts have found.

import { card, h, prose, table } from "./dom.js";
import { badge, count, plural, reasonAt, statusAt } from "./format.js";
import { load } from "./view.js";

const shows = (row, index, name) => reasonAt(row, index)[2].includes(name);
const about = (view, name) => view.rows.filter((row) =>
  row.watches.includes(name) || Object.values(row.reasons).some(([, , defects]) => defects.includes(name)));

/** A scenario that fails in another way may be hiding it. */
function stateAt(rows, index, name) {
  if (rows.some((row) => shows(row, index, name))) return "seen";
  if (rows.some((row) => ["fail", "known"].includes(statusAt(row, index)))) return "hidden by another failure";
  return rows.some((row) => statusAt(row, index) === "pass") ? "not seen" : "not measured";
}

export async function defects(view) {
  const { listed, hunts } = await load("defects.json");
  const rows = Object.entries(listed)
    .map(([name, one]) => [name, one, stateAt(about(view, name), view.index, name)])
    .sort((one, other) => (other[2] === "seen") - (one[2] === "seen"))
    .map(([name, { when, harm }, state]) => [view.defectLink(name), prose(when), prose(harm), state]);
  return [
    h("h1", {}, "Known defects"),
    h("p", { class: "quiet" }, "Each has a script that shows it without dsparity."),
    h("div", { class: "controls" }, view.commitChoice()),
    h("section", { class: "card", id: "defects" },
      table(["name", "trigger", "effect", `at ${view.commit.label}`], rows, "stacked")),
    hunts.map((one) => hunt(view, one)),
  ];
}

function hunt(view, { name, drawn, seconds, findings, standing }) {
  const minutes = count(Math.round(seconds / 60));
  return card(`Hunt ${name}`,
    h("p", { class: "quiet" }, `${plural(drawn, "random training")} in ${minutes} min.`),
    findings.length ? findings.map(({ headline, message, script }) => [
      h("h3", {}, prose(headline), !script && " (not confirmed outside dsparity)"),
      h("p", { class: "reason" }, message),
      script && h("details", {}, h("summary", {}, "Its script"), h("pre", { tabindex: 0 }, script)),
    ]) : h("p", {}, "Nothing new."),
    standing.length > 0 && h("p", { class: "links" }, "Met again:", standing.map((one) => view.defectLink(one))));
}

export async function defect(view) {
  const { listed } = await load("defects.json");
  const { name, id } = view.params;
  if (!Object.hasOwn(listed, name ?? "")) {
    return [h("h1", {}, "No such defect"), h("p", {}, h("a", { href: view.href("defects") }, "See those that are listed."))];
  }
  const { when, harm, affected, workaround, about: paragraphs, script, shown_by: shownBy } = listed[name];
  const rows = about(view, name);
  const came = rows.find((row) => row.id === id);
  const facts = { "What triggers it": when, "What it does": harm, Releases: affected, "To avoid it": workaround || "None known" };
  return [
    h("section", { class: "card state is-known", id: "state" },
      h("h1", {}, name),
      h("dl", {}, Object.entries(facts).map(([term, text]) => [h("dt", {}, term), h("dd", {}, prose(text))])),
      paragraphs.map((text) => h("p", {}, prose(text))),
      came && h("p", { class: "verdict" }, badge(statusAt(came, view.index)), " ", view.scenarioLink(id),
        ` at ${view.commit.label}: ${reasonAt(came, view.index)[0]}`)),
    h("section", { class: "card", id: "releases" },
      h("h2", {}, `In the ${view.site.releases ? "releases" : "commits"} that were measured`), spans(view, rows, name)),
    script ? scriptCard(script) : card("No script", h("p", {}, "The scenario ", h("code", {}, shownBy), " shows it.")),
  ];
}

function scriptCard({ name, source, output }) {
  const file = `data:text/x-python;charset=utf-8,${encodeURIComponent(source)}`;
  return card("Its script",
    h("p", {}, h("a", { href: file, download: name }, name), " needs no dsparity. Where the defect is present it exits 1, and prints:"),
    h("pre", { tabindex: 0 }, output),
    h("details", {}, h("summary", {}, "Source"), h("pre", { tabindex: 0 }, source)));
}

/** Neighbours that are in the same state share a row, the newest first. */
function spans(view, rows, name) {
  const runs = [];
  view.commits.forEach((_, index) => {
    const state = stateAt(rows, index, name);
    if (runs[0]?.state === state) runs[0].last = index;
    else runs.unshift({ state, first: index, last: index });
  });
  const label = (index) => view.commits[index].label;
  return table(["version", "the defect is", "scenarios"], runs.map(({ state, first, last }) => [
    first === last ? label(last) : `${label(first)} to ${label(last)}`, state,
    h("div", { class: "links" }, rows
      .filter((row) => (state === "seen" ? shows(row, last, name) : statusAt(row, last) !== "absent"))
      .map((row) => view.scenarioLink(row.id, last))),
  ]), "stacked");
}
