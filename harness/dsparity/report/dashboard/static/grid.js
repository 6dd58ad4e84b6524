// Scenarios by commits. It draws as many commits as fit, under a strip that spans the whole history.

import { h, put, svg } from "./dom.js";
import { badge, count, emulated, reasonAt, SIGNS, statusAt, statusName } from "./format.js";

const CELL = 24; // the least width, in pixels
const BATCH = 60; // rows are drawn as they are reached, since all cells at once take seconds
const HINT = "Arrow keys move, and Enter opens a scenario at that commit, or its known defect.";

export function grid(view, unsorted) {
  const { commits } = view;
  const rows = troubledFirst(unsorted, view.index);
  const last = commits.length - 1;
  const { names, width, cell, remarks } = layout(rows, commits.length);
  const clamp = (value, most) => Math.max(0, Math.min(most, value));
  const from = view.params.from ? commits.findIndex((one) => one.hash.startsWith(view.params.from)) : -1;
  let start = clamp(from < 0 ? view.index - Math.floor(width / 2) : from, commits.length - width);
  // Row -1 is the commits' headings, and column -1 the scenarios' names.
  let cursor = { row: 0, column: view.index };

  const [head, body] = [h("thead"), h("tbody")];
  const table = h("table", {
    class: "grid", role: "grid", "aria-label": "Scenarios by commits", "aria-rowcount": rows.length + 1,
    style: { "--names": `${names}px`, "--cell": `${cell}px` },
  }, head, body);
  const readout = h("p", { class: "readout" }, HINT);
  const range = h("span", { class: "quiet" });
  const older = h("button", { id: "older", onclick: () => slide(start - width) }, "← Older");
  const newer = h("button", { id: "newer", onclick: () => slide(start + width) }, "Newer →");
  const frame = svg("rect", { class: "frame", y: 0.5, width, height: 29 });

  const cellAt = ({ row, column }) => table.rows[row + 1].cells[column < 0 ? 0 : column - start + 1];
  const stop = (place) => cellAt(place).querySelector("a") ?? cellAt(place);
  function placeOf(target) {
    const found = target.closest("td, th");
    const offset = found?.cellIndex - 1;
    return found && { row: found.parentNode.rowIndex - 1, column: offset >= 0 && offset < width ? start + offset : -1 };
  }

  const columns = () => Array.from({ length: width }, (_, offset) => start + offset);

  function heading(index) {
    const link = { href: view.href("overview", view.at(index)), id: `commit-${index}`, tabindex: -1 };
    return h("th", { scope: "col", class: index === view.index && "chosen" }, h("a", link, commits[index].label));
  }

  function line(row) {
    const name = view.scenarioLink(row.id);
    name.tabIndex = -1;
    return h("tr", {},
      h("th", { scope: "row" }, name, emulated(row)),
      columns().map((index) => square(row, index)),
      remarks && h("td", { class: "remark" }, remark(row, view.index)));
  }

  function square(row, index) {
    const found = CELLS[statusAt(row, index)].cloneNode(true);
    if (row.carried.includes(index)) {
      found.classList.add("carried");
      found.ariaLabel += ", reused";
    }
    return found;
  }

  function extend(upTo) {
    body.append(...rows.slice(body.rows.length, upTo).map(line));
  }

  function scrolled({ target }) {
    if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) extend(body.rows.length + BATCH);
  }

  function draw() {
    put(body, rows.slice(0, body.rows.length || BATCH).map(line));
    put(head, h("tr", {}, h("th", { scope: "col" }, "Scenario"), columns().map(heading), remarks && h("th")));
    if (cursor.column >= 0) cursor.column = start + clamp(cursor.column - start, width - 1);
    stop(cursor).tabIndex = 0;
    put(range, `${count(start + 1)} to ${count(start + width)} of ${count(commits.length)}`);
    older.ariaDisabled = start === 0;
    newer.ariaDisabled = start + width > last;
    frame.setAttribute("x", start);
  }

  function slide(to) {
    start = clamp(to, commits.length - width);
    view.note({ from: view.at(start).commit }, true);
    draw();
  }

  const centre = (index) => slide(index - Math.floor(width / 2));

  function press(event) {
    const { row, column } = placeOf(event.target);
    const moves = {
      ArrowUp: [row - 1, column], ArrowDown: [row + 1, column], ArrowLeft: [row, column - 1],
      ArrowRight: [row, column < 0 ? start : column + 1], PageUp: [row - 10, column], PageDown: [row + 10, column],
      Home: [row, 0], End: [row, last],
    };
    if (event.key === "Enter") return open(event);
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [down, across] = moves[event.key];
    const next = { row: clamp(down + 1, rows.length) - 1, column: clamp(across + 1, last + 1) - 1 };
    if (next.row < 0 && next.column < 0) return;
    if (next.column >= 0 && (next.column < start || next.column >= start + width)) centre(next.column);
    extend(next.row + 1);
    rest(next);
    stop(next).focus();
  }

  /** The grid is one stop for the Tab key: the cell that was last left. */
  function rest(place) {
    stop(cursor).tabIndex = -1;
    cursor = place;
    stop(cursor).tabIndex = 0;
  }

  function open(event) {
    const { row, column } = placeOf(event.target) ?? {};
    if (!(row >= 0 && column >= 0)) return;
    const [name] = statusAt(rows[row], column) === "known" ? reasonAt(rows[row], column)[2] : [];
    location.hash = view.href(name ? "defect" : "scenario", { name, id: rows[row].id, ...view.at(column) });
  }

  function tell(event) {
    const place = placeOf(event.target);
    if (!place) return;
    const [row, commit] = [rows[place.row], commits[place.column]];
    if (row && commit) {
      const reason = reasonAt(row, place.column)[0];
      const where = h("b", {}, ` ${row.id} at ${commit.label}`, row.carried.includes(place.column) && ", reused");
      put(readout, badge(statusAt(row, place.column)), where, reason && `: ${reason}`);
    } else if (row) put(readout, h("b", {}, row.id), `: ${row.description}`);
    else put(readout, commit ? [h("b", {}, commit.label), ` · ${commit.date} · ${commit.subject}`] : HINT);
  }

  table.addEventListener("keydown", press);
  table.addEventListener("click", open);
  table.addEventListener("focusin", (event) => {
    rest(placeOf(event.target));
    tell(event);
  });
  table.addEventListener("pointerover", tell);
  draw();
  const occurs = (status) => rows.some((row) => row.statuses.includes(status === "absent" ? " " : status[0]));
  return [
    h("div", { class: "lead" },
      h("h2", {}, `Scenarios by ${view.site.releases ? "release" : "commit"}`),
      h("div", { class: "legend" }, Object.keys(SIGNS).filter(occurs).map(badge),
        rows.some((row) => row.carried.length) &&
          h("span", { class: "badge" }, h("span", { class: "sign pass carried" }), "reused, not measured"))),
    width <= last && h("div", { class: "pager" },
      older, strip(rows, commits.length, frame, centre), newer, range),
    h("div", { class: "window", onscroll: scrolled }, table),
    readout,
  ];
}

