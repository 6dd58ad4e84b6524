// Builds elements. Every string becomes a text node or an attribute's value, so no record or commit can add markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const [key, one] of Object.entries(value)) element.style.setProperty(key, one);
    else if (value !== undefined && value !== null && value !== false) element.setAttribute(name, value);
  }
  put(element, children);
  return element;
}

/** Replaces an element's content. Lists are flattened, and what is absent or false is left out. */
export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** `options` are pairs of a value and its text. */
export function choice(id, label, options, chosen, change) {
  const list = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("label", {}, label, h("select", { id, onchange: (event) => change(event.target.value) }, list));
}

/** The first cell of each row is its heading. */
export function table(headings, rows, className) {
  const body = rows.map(([first, ...rest]) =>
    h("tr", {}, h("th", { scope: "row" }, first),
      rest.map((cell, place) => h("td", { "data-heading": headings[place + 1] }, cell))));
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  return h("div", { class: "scroll" }, h("table", { class: className }, h("thead", {}, head), h("tbody", {}, body)));
}

export function card(title, ...children) {
  return h("section", { class: "card" }, h("h2", {}, title), children);
}

/** The first few items, and a button that draws more. */
export function paged(items, draw, first, className) {
  const list = h("ul", { class: className });
  const more = h("button", { class: "more", onclick: () => extend(50).focus() });
  function extend(count) {
    const added = items.slice(list.children.length, list.children.length + count).map(draw);
    list.append(...added);
    more.hidden = list.children.length === items.length;
    more.textContent = `Show more (${items.length - list.children.length} left)`;
    added[0]?.setAttribute("tabindex", -1);
    return added[0];
  }
  extend(first);
  return [list, more];
}

/** Text in which backticks mark code. */
export const prose = (text) => text.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part));
