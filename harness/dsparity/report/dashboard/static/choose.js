// Which release is sound for the settings that a visitor trains with. docs/dashboard.md states the rule.

import { choice, h, prose, put, table } from "./dom.js";
import { badge, count, measure, plural, reasonAt, statusAt } from "./format.js";
import { load } from "./view.js";

const FIGURES = ["step_seconds", "traffic_bytes", "state_bytes", "tensor_bytes", "gpu_bytes"];
const JUDGED = ["pass", "fail", "known"];
const MOST_ROWS = 40;

export async function choose(view) {
  const { listed } = await load("defects.json");
  const answer = h("div", { id: "answer", "aria-live": "polite" });
  const wish = () => ({
    stage: view.params.stage || "2",
    precision: view.params.precision || "bf16",
    uses: (view.params.uses ?? "").split("|").filter(Boolean),
  });
  let asked = 0;
  async function update(changes) {
    if (changes) view.note(changes);
    const turn = ++asked;
    const content = await verdicts(view, wish(), listed);
    if (turn === asked) put(answer, content);
  }
  await update();

  const menu = (name, label, values) =>
    choice(name, label, values.map((value) => [value, value]), wish()[name], (value) => update({ [name]: value }));
  const box = ([name, words]) => h("label", {},
    h("input", {
      type: "checkbox", id: `uses-${name}`, checked: wish().uses.includes(name),
      onchange: ({ target }) => update({
        uses: [...wish().uses.filter((one) => one !== name), ...(target.checked ? [name] : [])].join("|"),
      }),
    }), h("span", {}, prose(words)));
  const [usual, rare] = [true, false].map((wanted) => view.settings.filter(([, , isUsual]) => isUsual === wanted));
  return [
    h("h1", {}, "Which DeepSpeed should I use?"),
    h("p", { class: "quiet" }, "Say what you train with. For your own config and model, run ",
      h("code", {}, "dsparity check"), "."),
    h("section", { class: "card" },
      h("div", { class: "controls" },
        menu("stage", "ZeRO stage", ["0", "1", "2", "3"]), menu("precision", "Precision", ["bf16", "fp16", "fp32"])),
      h("div", { class: "boxes" }, usual.map(box)),
      rare.length > 0 && h("details", { open: rare.some(([name]) => wish().uses.includes(name)) },
        h("summary", {}, `${count(rare.length)} rarer settings`), h("div", { class: "boxes" }, rare.map(box)))),
    answer,
  ];
}

async function verdicts(view, wish, listed) {
  const atStage = view.rows.filter((row) => row.uses && row.stage === wish.stage);
  // A setting is tried in fp32 where it needs no other precision, and what fails there fails in any.
  const fitting = atStage.filter((row) =>
    [wish.precision, "fp32"].includes(row.precision) && row.uses.every((name) => wish.uses.includes(name)));
  const others = atStage.filter((row) => !fitting.includes(row));
  const likeness = (row) => 4 * row.uses.length + 2 * (row.precision === wish.precision) + row.id.includes("llama");
  const [nearest] = fitting.filter((row) => /[pfk]/.test(row.statuses)).sort((a, b) => likeness(b) - likeness(a));
  const points = (nearest && await view.points(nearest.id)) ?? [];
  const figures = FIGURES.filter((name) => points.some((point) => point && name in point.figures));

  const states = view.commits.map((_, index) => stateAt(view, wish, fitting, others, index)).reverse();
  const best = states.find(({ status }) => status === "pass");
  const shown = states.filter((state, place) => place < MOST_ROWS || state === best);
  const rows = shown.map((state) => [
    view.upstream(view.commits[state.index].label, state.index),
    state.status === "pass" ? badge("pass", "sound") : badge(state.status),
    remarks(view, wish, state, listed),
    ...figures.map((name) => measure(name)[1](points[state.index]?.figures[name])),
  ]);
  return [
    headline(view, best, states),
    h("section", { class: "card" },
      table([view.site.releases ? "release" : "commit", "for you", "why", ...figures.map((name) => measure(name)[0])],
        rows, "stacked releases"),
      shown.length < states.length && h("p", { class: "quiet" }, "Older ones are left out."),
      h("p", { class: "reason" }, nearest ?
        ["The figures are one rank's in one step of ", view.scenarioLink(nearest.id), ", the nearest scenario. " +
          "Its model is small, and releases were not timed side by side. A dash was not measured."] :
        "No scenario has only these settings, so there are no figures.")),
  ];
}

