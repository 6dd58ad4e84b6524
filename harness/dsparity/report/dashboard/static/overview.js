// The front page: the state of one commit, the grid, and the changes across history.

import { changeList, scenariosOf } from "./changes.js";
import { choice, h, paged, put } from "./dom.js";
import { badge, count, emulated, plural, reasonAt, sign, SIGNS, statusAt, statusName } from "./format.js";
import { grid } from "./grid.js";

const TRAITS = ["family", "stage", "precision"];

export function overview(view) {
  const changed = scenariosOf(view.changes.filter((one) => one.confirmed));
  const shows = {
    "": ["all", () => true],
    changed: ["that changed", (row) => changed.has(row.id)],
    broken: ["that ever broke", (row) => /[fke]/.test(row.statuses)],
    failing: ["broken here", (row) => /[fke]/.test(row.statuses[view.index])],
  };
  const [gridPlace, changesPlace, tally] = [h("div"), h("div"), h("span", { class: "quiet", role: "status" })];

  function filter() {
    const words = (view.params.find ?? "").split(/\s+/).map((word) =>
      new RegExp(word.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", "."), "i"));
    const names = (row) => [row.id, ...Object.values(row.reasons).flatMap(([, , defects]) => defects)];
    const [, shown] = Object.hasOwn(shows, view.params.show) ? shows[view.params.show] : shows[""];
    const rows = view.rows.filter((row) =>
      view.admits(row, TRAITS) && shown(row) && words.every((word) => names(row).some((name) => word.test(name))));
    put(tally, `${count(rows.length)} of ${plural(view.rows.length, "scenario")}`);
    put(gridPlace, rows.length ? grid(view, rows) : h("p", { class: "quiet" }, "No scenario fits these filters."));
    put(changesPlace, changeList(view, new Set(rows.map((row) => row.id))));
  }
  const set = (name) => (value) => {
    view.note({ [name]: value }, name === "find" && view.params.find);
    filter();
  };
  filter();

  const showOptions = Object.entries(shows).map(([value, [text]]) => [value, text]);
  const search = { id: "find", type: "search", size: 14, value: view.params.find };
  return [
    state(view),
    h("div", { class: "controls" },
      view.filters(TRAITS, filter),
      choice("show", "Scenarios", showOptions, view.params.show ?? "", set("show")),
      h("label", {}, "Find", h("input", { ...search, oninput: (event) => set("find")(event.target.value) })),
      tally),
    h("section", { class: "card" }, gridPlace),
    h("section", { class: "card", id: "changes" }, h("h2", {}, "Changes across history"), changesPlace),
  ];
}

function state(view) {
  const { commit, index } = view;
  const rows = Map.groupBy(view.rows, (row) => statusAt(row, index));
  const number = (status) => rows.get(status)?.length ?? 0;
  const [status, verdict] = headline(number);
  const carried = view.rows.filter((row) => row.carried.includes(index)).length;
  const newest = index === view.commits.length - 1;
  const moves = { worse: "got worse", better: "got better", standing: "still broken, in another way", new: "newly run" };
  const moved = Object.entries(moves).flatMap(([direction, words]) => {
    const { size } = scenariosOf(view.changes.filter((one) =>
      one.at === index && one.confirmed && one.direction === direction));
    return size ? [`${count(size)} ${words}`] : [];
  }).join(", ") || "no change was found";

  return h("section", { class: `card state is-${status}`, id: "state" },
    h("div", { class: "lead" },
      h("div", {},
        h("h1", {}, `DeepSpeed ${commit.label}: ${verdict}`),
        h("p", { class: "quiet" },
          newest ? "Newest measured" : h("a", { href: view.href("overview", { commit: null }) }, "Go to the newest"),
          ` · ${commit.date} · `,
          view.upstream(view.site.releases ? "release notes" : commit.subject || commit.label, index),
          index > 0 && ` · since ${view.commits[index - 1].label}, ${moved}`,
          carried > 0 && ` · ${count(carried)} reused from a commit that runs the same code`)),
      h("ul", { class: "tallies" },
        Object.keys(SIGNS).filter((one) => number(one) || one === "pass" || one === "fail").map((one) =>
          h("li", {}, h("b", {}, count(number(one))), " ", badge(one))))),
    causes(view, rows),
    view.damaged.length > 0 && h("details", { class: "warning" },
      h("summary", {}, `${plural(view.damaged.length, "damaged record")} left out: dsparity track measures them again`),
      h("pre", {}, view.damaged.join("\n"))));
}

/** Claims no more than was judged. */
function headline(number) {
  const [fail, error, known, pass, absent] = ["fail", "error", "known", "pass", "absent"].map(number);
  if (fail) return ["fail", `${plural(fail, "scenario")} fail${fail === 1 ? "s" : ""}`];
  if (error) return ["error", `${plural(error, "scenario")} could not be judged`];
  if (!pass && !known) return ["skip", "nothing was judged"];
  if (known) return ["known", `only known defects${absent ? " in what was measured" : ""}`];
  return ["pass", absent ? "nothing that was measured fails" : "nothing fails"];
}

/** What is wrong at the commit, with one entry for each cause. */
function causes(view, rows) {
  const groups = ["fail", "error", "known"].flatMap((status) => {
    // A listed defect is one cause, in however many ways it shows.
    const pairs = (rows.get(status) ?? []).flatMap((row) => {
      const [, signature, defects] = reasonAt(row, view.index);
      return (status === "known" ? defects : [signature]).map((cause) => [cause, row]);
    });
    return [...Map.groupBy(pairs, ([cause]) => cause)]
      .sort(([, one], [, other]) => other.length - one.length)
      .map(([cause, members]) => {
        const [text, , defects] = reasonAt(members[0][1], view.index);
        const known = [view.defectLink(cause), `: ${text.replace(`${defects.join(", ")}: `, "")}`];
        return { status, group: members.map(([, row]) => row), text: status === "known" ? known : text };
      });
  });
  const stale = (rows.get("absent") ?? []).filter((row) => row.statuses.slice(0, view.index).trimEnd().endsWith("f"));
  if (stale.length) {
    const at = (row) => row.statuses.lastIndexOf("f", view.index);
    groups.unshift({ status: "absent", group: stale, text: "Failed when last measured, and has no record here.", at });
  }
  const draw = ({ status, group, text, at }) => {
    const [first, ...rest] = group.map((row) => h("span", {}, view.scenarioLink(row.id, at?.(row)), emulated(row)));
    return h("li", {},
      h("span", { role: "img", "aria-label": statusName(status) }, sign(status)),
      h("div", {}, first, " ", h("span", { class: "reason" }, text),
        rest.length > 0 && h("details", {},
          h("summary", {}, `and ${count(rest.length)} more`), h("div", { class: "links" }, rest))));
  };
  return groups.length > 0 && paged(groups, draw, 5, "causes");
}
