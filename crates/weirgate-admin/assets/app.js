// Everything from the server is put on the page as text, never as markup.

/** @typedef {"allowed" | "limited" | "shadowed" | "errors"} Outcome */
/** @typedef {Record<Outcome, number>} Counts */
/** @typedef {{ rule: string, key: string, calls: number, limited: number }} KeyCount */
/** @typedef {{ backend: string, millis: number, error: string | null }} Health */
/** @typedef {{ shared: boolean, health: Health | null, bytes: number, dropped: number }} Store */
/**
 * @typedef {{ from: number, step: number, series: Counts[], rules: { rule: string, tier: string, counts: Counts }[],
 *   heaviest: KeyCount[], limited: KeyCount[], store: Store, refused: string | null }} Overview
 * @typedef {{ rule: string, cost: number, budget: string, limits: string, tiers: Record<string, string> }} Rule
 * @typedef {{ text: string, editable: boolean, rules: Rule[] }} Rules
 * @typedef {{ budget: string, tier: string | null, allowed: boolean, blocked: boolean, retry_after: number | null,
 *   usage: { name: string, used: number, limit: number }[] }} Standing
 */

/** @type {Record<Outcome, string>} */
const LABELS = { allowed: "Allowed", limited: "Limited", shadowed: "Shadowed", errors: "Store errors" };
const OUTCOMES = /** @type {Outcome[]} */ (Object.keys(LABELS));

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

let token = sessionStorage.getItem("token") ?? "";
let rulesText = "";

/** @type {(path: string, method?: string, body?: object) => Promise<any>} */
async function api(path, method = "GET", body) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`api/${path}`, { method, headers, body: body && JSON.stringify(body) });
  const isSignedIn = response.status !== 401;
  byId("sign-in").hidden = isSignedIn;
  ["dashboard", "span", "health"].forEach((id) => (byId(id).hidden = !isSignedIn));
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** @param {string | null} message */
function alertWith(message) {
  Object.assign(byId("alert"), { hidden: !message, textContent: message });
}

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @type {(id: string, headings: string[], rows: (string | number)[][], empty?: string) => void} */
function table(id, headings, rows, empty = "Nothing yet") {
  const kind = headings.map((_, column) => (typeof rows[0]?.[column] === "number" ? "number" : ""));
  /** @type {(tag: string, cells: (string | number)[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell, column) => element(tag, kind[column], cell.toLocaleString())));
  byId(id).replaceChildren(...(rows.length ? [row("th", headings), ...rows.map((cells) => row("td", cells))] : [row("th", [empty])]));
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.append(...children);
  return made;
}

/** @type {(id: string, overview: Overview, outcomes: Outcome[]) => void} */
function chart(id, { series, from, step }, outcomes) {
  const [left, floor, height, width] = [48, 150, 140, 550 / series.length];
  const peak = Math.max(2, ...series.map((counts) => outcomes.reduce((sum, outcome) => sum + counts[outcome], 0)));
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(peak / 2.5)));
  const top = Math.ceil(peak / unit) * unit;
  /** @param {number} bar */
  const time = (bar) => new Date((from + bar * step) * 1000).toLocaleString([], { weekday: step > 600 ? "short" : undefined, hour: "2-digit", minute: "2-digit" });

  const parts = [0, 0.5, 1].flatMap((share) => [
    shape("line", { x1: left, x2: 600, y1: floor - share * height, y2: floor - share * height }),
    shape("text", { x: left - 6, y: floor + 4 - share * height, "text-anchor": "end" }, (top * share).toLocaleString([], { notation: "compact" })),
  ]);
  series.forEach((counts, bar) => {
    let y = floor;
    for (const outcome of outcomes.filter((outcome) => counts[outcome])) {
      const size = (counts[outcome] / top) * height;
      const title = shape("title", {}, `${time(bar)}: ${counts[outcome].toLocaleString()} ${outcome}`);
      parts.push(shape("rect", { class: outcome, x: left + bar * width, y: (y -= size), width: width - 2, height: size }, title));
    }
    if (bar % 15 === 0) parts.push(shape("text", { x: left + bar * width, y: 166 }, time(bar)));
  });
  byId(id).replaceChildren(...parts);
}

