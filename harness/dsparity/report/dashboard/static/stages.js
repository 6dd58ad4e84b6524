// Stage against stage at one commit: what each costs in time and traffic, and saves in memory.

import { h, put, table } from "./dom.js";
import { badge, change, measure } from "./format.js";

const TRAITS = ["family", "precision"];
const COLUMNS = {
  step_seconds: "cost", traffic_bytes: "cost", traffic_calls: "cost",
  state_bytes: "saving", tensor_bytes: "saving", gpu_bytes: "saving",
};

export async function stages(view) {
  const groups = await view.load(`stages/${view.commit.hash}.json`);
  const rows = new Map(view.rows.map((row) => [row.id, row]));
  const place = h("div", { id: "stages" });
  const columns = Object.keys(COLUMNS).filter((name) => groups.flat().some((one) => name in one));
  function filter() {
    const shown = groups.filter(([first]) => view.admits(rows.get(first.id), TRAITS));
    const none = groups.length ? "No scenario fits these filters." :
      "No two scenarios here differ in their stage alone. Track some that do, such as -k 'zero/stage?-bf16-llama'.";
    put(place, shown.length ? shown.map((group) => compared(view, group, columns)) : h("p", { class: "quiet" }, none));
  }
  filter();
  return [
    h("h1", {}, `Stage against stage at ${view.commit.label}`),
    h("p", { class: "quiet" },
      "Scenarios that differ in nothing but their ZeRO stage, and the same training under PyTorch's FSDP2. " +
      "Each figure is one rank's in one step, and is compared " +
      "with that of the lowest stage that trains correctly. Step times were not taken side by side, so small differences mean little."),
    h("div", { class: "controls" }, view.commitChoice(), view.filters(TRAITS, filter)),
    place,
  ];
}

function compared(view, group, columns) {
  const base = group.find((one) => one.status === "pass" && columns.some((name) => name in one));
  const cell = (one, name) => {
    if (!(name in one)) return "–";
    const most = Math.max(...group.map((other) => other[name] ?? 0));
    return [
      measure(name)[1](one[name]), " ",
      base && one !== base && name in base && h("b", {}, `(${change(base[name], one[name])})`),
      h("div", { class: `meter ${COLUMNS[name]}`, style: { width: `${most ? (100 * one[name]) / most : 0}%` } }),
    ];
  };
  const remark = (one) =>
    (one === base ? "the baseline" : !columns.some((name) => name in one) && "it did not run to its end");
  const rows = group.map((one) => [
    view.scenarioLink(one.id, view.index, one.peer ?? `stage ${one.stage}`),
    [badge(one.status), h("div", { class: "reason" }, remark(one))],
    ...columns.map((name) => cell(one, name)),
  ]);
  return h("section", { class: "card" },
    h("h2", {}, group[0].id.replace(/stage\d/, "stage*")),
    !base && h("p", { class: "quiet" }, "No stage trains correctly here, so none is the baseline."),
    table(["stage", "status", ...columns.map((name) => measure(name)[0])], rows, "stacked stages"));
}
