// One scenario: its verdict at a commit, its measures across history, and how to run it again.

import { changeList } from "./changes.js";
import { chart } from "./chart.js";
import { card, h, prose, table } from "./dom.js";
import { badge, count, duration, emulated, factor, measure, plural, reasonAt, share, size, small, times } from "./format.js";

const FAULTS_SHOWN = 4;

export async function scenario(view) {
  const row = view.rows.find((one) => one.id === view.params.id);
  const lacking = view.params.id ? `This series has no record of ${view.params.id}.` : "This link names none.";
  if (!row) return [h("h1", {}, "No such scenario"), h("p", {}, `${lacking} The overview lists them all.`)];
  const points = await view.points(row.id);
  if (!points) return [h("h1", {}, "There are newer results"), h("p", {}, "Reload this page.")];
  const point = points[view.index];
  const statuses = points.map((one) => one?.status);
  const breaks = breaksIn(points);
  return [
    verdict(view, row, point),
    point && races(point),
    point?.faults.some((fault) => fault.kind !== "race") && faults(point),
    h("div", { class: "columns" }, charts(points).map((one) => chart(view, statuses, breaks, one))),
    graphs(view, row, points),
    h("section", { class: "card", id: "changes" }, h("h2", {}, "Its changes"), changeList(view, new Set([row.id]))),
    point && h("div", { class: "columns" }, details(point)),
  ];
}

/** By commit, how its record was judged otherwise than the one before it. */
function breaksIn(points) {
  let last = null;
  return points.map((point) => {
    const [was, now] = [last, point?.judging];
    last = now ?? last;
    if (!was || !now) return null;
    if (was[1] !== now[1]) return "redefined";
    return was[0] === now[0] ? null : `judged ${now[0] > was[0] ? "more" : "less"} strictly`;
  });
}

function verdict(view, row, point) {
  const status = point?.status ?? "absent";
  return h("section", { class: `card state is-${status}`, id: "state" },
    h("div", { class: "lead" },
      h("div", {}, h("h1", {}, row.id, emulated(row)), h("p", { class: "quiet" }, row.description)),
      h("div", { class: "controls" }, view.commitChoice())),
    h("p", { class: "verdict" }, badge(status), " at ", view.upstream(view.commit.label, view.index),
      !view.site.releases && ` (${view.commit.subject})`, point && [": ", view.explained(reasonAt(row, view.index))]),
    point?.carried && h("p", { class: "warning" },
      `Not measured here. It is reused from ${point.carried.slice(0, 8)}, since no change reaches the code that it runs.`),
    row.emulated && h("p", { class: "reason" },
      "DeepSpeed's code for GPUs ran on CPUs that emulate streams and device memory. There is no step time or NVML figure."),
    point?.explanation && h("details", { class: "needs" },
      h("summary", {}, `It ${point.needs}: the smallest config that still fails`),
      json(point.explanation.config)),
    point?.notes.map((note) => h("p", { class: "reason" }, `Note: ${note}`)),
    Object.entries(point?.reproduce ?? {}).map(([where, text]) => command(where, text)));
}

const json = (value) => h("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));

function command(where, text) {
  const code = h("code", {}, text);
  async function copy({ target }) {
    getSelection().selectAllChildren(code); // a page without HTTPS has no clipboard
    target.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => null) ?? "Selected";
  }
  return h("div", { class: "command" },
    h("span", { class: "quiet" }, where === "native" ? "Repeat" : `In ${where}`), code,
    h("button", { onclick: copy, "aria-label": `Copy the ${where} command` }, "Copy"));
}

function races({ faults }) {
  const row = (access, order) => [`${access.writes ? "write" : "read"}, ${order}`, access.stream,
    [access.function || "backward", h("div", { class: "reason" }, access.file && `${access.file}:${access.line}`)],
    access.operator];
  return faults.filter((fault) => fault.kind === "race").map(({ step, accesses, message }) =>
    card(`A race ${step ? `in step ${count(step)}` : "at the start"}`,
      h("p", {}, "Two accesses to the same memory may come in either order: ",
        h("b", {}, prose(message.slice(message.lastIndexOf(": ") + 2))), "."),
      table(["access", "stream", "where", "operator"],
        accesses.map((access, place) => row(access, place ? "queued later" : "queued first")), "stacked races")));
}

