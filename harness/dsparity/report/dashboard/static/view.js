// What is on show. All of it is in the address, as #PAGE?PARAMETERS, so that any view can be linked to.

import { choice, h } from "./dom.js";

const KEPT = ["series", "commit", "family", "stage", "precision", "show", "find"];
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

  href(page, changes = {}) {
    const kept = Object.entries(this.params).filter(([name]) => KEPT.includes(name) || page === this.page);
    const params = { ...Object.fromEntries(kept), series: this.series.name, ...changes };
    return `#${page}?${new URLSearchParams(Object.entries(params).filter(([, value]) => value))}`;
  }

  go(changes) {
    location.hash = this.href(this.page, changes);
  }

  /** Changes the address without drawing the page again. */
  note(changes) {
    Object.assign(this.params, changes);
    history.replaceState(null, "", this.href(this.page));
  }

  at(index) {
    return { commit: this.commits[index].hash.slice(0, 12) };
  }

  scenarioLink(id, index = this.index, text = id) {
    return h("a", { href: this.href("scenario", { id, ...this.at(index) }) }, text);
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
