// @ts-check
// The chart of how long each rank waited.

const CHART = { width: 1150, height: 250, left: 76, right: 16, top: 12, bottom: 44 };
/** With more ranks than this, neighbours share a bar. */
const MOST_BARS = 256;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...Content} children */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @param {number} bin how many ranks share a bar */
function waitingChart(bin) {
  const { ranks } = report;
  const longest = ranks.reduce(
    (most, rank) => Math.max(most, rank.seconds, rank.waiting_seconds),
    1e-6,
  );
  const step = roundStep(longest / 6);
  const lines = Math.ceil(longest / step);
  const floor = CHART.height - CHART.bottom;
  const width = Math.min(CHART.width - CHART.left - CHART.right, Math.max(320, ranks.length * 90));
  const x = (/** @type {number} */ rank) => CHART.left + (rank / ranks.length) * width;
  const y = (/** @type {number} */ seconds) =>
    floor - (seconds / (lines * step)) * (floor - CHART.top);
  /** @type {(text: string, x: number, y: number, more?: Record<string, string>) => Node} */
  const label = (text, x, y, more) =>
    shape("text", { x, y, "text-anchor": "middle", ...more }, text);
  const chart = shape("svg", {
    viewBox: `0 0 ${CHART.width} ${CHART.height}`,
    role: "img",
    "aria-label": "How long each rank waited",
  });

  for (let line = 0; line <= lines; line++) {
    const level = y(line * step);
    chart.append(
      shape("line", { x1: x(0) - 4, x2: x(ranks.length), y1: level, y2: level }),
      label(formatSeconds(line * step), x(0) - 8, level + 4, { "text-anchor": "end" }),
    );
  }
  for (const rank of rankTicks(0, ranks.length, width / 50)) {
    chart.append(label(rankName(rank), x(rank + 0.5), floor + 18));
  }
  chart.append(
    label("Rank", x(ranks.length / 2), floor + 38),
    label("Time", -(floor + CHART.top) / 2, 12, { transform: "rotate(-90)" }),
  );

  for (let first = 0; first < ranks.length; first += bin) {
    const end = Math.min(first + bin, ranks.length);
    const measured = ranks.slice(first, end).filter((rank) => rank.measured);
    if (!measured.length) continue;
    const waits = measured.map((rank) => rank.waiting_seconds);
    const [least, most] = [Math.min(...waits), Math.max(...waits)];
    const ran = Math.max(...measured.map((rank) => rank.seconds));
    const room = x(end) - x(first);
    const gap = room >= 8 ? room / 6 : 0;
    /** @type {(seconds: number, colour: string) => Node} */
    const bar = (seconds, colour) => {
      const box = {
        x: x(first) + gap / 2,
        y: y(seconds),
        width: room - gap,
        height: floor - y(seconds),
      };
      return shape("rect", { ...box, fill: `var(--${colour})` });
    };
    const waited =
      bin === 1
        ? `Rank ${rankName(first)} waited ${formatSeconds(most)}`
        : `Ranks ${rankName(first)} to ${rankName(end - 1)} waited ${formatSeconds(least)} to ${formatSeconds(most)}`;
    const title = shape("title", {}, `${waited} of ${formatSeconds(ran)}`);
    chart.append(shape("g", {}, title, bar(ran, "rule"), bar(most, "pale"), bar(least, "accent")));
  }
  return element("div.scroll", chart);
}

/** @returns {Content[]} */
function waitingSection() {
  const { ranks } = report;
  const order = [...ranks.keys()].filter((index) => ranks[index].measured);
  if (!order.length) return [empty("No rank was measured.")];
  order.sort((a, b) => ranks[a].waiting_seconds - ranks[b].waiting_seconds);
  /** @type {(name: string, place: number) => [string, Content]} */
  const fact = (name, place) => {
    const { waiting_seconds: waited, seconds } = ranks[order[place]];
    return [
      `${name}rank ${rankName(order[place])}`,
      `${formatSeconds(waited)} (${formatShare(waited, seconds)})`,
    ];
  };
  const last = order.length - 1;
  const median = last > 1 ? [fact("Median: ", last >> 1)] : [];
  const bin = Math.ceil(ranks.length / MOST_BARS);
  const key =
    bin === 1
      ? [swatch("var(--accent)", "idle in blocking calls")]
      : [
          swatch("var(--accent)", `idle in blocking calls: the least of ${bin} neighbours`),
          swatch("var(--pale)", "the most of them"),
        ];
  const gaps = order.length < ranks.length ? "Ranks without figures have no bar." : "";
  return [
    facts(last ? [fact("Least: ", 0), ...median, fact("Most: ", last)] : [fact("Only ", 0)]),
    waitingChart(bin),
    element("div.legend", ...key, swatch("var(--rule)", "from MPI_Init to the end"), gaps),
  ];
}
