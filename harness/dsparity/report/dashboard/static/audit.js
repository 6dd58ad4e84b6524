// `dsparity audit` in the browser: defects/settings.py, matching.py and audit.py, over the tables in defects.json.

const order = (one, other) => one.localeCompare(other, "en", { numeric: true });
const within = (release, since, until) => (!since || order(release, since) >= 0) && (!until || order(release, until) < 0);
const items = (value) => (Array.isArray(value) ? value : [value]);
// As in Python, false is 0 and true is 1.
const plain = (value) => (typeof value === "boolean" ? Number(value) : value);
const among = (value, wanted) => items(wanted).map(plain).includes(plain(value));
const own = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);

/** By dotted key, in one spelling. Each section that is given is true. */
export function flat({ keys, values }, section, prefix = "", found = Object.create(null)) {
  for (const [name, value] of Object.entries(section)) {
    const key = own(keys, prefix + name) ?? prefix + name;
    if (value === null) continue;
    for (const { index } of key.matchAll(/\./g)) found[key.slice(0, index)] ??= true;
    if (typeof value === "string") {
      const text = value.toLowerCase().replace(/^torch\./, "");
      found[key] = own(values, text) ?? text;
    } else if (typeof value === "object" && !Array.isArray(value)) {
      found[key] = true;
      flat({ keys, values }, value, `${key}.`, found);
    } else found[key] = value;
  }
  return found;
}

/** With "auto" and the batch sizes filled in, as analysis/auditing.py does without the Trainer's arguments. */
export function completed({ autos }, given) {
  const config = { ...given };
  const bf16 = given["bf16.enabled"] === true || (given["bf16.enabled"] === "auto" && given["fp16.enabled"] !== true);
  const filling = { ...autos, "bf16.enabled": bf16, "fp16.enabled": !bf16 };
  for (const key of Object.keys(given).filter((one) => given[one] === "auto")) {
    if (Object.hasOwn(filling, key)) config[key] = filling[key];
    else delete config[key];
  }
  const { train_batch_size: total, train_micro_batch_size_per_gpu: rows } = config;
  if (total && rows) config.gradient_accumulation_steps ??= Math.max(Math.floor(total / (2 * rows)), 1);
  return config;
}

function lacking({ features, defaults }, given, release) {
  const isOn = (key, value) => {
    const usual = defaults[key] ?? false;
    return value === null ? !among(given[key] ?? usual, usual) : items(given[key]).includes(value);
  };
  return Object.keys(features).filter((name) => !within(release, features[name][0]) && isOn(...features[name].slice(1)));
}

function settingsOf(tables, config, release) {
  const given = { ...config };
  for (const name of lacking(tables, config, release)) delete given[tables.features[name][1]];
  const later = Object.entries(tables.later).filter(([since]) => within(release, since)).map(([, one]) => one);
  const implied = tables.implied.filter(([key, value]) => among(given[key], value)).map(([, , one]) => one);
  return Object.assign({}, tables.defaults, ...later, ...implied, given);
}

export function admits(wanted, value) {
  if (typeof wanted !== "object" || Array.isArray(wanted)) return items(value).some((one) => among(one, wanted));
  const { above, below, other_than: others } = wanted;
  return items(value).map(plain).every((one) => !among(one, others) &&
    (above === null || (typeof one === "number" && one > above)) &&
    (below === null || (typeof one === "number" && one < below)));
}

/** The run of releases in which the defect is, or may be, in that release. */
export const spanAt = (defect, release) => defect.releases.find(({ introduced, fixed, unmeasured }) =>
  within(release, unmeasured.includes("introduced") ? null : introduced, fixed));

/** The gravest first. `config` is flat. */
export function applying({ tables, listed }, config, release) {
  const settings = settingsOf(tables, config, release);
  return Object.values(listed).flatMap((defect) => {
    const span = spanAt(defect, release);
    const triggers = defect.triggers.filter((one) => within(release, one.since, one.until) &&
      Object.entries(one.config).every(([key, wanted]) => admits(wanted, settings[key] ?? false)));
    if (!span || !triggers.length) return [];
    const needs = [
      triggers.every((one) => one.condition) && [...new Set(triggers.map((one) => one.condition))].join(", or "),
      !defect.devices.includes("cuda") && "you train on CPUs",
    ].filter(Boolean);
    const doubt = within(release, span.introduced) ? [] : ["the defect is this old, which was not measured"];
    return [{ name: defect.name, defect, span, triggers, needs, condition: [...needs, ...doubt].join(" and ") || null }];
  });
}

export function audit(data, config, release) {
  const { covered } = data.tables;
  const missing = lacking(data.tables, config, release);
  const able = covered.filter((one) => lacking(data.tables, config, one).every((name) => missing.includes(name)));
  const matches = new Map(able.map((one) => [one, applying(data, config, one)]));
  const suspected = (one) => matches.get(one).filter((match) => (one === release ? !match.condition : !match.needs.length));
  const names = (found) => found.map((match) => match.name);
  const had = names(suspected(release));

  const free = able.filter((one) => !names(suspected(one)).some((name) => had.includes(name)));
  const clean = free.filter((one) => !suspected(one).length);
  const advised = (clean.length ? clean : free).toReversed();
  const far = (one) => Math.abs(covered.indexOf(one) - covered.indexOf(release));
  const [nearest = null] = advised.toSorted((one, other) => far(one) - far(other));
  const [newest = null] = advised;
  const burden = (one) => ["high", "medium", "low"].reduce((sum, severity) =>
    1000 * sum + suspected(one).filter((match) => match.defect.severity === severity).length, 0);
  const targets = nearest ? [nearest, newest] : able.toReversed().sort((a, b) => burden(a) - burden(b)).slice(0, 1);

  const certainFirst = (found) => found.toSorted((one, other) => Boolean(one.condition) - Boolean(other.condition));
  const known = names(matches.get(release));
  const moves = [...new Set(targets)].filter((one) => one !== release).map((one) => ({
    release: one,
    fixes: had.filter((name) => !names(suspected(one)).includes(name)),
    keeps: had.filter((name) => names(suspected(one)).includes(name)),
    brings: certainFirst(matches.get(one).filter((match) => !(match.condition ? known : had).includes(match.name))),
  }));
  return { defects: certainFirst(matches.get(release)), nearest, newest, moves, missing };
}