function stateAt(view, wish, fitting, others, index) {
  const having = (rows, statuses) => rows.filter((row) => statuses.includes(statusAt(row, index)));
  const [judged, broken] = [having(fitting, JUDGED), having(fitting, ["fail", "known"])];
  // A scenario with more than was asked for speaks for a setting too, if it passed.
  const witnesses = [...judged, ...having(others, ["pass"])];
  const words = new Map(view.settings);
  const unmeasured = [
    ...(witnesses.some((row) => row.precision === wish.precision) ? [] : [wish.precision]),
    ...wish.uses.filter((name) => !witnesses.some((row) => row.uses.includes(name))).map((one) => words.get(one) ?? one),
  ];
  // One that failed when it was last judged says nothing good by being absent.
  const doubtful = fitting.filter((row) => statusAt(row, index) === "error" ||
    (!judged.includes(row) && /[fk][^pfk]*$/.test(row.statuses.slice(0, index))));
  const status = having(broken, ["fail"]).length ? "fail" : broken.length ? "known" :
    unmeasured.length || doubtful.length || !judged.length ? "absent" : "pass";
  // Stages 1 and 2 share their code, and many a defect is tried at only one of them.
  const near = having(view.rows, ["known"]).filter((row) =>
    row.uses && (row.stage === wish.stage || ["12", "21"].includes(row.stage + wish.stage)) &&
    (row.uses.some((name) => wish.uses.includes(name)) || (row.precision === wish.precision && row.precision !== "fp32")));
  return { near, index, status, judged, broken, unmeasured, doubtful, elsewhere: having(others, ["fail"]).length };
}

function headline(view, best, states) {
  const noun = view.site.releases ? "release" : "commit";
  const [status, text] = best ? ["pass", `Use ${view.commits[best.index].label}`] :
    states.every((one) => one.status === "absent") ? ["absent", "Not measured"] : ["fail", `No ${noun} is shown to be sound`];
  return h("section", { class: `card state is-${status}`, id: "state" },
    h("h2", { class: "answer" }, text),
    h("p", { class: "quiet" }, best ?
      `It is the newest measured ${noun} in which each of your settings was judged, and no scenario with only those fails.` :
      `Each ${noun} below has a failure with these settings, or one of them was not judged there.`));
}

function remarks(view, wish, { index, judged, broken, near, unmeasured, doubtful, elsewhere }, listed) {
  const [known, failing] = ["known", "fail"].map((status) => broken.filter((row) => statusAt(row, index) === status));
  const [defects, nearby] = [known, near].map((rows) => [...new Set(rows.flatMap((row) => reasonAt(row, index)[2]))]);
  const possible = nearby.filter((name) => listed[name] && !defects.includes(name));
  const causes = [...Map.groupBy(failing, (row) => reasonAt(row, index)[1]).values()];
  const overview = { ...view.at(index), stage: wish.stage, show: "failing", precision: null, family: null, find: null };
  return [
    causes.map(([first, ...rest]) => h("div", {}, view.scenarioLink(first.id, index),
      rest.length > 0 && ` and ${count(rest.length)} more`, `: ${reasonAt(first, index)[0]}`)),
    defects.map((name) => h("div", {}, view.defectLink(name), listed[name] && [": ", prose(listed[name].harm)])),
    possible.length > 0 && h("details", {}, h("summary", {}, `${plural(possible.length, "defect")} near your settings`),
      possible.map((name) => h("div", {}, view.defectLink(name), ": ", prose(listed[name].when)))),
    unmeasured.length > 0 && h("div", {}, `Not measured at stage ${wish.stage}: `, prose(unmeasured.join(", "))),
    doubtful.map((row) => h("div", {}, view.scenarioLink(row.id, index), " has no verdict here")),
    h("div", { class: "reason" }, `${plural(judged.length, "scenario")} judged`, elsewhere > 0 &&
      ["; ", h("a", { href: view.href("overview", overview) }, `${count(elsewhere)} with other settings failed`)]),
  ];
}