const CELLS = Object.fromEntries(Object.entries(SIGNS).map(([status, sign]) =>
  [status, h("td", { class: status, "aria-label": statusName(status) }, sign)]));

/** The pixels for a name and for a cell, how many commits fit, and whether a remark on each scenario does too. */
function layout(rows, commits) {
  const available = document.querySelector("main").clientWidth - (innerWidth > 700 ? 104 : 52);
  const longest = 20 + 6.5 * Math.max(...rows.map((row) => row.id.length + (row.emulated ? 14 : 0)));
  const names = Math.min(longest, Math.max(0.4 * available, Math.min(260, available - 5 * CELL)));
  const width = Math.min(commits, Math.max(5, Math.floor((available - names) / CELL)));
  const cell = Math.max(CELL, Math.min(2 * CELL, Math.floor((available - names) / width)));
  return { names, width, cell, remarks: available - names - width * cell > 200 };
}

function remark(row, index) {
  return ["pass", "absent"].includes(statusAt(row, index)) ? row.description : reasonAt(row, index)[0];
}

/** What fails at the commit, then what failed at any, then the rest by name. */
function troubledFirst(rows, index) {
  const rank = (row) =>
    [/[fe]/.test(row.statuses[index]), row.statuses[index] === "k", /[fke]/.test(row.statuses), true].indexOf(true);
  return rows.toSorted((one, other) => rank(one) - rank(other));
}

/** How many of the rows fail at each commit. */
function strip(rows, length, frame, choose) {
  const failing = Array.from({ length }, (_, index) => rows.filter((row) => /[fe]/.test(row.statuses[index])).length);
  const most = Math.max(...failing);
  const bars = failing.map((number, index) => {
    const height = number && 3 + (24 * number) / most;
    return number > 0 && svg("rect", { class: "bar", x: index + 0.1, width: 0.8, y: 29 - height, height });
  });
  const onclick = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    choose(Math.floor((length * (event.clientX - box.left)) / box.width));
  };
  const about = `Failures and errors at each commit, at most ${count(most)}`;
  return svg("svg", { class: "strip", viewBox: `0 0 ${length} 30`, preserveAspectRatio: "none", role: "img", onclick },
    svg("title", {}, about), frame, bars);
}
