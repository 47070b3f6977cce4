// @ts-check
// The timeline: the share of time in MPI during each step, for all ranks together and for each.

const TIMELINE = { width: 1150, left: 76, right: 16, top: 10, sum: 140, gap: 34, bottom: 10 };
/** With more ranks than this, neighbours share a row. */
const MOST_TIMELINE_ROWS = 320;

/** The series from the bottom up, with their colours and names. @type {[keyof Step, string, string][]} */
const SERIES = [
  ["late", "late", "waiting for late partners"],
  ["point_to_point", "accent", "point-to-point"],
  ["collective", "collective", "collectives"],
  ["one_sided", "one-sided", "one-sided"],
  ["file", "file", "files"],
  ["other", "faint", "other calls"],
];

/** A picture with a pixel for each step and row of ranks. @param {RankProfile[][]} rows @param {number} steps */
function rankPicture(rows, steps) {
  const canvas = Object.assign(document.createElement("canvas"), { width: steps, height: rows.length });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const [computing, late, moving] = ["rule", "late", "accent"].map(themeColour);
  rows.forEach((ranks, row) => {
    for (let step = 0; step < steps; step++) {
      const living = ranks.map((rank) => rank.timeline[step]).filter(Boolean);
      if (!living.length) continue;
      // The rank that others wait for must not vanish among its neighbours.
      const [inMpi, waiting] = living.reduce((least, it) => (it[0] < least[0] ? it : least));
      /** @type {[string, number][]} */
      const layers = [[computing, 1], [moving, (inMpi - waiting) / (100 - waiting || 1)], [late, waiting / 100]];
      for (const [fillStyle, globalAlpha] of layers) {
        Object.assign(pen, { fillStyle, globalAlpha }).fillRect(step, row, 1, 1);
      }
    }
  });
  return canvas;
}

/** @param {Profile} profile @param {Calls} calls @returns {Content[]} */
function timelineSection(profile, calls) {
  const { timeline, step_seconds: stepSeconds, ranks } = profile;
  if (!timeline.length || !ranks.length) return [empty("No time has passed.")];
  const bin = Math.ceil(ranks.length / MOST_TIMELINE_ROWS);
  const rows = Array.from({ length: Math.ceil(ranks.length / bin) }, (_, row) =>
    ranks.slice(row * bin, (row + 1) * bin),
  );
  const width = TIMELINE.width - TIMELINE.left - TIMELINE.right;
  const floor = TIMELINE.top + TIMELINE.sum;
  const [top, height] = [floor + TIMELINE.gap, Math.min(MOST_TIMELINE_ROWS, rows.length * 22)];
  const x = (/** @type {number} */ step) => TIMELINE.left + (step / timeline.length) * width;
  const chart = shape("svg", {
    viewBox: `0 0 ${TIMELINE.width} ${top + height + TIMELINE.bottom}`,
    role: "img",
    "aria-label": "The share of time in MPI as the job went on",
  });
  const leftLabel = (/** @type {string} */ text, /** @type {number} */ y) =>
    shape("text", { x: x(0) - 8, y: y + 4, "text-anchor": "end" }, text);

  for (const share of [0, 0.5, 1]) {
    const y = floor - share * TIMELINE.sum;
    const line = shape("line", { x1: x(0) - 4, x2: x(timeline.length), y1: y, y2: y });
    chart.append(line, leftLabel(`${share * 100}%`, y));
  }
  const tick = roundStep((timeline.length * stepSeconds) / 10);
  for (let at = 0; at * tick < timeline.length * stepSeconds * 0.99; at++) {
    const place = { x: x((at * tick) / stepSeconds), y: floor + 18, "text-anchor": "middle" };
    chart.append(shape("text", place, formatSeconds(at * tick)));
  }
  timeline.forEach((step, at) => {
    const whole = Math.max(stepSeconds * profile.rank_count, sum(SERIES, ([it]) => step[it]));
    const present = SERIES.filter(([series]) => step[series] > 0);
    const shares = present.map(([series, , name]) => `${formatShare(step[series], whole)} ${name}`);
    const title = [`From ${formatSeconds(at * stepSeconds)}`, ...shares].join("\n");
    const column = chart.appendChild(shape("g", {}, shape("title", {}, title)));
    let y = floor;
    for (const [series, colour] of present) {
      const height = (step[series] / whole) * TIMELINE.sum;
      const box = { x: x(at), y: (y -= height), width: x(at + 1) - x(at), height };
      column.append(shape("rect", { ...box, fill: `var(--${colour})` }));
    }
  });

  for (const row of rankTicks(0, rows.length, height / 20)) {
    const y = top + ((row + 0.5) / rows.length) * height;
    chart.append(leftLabel(`rank ${rankName(rows[row][0].rank)}`, y));
  }
  const picture = rankPicture(rows, timeline.length);
  chart.append(shape("foreignObject", { x: x(0), y: top, width, height }, picture));
  /** The rank of the row under the pointer that was least in MPI. @param {MouseEvent} event */
  const pointed = (event) => {
    const box = picture.getBoundingClientRect();
    const index = (/** @type {number} */ share, /** @type {number} */ count) =>
      Math.max(0, Math.min(count - 1, Math.floor(share * count)));
    const step = index((event.clientX - box.left) / box.width, timeline.length);
    const row = rows[index((event.clientY - box.top) / box.height, rows.length)];
    const inMpi = (/** @type {RankProfile} */ it) => it.timeline[step]?.[0] ?? Infinity;
    return { step, rank: row.reduce((least, it) => (inMpi(it) < inMpi(least) ? it : least)) };
  };
  const hint =
    "Above are all ranks together. Below, each has a row: grey while it computes, orange while it " +
    "waits and blue while it moves data. Click on one for its calls." +
    (bin > 1 ? ` A row shows the busiest of ${bin} ranks.` : "");
  const note = element("p.note", hint);
  picture.onclick = (event) => calls.select(pointed(event).rank);
  picture.onpointerleave = () => note.replaceChildren(hint);
  picture.onpointermove = (event) => {
    const { step, rank } = pointed(event);
    const [inMpi, waiting] = rank.timeline[step] ?? [];
    const state = inMpi === undefined ? "it had ended" : `${inMpi}% in MPI, ${waiting}% waiting`;
    note.replaceChildren(`Rank ${rankName(rank.rank)} at ${formatSeconds(step * stepSeconds)}: ${state}`);
  };
  const used = SERIES.filter(([series]) => timeline.some((step) => step[series] > 0));
  const legend = used.map(([, colour, name]) => swatch(`var(--${colour})`, name));
  return [element("div.legend", ...legend), element("div.scroll", chart), note];
}
