// @ts-check
// Figures as words, and words as elements. Strings enter the page only as text nodes.

/** @typedef {Node | string} Content */

/** Opening a fold shows at most this many further items. */
const LONGEST_UNFOLDED = 1000;

/** @param {string} kind a tag and its classes, as in `p.note` @param {...Content} children */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  made.append(...children);
  return made;
}

/** @param {string} text why a section has nothing to show */
function empty(text) {
  return element("p.empty", text);
}

/** @param {[Content, Content][]} entries */
function facts(entries) {
  const fact = (/** @type {[Content, Content]} */ [name, value]) =>
    element("div", element("dt", name), element("dd", value));
  return element("dl.facts", ...entries.map(fact));
}

/** @param {string[]} headings `#` starts that of a column of numbers @param {Content[][]} rows */
function table(headings, rows) {
  /** @type {(tag: string, cells: Content[]) => HTMLElement} */
  const row = (tag, cells) =>
    element(
      "tr",
      ...cells.map((cell, at) => element(headings[at][0] === "#" ? `${tag}.number` : tag, cell)),
    );
  const head = element(
    "thead",
    row(
      "th",
      headings.map((heading) => heading.replace("#", "")),
    ),
  );
  const body = element("tbody");
  for (const cells of rows) body.append(row("td", cells));
  return element("div.scroll", element("table", head, body));
}

/**
 * Shows the first items, and makes the others only when they are asked for.
 * @template T @param {T[]} items @param {number} most @param {(items: T[]) => Node} show
 */
function folded(items, most, show) {
  if (items.length <= most) return show(items);
  const more = element("details", element("summary", `${formatCount(items.length - most)} more`));
  const rest = () => more.append(folded(items.slice(most), LONGEST_UNFOLDED, show));
  more.addEventListener("toggle", rest, { once: true });
  return element("div", show(items.slice(0, most)), more);
}

/** A percentage with its bar. @param {number} part @param {number} whole */
function shareBar(part, whole) {
  const bar = element("i");
  bar.style.width = `${whole ? (100 * part) / whole : 0}%`;
  return element("div.share", element("span", formatShare(part, whole)), element("span", bar));
}

/** An entry of a legend. @param {string} colour @param {string} label */
function swatch(colour, label) {
  const square = element("span.swatch");
  square.style.background = colour;
  return element("span", square, label);
}

/** @param {number} count */
function formatCount(count) {
  return Math.round(count).toLocaleString("en-US");
}

/** @param {number} count @param {string} noun */
function counted(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Three digits of the largest unit that fits. @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${value >= 1000 ? formatCount(value) : Number(value.toPrecision(3))}\u00a0${units[unit]}`;
}

/** @param {number} bytes */
function formatBytes(bytes) {
  return scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
}

/** @param {number} seconds */
function formatSeconds(seconds) {
  return seconds ? scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]) : "0\u00a0s";
}

/** @param {number} part @param {number} whole */
function formatShare(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.1 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

/** `5`, or `1:5` for rank 5 of spawned world 1. @param {number} index */
function rankName(index) {
  const rank = report.ranks[index];
  return !rank ? "?" : rank.world ? `${rank.world}:${rank.rank}` : `${rank.rank}`;
}

/** @param {Rail} rail */
function railName(rail) {
  return rail.module ? `${rail.transport}:${rail.module}` : rail.transport;
}

/** @param {number} route */
function routeName(route) {
  return report.routes[route]?.chosen.map(railName).join(" + ") || "no route";
}

/** A route's rails with their figures, and the reasons against the rest. @param {number} index */
function routeDetails(index) {
  const route = report.routes[index];
  if (!route) return empty("No working route was recorded.");
  /** @type {(role: string, name: string, text: string) => HTMLElement} */
  const line = (role, name, text) =>
    element("li", element("span", role), element("span", element("b", name), " \u2013 ", text));
  const figures = (/** @type {Rail} */ rail) =>
    `latency ${formatSeconds(rail.latency_ns / 1e9)}, ` +
    `${scaled(rail.bandwidth_mbps, 1000, ["Mbit/s", "Gbit/s"])}, exclusivity\u00a0${rail.exclusivity}`;
  const small = (/** @type {number} */ at) =>
    at === 0 && route.chosen[1] ? "; takes the small messages" : "";
  return element(
    "ul.rails",
    ...route.chosen.map((rail, at) => line("Used", railName(rail), figures(rail) + small(at))),
    ...route.standby.map((rail) =>
      line("Standby", railName(rail), `${figures(rail)}, which is lower`),
    ),
    ...route.rejected.map(({ name, reason }) => line("Rejected", name, reason)),
  );
}

/** The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => power * factor >= least) ?? 10);
}

/** The ranks to label on an axis. @param {number} first @param {number} span @param {number} most */
function rankTicks(first, span, most) {
  const step = roundStep(Math.max(1, span / most));
  const ticks = [];
  for (let tick = Math.ceil(first / step) * step; tick < first + span; tick += step)
    ticks.push(tick);
  return ticks;
}