function faults({ faults, detail }) {
  const worst = faults.filter((fault) => fault.kind !== "race").toSorted((one, other) => (other.excess ?? Number.MAX_VALUE) - (one.excess ?? Number.MAX_VALUE));
  const lines = worst.map((fault) => {
    const subject = [fault.quantity, fault.tensor].filter(Boolean).join(" of ");
    const how = fault.message.replace(/^step [\d,]+: /, "").replace(subject && `${subject} `, "");
    return [subject.replace(/,$/, "") || fault.kind, count(fault.step), times(fault.excess), how];
  });
  // Where each rank judges its own tensors, each reports them.
  const rows = [...Map.groupBy(lines, ([subject, step]) => `${subject} ${step}`).values()].map((alike) =>
    [...alike[0].slice(0, 3), alike[0][3] + (alike.length > 1 ? `; the worst of ${alike.length} ranks` : "")]);
  const listed = (some) => table(["where", "step", "over its bound", "how"], some, "faults");
  const rest = rows.slice(FAULTS_SHOWN);
  return card(faults.some((fault) => fault.tensor) ? "The worst tensors" : "What went wrong",
    listed(rows.slice(0, FAULTS_SHOWN)),
    rest.length > 0 && h("details", {}, h("summary", {}, `and ${rest.length} more`), listed(rest)),
    detail && h("details", {}, h("summary", {}, "Traceback"), h("pre", { tabindex: 0 }, detail)));
}

const closeness = ({ error, bound }) => (bound ? error / bound : error && Infinity);
const byCloseness = (margins) =>
  Object.entries(margins).sort(([, one], [, other]) => closeness(other) - closeness(one));

function charts(points) {
  const line = (name, read, more) => ({ name, values: points.map((point) => point && read(point)), ...more });
  const figure = (key, name = measure(key)[0], more = {}) =>
    line(name, (point) => point.figures[key], { key, ...more });
  const alone = (key, title, format, caption) => ({ title, format, caption, lines: [figure(key)] });
  const closest = (point) => byCloseness(point.margins)[0]?.[1];
  const operations = [...new Set(points.flatMap((point) => point?.traffic.map((flow) => flow.operation) ?? []))].sort();
  const bytes = (operation) => ({ figures, traffic }) => figures.traffic_bytes === undefined ? null :
    traffic.reduce((sum, flow) => sum + (flow.operation === operation ? flow.wire_bytes : 0), 0);
  const law = ({ figures }) => (figures.state_over_law ? figures.state_bytes / figures.state_over_law : null);
  return [
    {
      title: "Difference from the reference", format: small, log: true,
      caption: "The bound is on the relative error, shown for the tensor nearest to it or furthest past it. " +
        "Max diff is absolute, over all tensors.",
      lines: [
        line("relative error", (point) => closest(point)?.error),
        line("allowed", (point) => closest(point)?.bound, { guide: true }),
        figure("max_diff"),
      ],
    },
    {
      title: "Step time", format: duration,
      caption: "The median on the slowest rank. A bar spans the quartiles of all steps, and every launch's median.",
      lines: [
        figure("step_seconds", "DeepSpeed", { spreads: points.map((point) => point?.spread) }),
        figure("plain_step_seconds", "plain PyTorch"),
        figure("device_seconds"),
      ],
    },
    {
      title: "Traffic by collective", format: size, caption: "Bytes sent in one step, on the busiest rank.",
      lines: [figure("traffic_bytes", "all"), ...operations.map((operation) => line(operation, bytes(operation)))],
    },
    alone("traffic_calls", "Collectives", count, "How many the busiest rank starts in one step."),
    {
      title: "Memory", format: size,
      caption: "On the largest rank. The model's state is its weights, gradients and optimizer state.",
      lines: [
        figure("state_bytes"), line("expected", law, { guide: true }), figure("tensor_bytes"), figure("gpu_bytes"),
      ],
    },
    alone("host_bytes", "Host memory", size, "The largest rank's peak. For a small model, most of it is libraries."),
    alone("growth_bytes", "Growth", size, "What the live tensors gain in every step. More than 0 is a leak."),
    alone("gathered_share", "Gathered at once", share, "The largest share of stage 3's parameters that is whole."),
    {
      title: "Against the expected", format: factor, caption: "Measured over what ZeRO's and Ulysses' papers predict.",
      lines: [
        figure("traffic_over_law", "traffic"), figure("all_to_all_over_law", "all-to-all"),
        figure("state_over_law", "model state"), { name: "expected", values: points.map(() => 1), guide: true },
      ],
    },
    alone("step_work", "Estimated CPU work", measure("step_work")[1],
      "What a step's Python lines, operators and bytes would take on a nominal core. It is counted, and has no noise."),
    {
      title: "Python calls", format: count, caption: "In one step. They follow DeepSpeed's overhead without any noise.",
      lines: [figure("python_calls", "calls")],
    },
    alone("lines_run", "Lines run", count, "How many lines of DeepSpeed this scenario reaches."),
  ];
}

