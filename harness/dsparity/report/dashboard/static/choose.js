// Which release to take for the settings that a visitor trains with.
// A scenario counts if it is at their stage, in their precision or fp32, and uses nothing that they did not tick.

import { advice, finding } from "./advice.js";
import { applying, completed, flat } from "./audit.js";
import { choice, h, prose, put, table } from "./dom.js";
import { badge, count, measure, plural, reasonAt, statusAt } from "./format.js";
import { load } from "./view.js";

const FIGURES = ["step_seconds", "traffic_bytes", "state_bytes", "tensor_bytes", "gpu_bytes"];
const JUDGED = ["pass", "fail", "known"];
const MOST_ROWS = 40;

export async function choose(view) {
  const data = await load("defects.json");
  const { covered } = data.tables;
  const pasted = h("textarea", { id: "config", rows: 5, spellcheck: "false", oninput: () => update() });
  const answer = h("div", { id: "answer", "aria-live": "polite" });
  const wish = () => ({
    stage: view.params.stage || "2",
    precision: view.params.precision || "bf16",
    release: covered.includes(view.params.release) ? view.params.release : covered.at(-1),
    uses: (view.params.uses ?? "").split("|").filter(Boolean),
  });
  let asked = 0;
  async function update(changes) {
    if (changes) view.note(changes);
    const turn = ++asked;
    const content = pasted.value.trim() ? ofPasted(view, data, pasted.value, wish().release) :
      await ofTicked(view, data, wish());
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
    h("p", { class: "quiet" }, prose("Say what you train with. `dsparity audit` gives the same answer, and " +
      "`dsparity check` runs your own config and model.")),
    h("section", { class: "card" },
      h("div", { class: "controls" },
        menu("release", "Your release", covered.toReversed()),
        menu("stage", "ZeRO stage", ["0", "1", "2", "3"]), menu("precision", "Precision", ["bf16", "fp16", "fp32"])),
      // On a phone these would push the answer off the screen.
      h("details", { id: "settings", open: innerWidth > 700 },
        h("summary", {}, "Your other settings, or your whole config"),
        h("div", { class: "boxes" }, usual.map(box)),
        rare.length > 0 && h("details", { open: rare.some(([name]) => wish().uses.includes(name)) },
          h("summary", {}, `${count(rare.length)} rarer settings`), h("div", { class: "boxes" }, rare.map(box))),
        h("label", { class: "pasted" }, "Or paste your config, as JSON. It stays in this page.", pasted))),
    answer,
  ];
}

function ofPasted(view, data, text, release) {
  try {
    const config = JSON.parse(text);
    if (config?.constructor !== Object || config.deepspeed_config) throw new SyntaxError("it is no DeepSpeed config");
    return advice(view, data, completed(data.tables, flat(data.tables, config)), release);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    return h("p", { class: "warning", role: "alert" }, `This cannot be read: ${error.message}. `,
      prose("`dsparity audit` also reads Hjson and Accelerate's YAML."));
  }
}

async function ofTicked(view, data, wish) {
  const ticked = wish.uses.map((name) => (Object.hasOwn(data.tables.ticks, name) ? data.tables.ticks[name] : {}));
  const usual = { "zero_optimization.stage": Number(wish.stage), [`${wish.precision}.enabled`]: true, gradient_clipping: 0 };
  const config = flat(data.tables, Object.assign(usual, ...ticked));
  return [advice(view, data, config, wish.release), await verdicts(view, wish, (index) =>
    (view.site.releases ? applying(data, config, view.commits[index].label) : []), data.listed)];
}

/** `defectsAt` gives the known defects that the settings have at a commit. */
async function verdicts(view, wish, defectsAt, listed) {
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
    state.status !== "pass" ? badge(state.status) :
      defectsAt(state.index).some((one) => !one.condition) ? badge("known") : badge("pass", "no failure"),
    remarks(view, wish, state, defectsAt(state.index), listed),
    ...figures.map((name) => measure(name)[1](points[state.index]?.figures[name])),
  ]);
  return [
    h("section", { class: "card" },
      h("h2", {}, "What was measured here"),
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
  return { index, status, judged, broken, unmeasured, doubtful, elsewhere: having(others, ["fail"]).length };
}

function remarks(view, wish, { index, judged, broken, unmeasured, doubtful, elsewhere }, matches, listed) {
  const seen = new Set(broken.flatMap((row) => reasonAt(row, index)[2]));
  // Of those with a condition, the silent ones that a ticked setting brings.
  const isNear = ({ defect, triggers }) => defect.effect === "silent" &&
    triggers.some((one) => Object.keys(one.config).some((key) => key !== "zero_optimization.stage"));
  const told = matches.filter((match) => seen.has(match.name) || !match.condition);
  const near = matches.filter((match) => !told.includes(match) && isNear(match));
  const others = [...seen].filter((name) => listed[name] && !told.some((match) => match.name === name));
  const unnamed = broken.filter((row) => !reasonAt(row, index)[2].length);
  const causes = [...Map.groupBy(unnamed, (row) => reasonAt(row, index)[1]).values()];
  const overview = { ...view.at(index), stage: wish.stage, show: "failing", precision: null, family: null, find: null };
  return [
    causes.map(([first, ...rest]) => h("div", {}, view.scenarioLink(first.id, index),
      rest.length > 0 && ` and ${count(rest.length)} more`, `: ${reasonAt(first, index)[0]}`)),
    told.map((match) => h("div", {}, finding(view, match))),
    others.map((name) => h("div", {}, view.defectLink(name), ": ", prose(listed[name].harm))),
    near.length > 0 && h("div", { class: "links" }, "Silently wrong with a certain model or loop:",
      near.map(({ name }) => view.defectLink(name))),
    unmeasured.length > 0 && h("div", {}, `Not measured at stage ${wish.stage}: `, prose(unmeasured.join(", "))),
    !judged.length && h("div", {}, "No scenario with only these settings was judged here"),
    doubtful.map((row) => h("div", {}, view.scenarioLink(row.id, index), " has no verdict here")),
    h("div", { class: "reason" }, `${plural(judged.length, "scenario")} judged`, elsewhere > 0 &&
      ["; ", h("a", { href: view.href("overview", overview) }, `${count(elsewhere)} with other settings failed`)]),
  ];
}
