// What is on show. All of it is in the address, as #PAGE?PARAMETERS, so that any view can be linked to.

import { choice, h } from "./dom.js";
import { arrive } from "./visits.js";

const KEPT = ["series", "commit", "family", "stage", "precision", "show", "find", "uses"];
// On the page for choosing, these say what the visitor trains with, which is no filter for another page.
const WISHED = ["stage", "precision"];
// These belong to one drawing of a page.
const PASSING = ["chart", "from"];
const fetched = new Map();

export function load(path) {
  const get = async () => {
    const response = await fetch(`overview/data/${path}`, { cache: "no-cache" });
    if (!response.ok) throw new Error(`${response.url} answered ${response.status}`);
    return response.json();
  };
  if (!fetched.has(path)) fetched.set(path, get());
  return fetched.get(path);
}

export class View {
  /** Null when the site has no records. */
  static async current() {
    const view = new View();
    const [page, query] = location.hash.slice(1).split(/\?(.*)/s);
    view.page = page || "overview";
    view.params = Object.fromEntries(new URLSearchParams(query));
    view.site = await load("site.json");
    if (!view.site.timelines.length) return null;

    const { series, commit } = view.params;
    const named = view.site.timelines.find((one) => one.name === series);
    const holds = (one) => one.hashes.some((hash) => hash.startsWith(commit));
    view.series = named || (commit && view.site.timelines.find(holds)) || view.site.timelines[0];
    Object.assign(view, await view.load("timeline.json"));
    const index = commit ? view.commits.findIndex((one) => one.hash.startsWith(commit) || one.label === commit) : -1;
    view.index = index < 0 ? view.commits.length - 1 : index;
    view.commit = view.commits[view.index];
    view.warnings = [
      series && !named && "The series in this link is not here, so another is shown.",
      commit && index < 0 && `This series has no results for ${commit}, so its newest commit is shown.`,
    ].filter(Boolean);
    return view;
  }

  load(path) {
    return load(`${this.series.name}/${path}`);
  }

  keeps(name) {
    return KEPT.includes(name) && !(this.page === "choose" && WISHED.includes(name));
  }

  href(page, changes = {}) {
    const kept = Object.entries(this.params).filter(([name]) =>
      this.keeps(name) || (page === this.page && !PASSING.includes(name)));
    const params = { ...Object.fromEntries(kept), series: this.series.name, ...changes };
    return `#${page}?${new URLSearchParams(Object.entries(params).filter(([, value]) => value))}`;
  }

  /** A step that is one of many, such as an arrow key's, takes the last one's place in the history. */
  go(changes, oneOfMany) {
    location[oneOfMany ? "replace" : "assign"](this.href(this.page, changes));
  }

  /** Changes the address without drawing the page again. */
  note(changes, oneOfMany) {
    Object.assign(this.params, changes);
    const address = this.href(this.page, { from: this.params.from });
    if (oneOfMany) history.replaceState(history.state, "", address);
    else history.pushState(null, "", address);
    arrive();
    this.relink(Object.keys(changes).filter((name) => this.keeps(name)));
    document.getElementById(`to-${this.page}`)?.setAttribute("href", this.href(this.page));
  }

  /** Brings the links that are already drawn up to the present address. */
  relink(names = []) {
    for (const link of names.length ? document.querySelectorAll("a[href^='#']") : []) {
      const [page, query] = link.getAttribute("href").split(/\?(.*)/s);
      const params = new URLSearchParams(query);
      for (const name of names) params[this.params[name] ? "set" : "delete"](name, this.params[name] || undefined);
      link.href = `${page}?${params}`;
    }
    for (const link of document.querySelectorAll("a[href^='asv.html']")) {
      link.setAttribute("href", `asv.html?${new URLSearchParams({ from: location.hash.slice(1) })}${link.hash}`);
    }
  }

  at(index) {
    return { commit: this.commits[index].hash.slice(0, 12) };
  }

  /** `chart` names the measure whose chart it leads to. */
  scenarioLink(id, index = this.index, text = id, chart = null) {
    return h("a", { href: this.href("scenario", { id, ...this.at(index), chart }) }, text);
  }

  defectLink(name, text = name) {
    return h("a", { href: this.href("defect", { name }) }, text);
  }

  /** A reason, in which the names of listed defects are links. */
  explained([text, , defects = []]) {
    const names = `${defects.join(", ")}: `;
    if (!defects.length || !text.startsWith(names)) return text;
    return [defects.map((name, place) => [place > 0 && ", ", this.defectLink(name)]), `: ${text.slice(names.length)}`];
  }

  /** A scenario's record at each commit. Null if the site has been published again since this page was opened. */
  async points(id) {
    const page = await this.load(`scenarios/${id.replace("/", ".")}.json`);
    const whole = ({ shared }) => Object.entries(shared).map(([name, place]) => [name, page.shared[place]]);
    if (page.edition !== this.edition) return null;
    return page.points.map((point) => point && { ...point, ...Object.fromEntries(whole(point)) });
  }

  /** A link to one commit where its repository is on the web, or to those after `since` up to it. */
  upstream(text, at, since) {
    const { home, releases } = this.site;
    const ref = (index) => (releases ? `v${this.commits[index].label}` : this.commits[index].hash);
    const one = `${releases ? "releases/tag" : "commit"}/${ref(at)}`;
    const path = since === undefined ? one : `compare/${ref(since)}...${ref(at)}`;
    return home ? h("a", { href: `${home}/${path}` }, text) : text;
  }

  commitChoice() {
    const options = this.commits.map((one, index) => [index, `${one.label} · ${one.date}`]).reverse();
    return choice("commit", this.site.releases ? "Release" : "Commit", options, this.index, (index) =>
      this.go(this.at(index)));
  }

  /** A menu for each of the traits, as the rows have them. */
  filters(traits, changed) {
    return traits.map((trait) => {
      const chosen = this.params[trait] ?? "";
      const values = [...new Set([...this.rows.map((row) => row[trait]), chosen])].filter(Boolean).sort();
      const options = [["", "all"], ...values.map((value) => [value, value])];
      return choice(trait, trait[0].toUpperCase() + trait.slice(1), options, chosen, (value) => {
        this.note({ [trait]: value });
        changed();
      });
    });
  }

  admits(row, traits) {
    return traits.every((trait) => !this.params[trait] || row[trait] === this.params[trait]);
  }
}
