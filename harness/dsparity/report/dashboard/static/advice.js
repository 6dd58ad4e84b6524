// An audit's answer: the release to take, and the known defects that a config has.

import { audit } from "./audit.js";
import { h, prose } from "./dom.js";
import { plural } from "./format.js";

export function advice(view, data, config, release) {
  const { defects, nearest, newest, moves, missing } = audit(data, config, release);
  const [certain, possible] = [false, true].map((wanted) => defects.filter((one) => Boolean(one.condition) === wanted));
  const [status, text] = !certain.length ? ["pass", `No listed defect follows from these settings in ${release}`] :
    nearest ? ["fail", nearest === newest ? `Use ${nearest}` : `Use ${nearest}, or the newest, ${newest}`] :
    ["fail", "No release is free of these defects: use the workarounds"];
  const list = (matches) => h("ul", {}, matches.map((match) => h("li", {}, finding(view, match))));
  return h("section", { class: `card state is-${status}`, id: "state" },
    h("h2", { class: "answer" }, text),
    missing.map((feature) => h("p", { class: "warning" }, prose(`${release} does not have ${feature} yet.`))),
    certain.length > 0 && h("div", { id: "certain" }, h("p", {}, `With these settings, ${release} has:`), list(certain)),
    possible.length > 0 && h("details", { id: "possible" },
      h("summary", {}, `With a certain model, loop or machine it has ${plural(possible.length, "more defect")}`), list(possible)),
    moves.map(({ release: other, fixes, keeps, brings }) => h("details", { class: "move" },
      h("summary", {}, `Moving to ${other} `, certain.length > 0 && `fixes ${fixes.length}, keeps ${keeps.length} and `,
        `brings in ${plural(brings.length, "defect")}`), list(brings))));
}

export function finding(view, { name, defect, span, condition }) {
  const remedies = [span.fixed && `Upgrade to ${span.fixed}.`, defect.workaround && `To avoid it: ${defect.workaround}.`];
  const text = `${condition ? `, if ${condition}` : ""}: ${defect.harm}. ${remedies.filter(Boolean).join(" ")}`;
  return [view.defectLink(name), prose(text)];
}
