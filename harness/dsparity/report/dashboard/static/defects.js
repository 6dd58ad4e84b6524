// The listed defects, a page for each, and what the hunts have found.

import { admits, spanAt } from "./audit.js";
import { card, choice, h, prose, put, table } from "./dom.js";
import { badge, count, plural, reasonAt, statusAt } from "./format.js";
import { load } from "./view.js";

const shows = (row, index, name) => reasonAt(row, index)[2].includes(name);
const about = (view, name) => view.rows.filter((row) =>
  row.watches.includes(name) || Object.values(row.reasons).some(([, , defects]) => defects.includes(name)));

/** A scenario that fails in another way may be hiding it. */
function stateAt(view, rows, index, one) {
  if (rows.some((row) => shows(row, index, one.name))) return "seen";
  if (view.site.releases && !spanAt(one, view.commits[index].label)) return "absent";
  if (rows.some((row) => ["fail", "known"].includes(statusAt(row, index)))) return "hidden by another failure";
  return rows.some((row) => statusAt(row, index) === "pass") ? "not seen" : "not measured";
}

export async function defects(view) {
  const { listed, hunts, tables } = await load("defects.json");
  const all = Object.values(listed)
    .map((one) => ({ ...one, state: stateAt(view, about(view, one.name), view.index, one) }))
    .sort((one, other) => (other.state === "seen") - (one.state === "seen"));
  const list = h("section", { class: "card", id: "defects", "aria-live": "polite" });
  function update(changes, oneOfMany) {
    if (changes) view.note(changes, oneOfMany);
    const rows = all.filter((one) => isWanted(one, view.params)).map(({ name, when, harm, affected, state }) =>
      [view.defectLink(name), prose(when), prose(harm), affected, state]);
    put(list, h("p", { class: "quiet" }, `${count(rows.length)} of ${plural(all.length, "defect")}`),
      rows.length > 0 && table(["name", "trigger", "effect", "releases", `at ${view.commit.label}`], rows, "stacked"));
  }
  update();
  const menu = (name, label, values) => choice(name, label, [["", "all"], ...values.map((one) => [one, one])],
    view.params[name] ?? "", (value) => update({ [name]: value }));
  return [
    h("h1", {}, "Known defects"),
    h("div", { class: "controls" },
      h("label", {}, "Search", h("input", {
        id: "words", type: "search", value: view.params.words, oninput: ({ target }) => update({ words: target.value }, true),
      })),
      menu("zero", "ZeRO stage", ["0", "1", "2", "3"]),
      menu("effect", "Effect", [...new Set(Object.values(listed).map((one) => one.effect))]),
      menu("release", "In release", tables.covered.toReversed()),
      view.commitChoice()),
    list,
    hunts.map((one) => hunt(view, one)),
  ];
}

function isWanted(one, { words = "", zero, effect, release }) {
  const keys = one.triggers.flatMap((trigger) => Object.keys(trigger.config));
  const text = [one.name, one.when, one.harm, one.workaround, ...one.about, ...keys].join(" ").toLowerCase();
  const stages = one.triggers.map((trigger) => trigger.config["zero_optimization.stage"] ?? [0, 1, 2, 3]);
  return words.toLowerCase().split(/\s+/).every((word) => text.includes(word)) &&
    (!zero || stages.some((wanted) => admits(wanted, Number(zero)))) &&
    (!effect || one.effect === effect) && (!release || Boolean(spanAt(one, release)));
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
  const facts = { "What triggers it": when, "What it does": harm, Releases: affected, "To avoid it": workaround || "No workaround is known" };
  return [
    h("section", { class: "card state is-known", id: "state" },
      h("h1", {}, name),
      h("dl", {}, Object.entries(facts).map(([term, text]) => [h("dt", {}, term), h("dd", {}, prose(text))])),
      paragraphs.map((text) => h("p", {}, prose(text))),
      came && h("p", { class: "verdict" }, badge(statusAt(came, view.index)), " ", view.scenarioLink(id),
        ` at ${view.commit.label}: ${reasonAt(came, view.index)[0]}`)),
    h("section", { class: "card", id: "releases" },
      h("h2", {}, `In the ${view.site.releases ? "releases" : "commits"} that were measured`), spans(view, rows, listed[name])),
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
function spans(view, rows, one) {
  const runs = [];
  view.commits.forEach((_, index) => {
    const state = stateAt(view, rows, index, one);
    if (runs[0]?.state === state) runs[0].last = index;
    else runs.unshift({ state, first: index, last: index });
  });
  const label = (index) => view.commits[index].label;
  return table(["version", "the defect is", "scenarios"], runs.map(({ state, first, last }) => [
    first === last ? label(last) : `${label(first)} to ${label(last)}`, state,
    h("div", { class: "links" }, rows
      .filter((row) => (state === "seen" ? shows(row, last, one.name) : state !== "absent" && statusAt(row, last) !== "absent"))
      .map((row) => view.scenarioLink(row.id, last))),
  ]), "stacked");
}
