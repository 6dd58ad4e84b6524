// A line chart over the commits. Lines differ in dash and marker as well as in colour.

import { h, put, svg } from "./dom.js";
import { SIGNS } from "./format.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [220, 62, 12, 20, 24];
const MARKERS = [
  "m-3.2,0a3.2,3.2 0 1,0 6.4,0a3.2,3.2 0 1,0-6.4,0", "m-2.8,-2.8h5.6v5.6h-5.6z", "m0,-3.8l3.6,6.4h-7.2z",
  "m0,-4l4,4l-4,4l-4,-4z", "m0,3.8l3.6,-6.4h-7.2z", "m-3.4,-3.6l6.8,3.6l-6.8,3.6z",
];
const isNumber = (value) => typeof value === "number";

/**
 * Each line has a `name` and a value for each commit; `spreads` adds error bars, and `guide` draws it as a bound.
 * `breaks` has words for each commit from which on the scenario was judged otherwise.
 * Links find a chart by a line's `key`. Nothing is drawn where no line was measured.
 */
export function chart(view, statuses, breaks, { title, caption, format, log = false, lines: all }) {
  const lines = all.filter((line) => line.values.some(isNumber));
  if (lines.every((line) => line.guide)) return null;
  const { commits } = view;
  const WIDTH = Math.min(560, document.querySelector("main").clientWidth - 50); // so that its text is never shrunk
  const values = lines.flatMap((line) => [...line.values, ...(line.spreads ?? []).flat()]).filter(isNumber);
  const { ticks, share } = log ? decades(values) : fromZero(values);
  const slot = (WIDTH - LEFT - RIGHT) / commits.length;
  const x = (index) => +(LEFT + slot * (index + 0.5)).toFixed(1);
  const y = (value) => +(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * share(value)).toFixed(1);
  const band = (index, className) =>
    svg("rect", { class: className, x: LEFT + slot * index, width: slot, y: TOP, height: HEIGHT - TOP - BOTTOM });

  const measured = lines.filter((line) => !line.guide);
  const styles = lines.map((line) => (line.guide ? "guide" : `line-${measured.indexOf(line) % MARKERS.length}`));
  const marker = (place) => (lines[place].guide ? "m-4,0h8" : MARKERS[styles[place].at(-1)]);
  const drawn = lines.map(({ name, values, spreads, guide }, place) => {
    const points = values.flatMap((value, index) => (isNumber(value) ? [index] : []));
    const at = (index) => `${x(index)},${y(values[index])}`;
    const follows = (index) => isNumber(values[index - 1]) && isNumber(values[index]) && breaks[index] !== "redefined";
    const alone = (index) => !follows(index) && !follows(index + 1);
    const marked = points.filter((index) => alone(index) || (!guide && index % Math.ceil(26 / slot) === 0));
    const stroke = points.map((index) => (follows(index) ? "L" : "M") + at(index));
    const bar = (index) => {
      const [low, high, cap] = [y(spreads[index][0]), y(spreads[index][1]), Math.min(3, slot / 3)];
      return `M${x(index) - cap},${low}h${2 * cap}m${-cap},0V${high}m${-cap},0h${2 * cap}`;
    };
    return svg("g", { class: styles[place], "data-line": name },
      spreads && svg("path", { class: "bars", d: points.filter((index) => spreads[index]).map(bar).join("") }),
      svg("path", { class: "stroke", d: stroke.join("") }),
      svg("path", { class: "marks", d: marked.map((index) => `M${at(index)}${marker(place)}`).join("") }));
  });

  const legend = h("div", { class: "legend" });
  const cursor = svg("line", { class: "cursor", y1: TOP, y2: HEIGHT - BOTTOM });
  function tell(index) {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(index));
    put(legend, h("b", {}, commits[index].label), lines.map((line, place) =>
      h("span", {},
        svg("svg", { class: styles[place], width: 26, height: 10, "aria-hidden": "true" },
          svg("path", { class: "stroke", d: "M0,5h26" }),
          !line.guide && svg("path", { class: "marks", d: `M13,5${marker(place)}` })),
        ` ${line.name} `, h("b", {}, format(line.values[index])))));
  }
  function pointed(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const index = Math.floor((((event.clientX - box.left) * WIDTH) / box.width - LEFT) / slot);
    return Math.max(0, Math.min(commits.length - 1, index));
  }
  function press(event) {
    const moves = { ArrowLeft: view.index - 1, ArrowRight: view.index + 1, Home: 0, End: commits.length - 1 };
    const index = moves[event.key];
    if (!commits[index] || event.altKey || event.metaKey) return;
    event.preventDefault();
    view.go(view.at(index), true);
  }
  tell(view.index);

  const stride = Math.ceil(64 / slot);
  const broken = (index) => ["fail", "known", "error"].includes(statuses[index]);
  const picture = svg("svg", {
    id: `chart-${title.toLowerCase().replaceAll(" ", "-")}`, viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    "data-measures": lines.map((line) => line.key ?? "").join(" "),
    tabindex: 0, role: "img", "aria-label": `${title} at each commit. The left and right keys choose one.`,
    onpointermove: (event) => tell(pointed(event)), onpointerleave: () => tell(view.index),
    onclick: (event) => view.go(view.at(pointed(event))), onkeydown: press,
  },
    statuses.map((status, index) => broken(index) && [
      band(index, `band-${status}`),
      (slot > 10 || statuses[index - 1] !== status) &&
        svg("text", { class: "middle", x: x(index), y: TOP - 5 }, SIGNS[status])]),
    ticks.map((tick) => [
      svg("line", { class: "rule", x1: LEFT, x2: WIDTH - RIGHT, y1: y(tick), y2: y(tick) }),
      svg("text", { class: "end", x: LEFT - 6, y: y(tick) + 4 }, format(tick))]),
    commits.map((commit, index) => (commits.length - 1 - index) % stride === 0 &&
      svg("text", { class: "middle", x: Math.min(x(index), WIDTH - 28), y: HEIGHT - 6 }, commit.label)),
    breaks.map((words, index) => words && svg("g", { class: "break" },
      svg("line", { x1: LEFT + slot * index, x2: LEFT + slot * index, y1: TOP, y2: HEIGHT - BOTTOM }),
      svg("text", { class: 2 * index > commits.length ? "end" : "", x: LEFT + slot * index, y: TOP + 12,
        dx: 2 * index > commits.length ? -4 : 4 }, `${words} from here`))),
    cursor, drawn.reverse());
  return h("figure", { class: "card chart" }, h("h2", {}, title), picture, legend, h("figcaption", {}, caption));
}

function fromZero(values) {
  const most = 1.02 * Math.max(...values) || 1;
  const unit = Math.max(10 ** Math.floor(Math.log10(most / 5)), values.every(Number.isInteger) ? 1 : 0);
  const step = unit * [1, 2, 5, 10].find((one) => one * unit * 5 >= most);
  const steps = Math.ceil(most / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, one) => one * step), share: (value) => value / (steps * step) };
}

/** Zero has no logarithm, and lies on a line of its own below the lowest decade. */
function decades(values) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const [low, high] = powers.length ? [Math.floor(Math.min(...powers)), Math.floor(Math.max(...powers)) + 1] : [0, 0];
  const stride = Math.ceil((high - low) / 6) || 1;
  const ticks = Array.from({ length: Math.ceil((high - low) / stride) + 1 }, (_, one) => 10 ** (low + one * stride));
  const zero = values.includes(0) ? 1 : 0;
  return {
    ticks: zero ? [0, ...ticks] : ticks,
    share: (value) => (value > 0 ? ((Math.log10(value) - low) / stride + zero) / (ticks.length - 1 + zero) : 0),
  };
}
