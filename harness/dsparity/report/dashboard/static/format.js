// Figures and statuses as text. A figure that was not measured is a dash.

import { h } from "./dom.js";

const digits = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
const measured = (format) => (value) => (value === undefined || value === null ? "–" : format(value));

export const count = measured((value) => value.toLocaleString("en"));
export const times = measured((value) => `${digits(value)} times`);
export const factor = measured((value) => `${digits(value)}×`);
export const share = measured((value) => `${digits(100 * value)}%`);
export const small = measured((value) => (value ? value.toExponential(1).replace(".0e", "e").replace("+", "") : "0"));
export const duration = measured((value) => (value < 0.9995 ? `${digits(value * 1000)} ms` : `${digits(value)} s`));
export const size = measured((value) => {
  const power = [1, 2, 3, 4].filter((one) => Math.abs(value) >= 0.9995 * 1000 ** one).length;
  return `${digits(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

/** By the name in a record's metrics: what to call it, and how to write it. */
export const MEASURES = {
  max_diff: ["max diff", small],
  step_seconds: ["step time", duration],
  plain_step_seconds: ["plain PyTorch's step", duration],
  step_ratio: ["step over plain PyTorch's", factor],
  compile_seconds: ["compile time", duration],
  device_seconds: ["time on the GPU", duration],
  step_work: ["estimated CPU work", measured((value) => duration(value / 1e6))],
  work_lines: ["Python lines in a step", count],
  work_operators: ["operators in a step", count],
  work_bytes: ["bytes touched in a step", size],
  work_synchronisations: ["values read back in a step", count],
  work_kernels: ["kernels in a step", count],
  lines_run: ["lines of DeepSpeed run", count],
  python_calls: ["Python calls", count],
  traffic_bytes: ["traffic", size],
  traffic_calls: ["collectives", count],
  traffic_over_law: ["traffic over the expected", factor],
  all_to_all_over_law: ["all-to-all over the expected", factor],
  state_bytes: ["model state", size],
  state_bytes_per_parameter: ["state for each parameter", size],
  state_over_law: ["state over the expected", factor],
  tensor_bytes: ["peak of tensors", size],
  gpu_bytes: ["peak on the GPU", size],
  host_bytes: ["peak on the host", size],
  gathered_share: ["gathered at once", share],
  growth_bytes: ["growth in a step", size],
};

export const measure = (name) => MEASURES[name] ?? [name.replaceAll("_", " "), measured(digits)];

/** How `now` differs from `was`: a percentage, or a factor once it has doubled. */
export function change(was, now) {
  if (was === now) return "same";
  if (was <= 0) return now > was ? "up" : "down";
  if (now / was >= 2) return times(now / was);
  const percent = Math.abs(100 * (now / was - 1));
  return `${now > was ? "+" : "−"}${percent < 10 ? Number(percent.toPrecision(3)) : percent.toFixed(0)}%`;
}

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Worst first. Each has a sign of its own, so that none is told by colour alone. */
export const SIGNS = { fail: "✕", error: "!", known: "K", unjudged: "?", pass: "✓", skip: "–", absent: "" };
const BY_LETTER = Object.fromEntries(Object.keys(SIGNS).map((status) => [status[0], status]));

export const statusAt = (row, index) => BY_LETTER[row.statuses[index]] ?? "absent";
export const statusName = (status) => (status === "absent" ? "not measured" : status);
export const sign = (status) => h("span", { class: `sign ${status}`, "aria-hidden": "true" }, SIGNS[status]);
export const badge = (status, text) =>
  h("span", { class: "badge" }, sign(status), typeof text === "string" ? text : statusName(status));

/** Marks the name of a scenario that ran on the emulated GPU. */
export const emulated = (row) => row?.emulated && h("span", { class: "tag" }, "emulated GPU");

/** A row's reason at a commit, the same without its figures, and the listed defects that it shows. */
export function reasonAt(row, index) {
  const since = Object.keys(row.reasons).findLast((key) => key <= index);
  return statusAt(row, index) === "absent" ? ["", "", []] : row.reasons[since];
}