function details(point) {
  const { placement } = point;
  const margins = byCloseness(point.margins).map(([quantity, one]) =>
    [[quantity, h("div", { class: "reason" }, one.tensor)], small(one.error), small(one.yardstick), small(one.bound),
      one.bound ? factor(closeness(one)) : "–"]);
  const figures = Object.entries({ ...point.figures, ...point.extra }).map(([key, value]) =>
    [measure(key)[0], measure(key)[1](value)]);
  const flows = point.traffic.map((flow) =>
    [flow.operation, flow.dtype, count(flow.calls), count(flow.elements), size(flow.wire_bytes)]);
  const list = (heading, items) =>
    items.length > 0 && [h("h3", {}, heading), h("ul", {}, items.map((one) => h("li", {}, one)))];
  const device = placement.device === "emulated" ? "an emulated GPU, which has no step time" :
    `${placement.device} with ${placement.backend}`;
  const where = `${plural(placement.ranks, "rank")} on ${device}` +
    `${placement.shared_gpu ? ", sharing a GPU, so step times are not typical" : ""}. Measured on ${point.measured}.`;
  return [
    (margins.length > 0 || flows.length > 0) && card(margins.length ? "Nearest to each bound" : "Collectives",
      margins.length > 0 &&
        table(["quantity", "relative error", "plain PyTorch's", "allowed", "over allowed"], margins, "figures"),
      margins.length > 0 && flows.length > 0 && h("h3", {}, "Collectives in one step"),
      flows.length > 0 && table(["operation", "dtype", "calls", "elements", "sent"], flows, "figures")),
    figures.length > 0 && card("Figures", table(["measure", "value"], figures, "figures")),
    card("What it runs", h("p", {}, where), settings(point.workload),
      list("Proof that the path ran", point.proofs), list("Settings whose effect this run cannot show", point.unproven),
      list("Changed so that it runs here", point.accommodations)),
    point.config && card("DeepSpeed's config", h("div", { id: "config" }, json(point.config))),
  ];
}

/** A workload's fields, but for those that are off. */
function settings(workload) {
  const isMapping = (value) => typeof value === "object" && !Array.isArray(value);
  const set = (fields) => Object.entries(fields).filter(([, value]) =>
    value !== null && value !== false && !(typeof value === "object" && !Object.keys(value).length));
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return h("dl", {}, set(workload).map(([name, value]) => [
    h("dt", {}, name),
    h("dd", {}, isMapping(value) ? set(value).map(([key, one]) => `${key} ${text(one)}`).join(", ") : text(value)),
  ]));
}

function graphs(view, row, points) {
  const query = new URLSearchParams({ ...view.series.params, "p-scenario": `'${row.id}'`, commits: view.commit.hash });
  const taken = new Set(points.flatMap((one) => (one ? Object.keys({ ...one.figures, ...one.extra }) : [])));
  if (/[pfk]/.test(row.statuses)) taken.add("score");
  const links = (view.site.benchmarks[row.family] ?? [])
    .map((name) => [name, name.replace(/.*track_/, "")])
    .filter(([, key]) => taken.has(key))
    .map(([name, key]) => h("a", { href: `asv.html#${name}?${query}` }, key));
  return links.length > 0 && h("div", { class: "card links", id: "graphs" }, h("b", {}, "In asv's graphs"), links);
}