/** @param {Store} store */
function showHealth({ shared, health, bytes, dropped }) {
  let text = `Memory store, ${Math.ceil(bytes / 1024).toLocaleString()} KiB${dropped ? `, ${dropped.toLocaleString()} keys dropped` : ""}`;
  if (shared) text = health ? health.error ?? `${health.backend} is up, ${health.millis.toFixed(1)} ms` : "Shared store, not yet called";
  Object.assign(byId("health"), { textContent: text, className: `pill ${(shared ? health?.error : dropped) ? "limited" : "allowed"}` });
}

async function refresh() {
  /** @type {Overview} */
  const overview = await api(`overview?minutes=${byId("span").value}`);
  const cards = OUTCOMES.map((outcome) => {
    const total = overview.series.reduce((sum, counts) => sum + counts[outcome], 0);
    return element("div", `card ${outcome}`, LABELS[outcome], element("strong", "", total.toLocaleString()));
  });
  byId("totals").replaceChildren(...cards);
  chart("traffic", overview, ["allowed", "shadowed", "limited"]);
  chart("refusals", overview, ["limited", "shadowed", "errors"]);
  for (const list of /** @type {const} */ (["limited", "heaviest"])) {
    table(list, ["Key", "Rule", "Calls", "Limited"], overview[list].map((row) => [row.key, row.rule, row.calls, row.limited]), "Nobody");
  }
  const rows = overview.rules.map(({ rule, tier, counts }) => [rule, tier, ...OUTCOMES.map((outcome) => counts[outcome])]);
  table("by-rule", ["Rule", "Tier", ...Object.values(LABELS)], rows);
  showHealth(overview.store);
  alertWith(overview.refused && `The last edit was refused, and the earlier rules are in force: ${overview.refused}`);
}

/** @param {Rules} rules */
function showRules({ text, editable, rules }) {
  const rows = rules.flatMap(({ rule: name, cost, budget, limits, tiers }) => {
    if (budget !== name) return [[name, "", cost ? `those of ${budget}` : "none", cost]];
    return [[name, "default", limits, cost], ...Object.entries(tiers).map(([tier, own]) => ["", tier, own, cost])];
  });
  table("rules", ["Rule", "Tier", "Limits", "Cost"], rows);
  Object.assign(byId("text"), { value: (rulesText = text), readOnly: !editable });
  byId("save").hidden = !editable;
  byId("saved").textContent = editable ? "" : "These rules come from a file. Edit it, and they change within a second or two.";
}

/** @param {string} action */
async function actOnKey(action) {
  /** @type {{ budgets: Standing[], history: KeyCount[] }} */
  const { budgets, history } = await api("key", "POST", { key: byId("key").value, action });
  const rows = budgets.map(({ budget, tier, allowed, blocked, retry_after, usage }) => {
    const state = allowed ? "Allowed" : `${blocked ? "Blocked" : "Limited"}${retry_after ? ` for ${retry_after.toLocaleString()} s` : ""}`;
    return [budget, tier ?? "default", usage.map(({ used, limit, name }) => `${used} of ${limit} per ${name}`).join(", "), state];
  });
  table("standing", ["Rule", "Tier", "Used", "Now"], rows);
  byId("history").textContent = history.map(({ rule, calls, limited }) => `Last day under ${rule}: about ${calls} calls, ${limited} limited.`).join(" ");
}

/** @param {Error} error */
const report = (error) => alertWith(error.message);

/** @type {(id: string, handle: (event: SubmitEvent) => Promise<unknown>) => void} */
function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle(event).catch(report);
  });
}

const open = () => refresh().then(() => api("rules")).then(showRules);

onSubmit("sign-in", () => {
  sessionStorage.setItem("token", (token = byId("token").value.trim()));
  return open();
});
onSubmit("look-up", (event) => actOnKey(event.submitter?.getAttribute("value") ?? "peek"));
onSubmit("edit", async () => {
  const saved = api("rules", "PUT", { text: byId("text").value, based_on: rulesText }).then(showRules);
  byId("saved").textContent = await saved.then(() => "Saved, and in force.", (error) => `Not saved: ${error.message}`);
});
byId("span").addEventListener("change", () => refresh().catch(report));
setInterval(() => byId("dashboard").hidden || document.hidden || refresh().catch(report), 3000);
if (token) open().catch(report);
