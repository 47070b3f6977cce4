// @ts-check
// Draws a square part of the matrix of pairs: senders down, receivers across.

/**
 * @typedef {"bytes" | "messages" | "transport"} Measure
 * @typedef {{from: number, to: number}} Cell
 * @typedef {{colour: (pair: number) => string, legend: Content[]}} Colouring
 */

const MARGIN = { left: 58, top: 44, right: 84, bottom: 10 };
/** Ranks share a square rather than get one of fewer pixels than this. */
const SMALLEST_SQUARE = 2;
/** Boundaries that are closer on average than this many pixels would hide the figures. */
const CLOSEST_BOUNDARIES = 12;
/** These keep their colours from report to report. */
const USUAL_TRANSPORTS = ["self", "sm", "tcp", "openib", "sctp", "ofi"];

/** @param {string} name */
function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** The colour at `position`, from 0 to 1, along `stops`. @param {string[]} stops @param {number} position */
function blend(stops, position) {
  const along = position * (stops.length - 1);
  const below = Math.min(Math.floor(along), stops.length - 2);
  const channels = [1, 3, 5].map((at) => {
    const [low, high] = [below, below + 1].map((stop) =>
      parseInt(stops[stop].slice(at, at + 2), 16),
    );
    return Math.round(low + (high - low) * (along - below));
  });
  return `rgb(${channels})`;
}

/** @param {"bytes" | "messages"} measure @returns {Colouring} */
function colourByAmount(measure) {
  const amounts = pairs[measure];
  let [least, most] = [Infinity, 0];
  for (let pair = 0; pair < amounts.length; pair++) {
    least = Math.min(least, amounts[pair]);
    most = Math.max(most, amounts[pair]);
  }
  const stops = themeColour("ramp").split(" ");
  const format = measure === "bytes" ? formatBytes : formatCount;
  if (least === most) {
    const label = measure === "bytes" ? format(most) : counted(most, "message");
    return { colour: () => stops[3], legend: [swatch(stops[3], `${label} in each pair`)] };
  }
  // Pairs that are nearly equal should look it.
  least = Math.min(least, Math.floor(most / 2));
  const logarithm = (/** @type {number} */ amount) => Math.log(Math.max(amount, 0.5));
  const [low, range] = [logarithm(least), logarithm(most) - logarithm(least)];
  const shades = Array.from({ length: 256 }, (_, shade) => blend(stops, shade / 255));
  const gradient = element("div");
  gradient.style.background = `linear-gradient(to right, ${stops})`;
  const marks = [least, Math.round(Math.exp(low + range / 2)), most];
  const labels = element("div", ...marks.map((mark) => element("span", format(mark))));
  return {
    colour: (pair) => shades[Math.round((255 * (logarithm(amounts[pair]) - low)) / range)],
    legend: [element("div.scale", gradient, labels), `${measure} in a pair, logarithmic`],
  };
}

/** @returns {Colouring} */
function colourByTransport() {
  const names = pairs.byRoute.map((_, route) => report.routes[route]?.chosen[0]?.transport);
  const used = [...new Set(names.filter((_, route) => pairs.byRoute[route].pairs))];
  const order = [...new Set([...USUAL_TRANSPORTS, ...used.filter(Boolean)])];
  const kinds = themeColour("kinds").split(" ");
  const colourOf = (/** @type {string | undefined} */ name) =>
    name ? kinds[order.indexOf(name) % kinds.length] : themeColour("ink");
  const colours = names.map(colourOf);
  return {
    colour: (pair) => colours[pairs.route[pair]],
    legend: used.map((name) => swatch(colourOf(name), name || "no route")),
  };
}

class HeatMap {
  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    /** The picture without the marks that follow the pointer. */
    this.picture = document.createElement("canvas");
    /** The first sender and receiver in view, and how many of each. */
    this.view = { from: 0, to: 0, span: report.ranks.length };
    /** The plot's side, in CSS pixels. */
    this.side = 0;
    /** How many ranks share a square's side, and how many squares the plot's. */
    this.bin = 1;
    this.squares = 0;
    /** Each square's heaviest pair, or -1. */
    this.shown = new Int32Array();
  }

  /** Puts `span` ranks around `centre` in view. @param {Cell} centre @param {number} span */
  look(centre, span) {
    const ranks = report.ranks.length;
    span = Math.min(ranks, Math.max(4, Math.round(span)));
    const start = (/** @type {number} */ middle) =>
      Math.max(0, Math.min(ranks - span, Math.round(middle - (span - 1) / 2)));
    this.view = { from: start(centre.from), to: start(centre.to), span };
  }

  /** @param {Cell} cell */
  contains({ from, to }) {
    const offsets = [from - this.view.from, to - this.view.to];
    return offsets.every((offset) => offset >= 0 && offset < this.view.span);
  }

  /** The pair that the square under the pointer shows. @param {MouseEvent} event @returns {?Cell} */
  cellAt(event) {
    const box = this.canvas.getBoundingClientRect();
    const offset = (/** @type {number} */ pixels) =>
      Math.floor((pixels / this.side) * this.view.span);
    const down = offset(event.clientY - box.top - MARGIN.top);
    const across = offset(event.clientX - box.left - MARGIN.left);
    const cell = { from: this.view.from + down, to: this.view.to + across };
    if (!this.contains(cell)) return null;
    const pair = this.shown[this.square(down, across)];
    return pair < 0 ? cell : { from: pairs.from[pair], to: pairs.to[pair] };
  }

  /** @param {number} down @param {number} across ranks from the view's corner */
  square(down, across) {
    return Math.floor(down / this.bin) * this.squares + Math.floor(across / this.bin);
  }

  /** Where a rank starts, on a whole pixel of the screen. @param {number} offset from the view's corner */
  edge(offset) {
    const exact = (Math.min(offset, this.view.span) / this.view.span) * this.side;
    return Math.round(exact * devicePixelRatio) / devicePixelRatio;
  }

  /** Draws the view, and returns its legend. @param {Measure} measure */
  draw(measure) {
    const { canvas, pen, picture } = this;
    const width = Math.max(canvas.clientWidth, 240);
    this.side = Math.min(
      width - MARGIN.left - MARGIN.right,
      Math.max(400, report.ranks.length * 110),
    );
    const height = this.side + MARGIN.top + MARGIN.bottom;
    canvas.style.height = `${height}px`;
    canvas.width = picture.width = Math.round(width * devicePixelRatio);
    canvas.height = picture.height = Math.round(height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(MARGIN.left, MARGIN.top);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";

    const { colour, legend } =
      measure === "transport" ? colourByTransport() : colourByAmount(measure);
    this.gather(measure === "messages" ? pairs.messages : pairs.bytes);
    this.drawGround();
    this.drawSquares(colour);
    this.drawBoundaries();
    this.drawAxes();
    picture.getContext("2d")?.drawImage(canvas, 0, 0);
    const unmeasured = report.ranks.some((rank) => !rank.measured);
    return unmeasured ? [...legend, swatch(themeColour("rule"), "sender without figures")] : legend;
  }

  /** Finds each square's heaviest pair. @param {Float64Array} amounts */
  gather(amounts) {
    const { from, to, span } = this.view;
    this.bin = Math.ceil((span * SMALLEST_SQUARE) / this.side);
    this.squares = Math.ceil(span / this.bin);
    const shown = (this.shown = new Int32Array(this.squares ** 2).fill(-1));
    for (let down = 0; down < span; down++) {
      const end = pairs.seek(from + down, to + span);
      for (let pair = pairs.seek(from + down, to); pair < end; pair++) {
        const square = this.square(down, pairs.to[pair] - to);
        if (shown[square] < 0 || amounts[pair] > amounts[shown[square]]) shown[square] = pair;
      }
    }
  }

  drawGround() {
    const { pen, side, view } = this;
    pen.fillStyle = themeColour("panel");
    pen.fillRect(0, 0, side, side);
    pen.fillStyle = themeColour("rule");
    for (let down = 0; down < view.span; down++) {
      if (report.ranks[view.from + down].measured) continue;
      pen.fillRect(0, this.edge(down), side, Math.max(1, this.edge(down + 1) - this.edge(down)));
    }
  }

  /** @param {Colouring["colour"]} colour */
  drawSquares(colour) {
    const edges = Array.from({ length: this.squares + 1 }, (_, at) => this.edge(at * this.bin));
    const gap = this.side / this.squares >= 16 ? 1 : 0;
    this.shown.forEach((pair, square) => {
      if (pair < 0) return;
      const [row, column] = [Math.floor(square / this.squares), square % this.squares];
      const [x, y] = [edges[column], edges[row]];
      this.pen.fillStyle = colour(pair);
      this.pen.fillRect(x, y, edges[column + 1] - x - gap, edges[row + 1] - y - gap);
    });
  }

  /** The offsets at which another host or world starts, and the end. @param {number} first */
  boundaries(first) {
    const offsets = [];
    for (let offset = 1; offset < this.view.span; offset++) {
      const [before, after] = [report.ranks[first + offset - 1], report.ranks[first + offset]];
      if (before.host !== after.host || before.world !== after.world) offsets.push(offset);
    }
    return offsets.length * CLOSEST_BOUNDARIES > this.side ? [] : [...offsets, this.view.span];
  }

  drawBoundaries() {
    const { pen, side, view } = this;
    const [rows, columns] = [this.boundaries(view.from), this.boundaries(view.to)];
    pen.fillStyle = themeColour("faint");
    pen.globalAlpha = rows.length > 10 ? 0.25 : 0.5;
    for (const offset of rows.slice(0, -1)) pen.fillRect(0, this.edge(offset) - 1, side + 6, 1);
    for (const offset of columns.slice(0, -1)) pen.fillRect(this.edge(offset) - 1, 0, 1, side);
    pen.globalAlpha = 1;
    pen.textAlign = "left";
    rows.forEach((end, at) => {
      const start = rows[at - 1] ?? 0;
      const [top, bottom] = [this.edge(start), this.edge(end)];
      if (bottom - top < CLOSEST_BOUNDARIES) return;
      const host = report.ranks[view.from + start].host;
      // Hosts' names differ at the end of their first part.
      const short = /^[\d.]+$/.test(host) ? host : host.split(".")[0];
      const label = short.length > 11 ? `…${short.slice(-10)}` : short;
      pen.fillText(label, side + 8, (top + bottom) / 2, MARGIN.right - 8);
    });
  }

  drawAxes() {
    const { pen, side, view } = this;
    pen.strokeStyle = themeColour("rule");
    pen.strokeRect(-0.5, -0.5, side + 1, side + 1);
    pen.fillStyle = themeColour("faint");
    const middle = (/** @type {number} */ offset) => Math.floor(this.edge(offset + 0.5));
    pen.textAlign = "right";
    for (const rank of rankTicks(view.from, view.span, side / 34)) {
      pen.fillRect(-5, middle(rank - view.from), 4, 1);
      pen.fillText(rankName(rank), -8, middle(rank - view.from) + 1);
    }
    pen.textAlign = "center";
    for (const rank of rankTicks(view.to, view.span, side / 34)) {
      pen.fillRect(middle(rank - view.to), -5, 1, 4);
      pen.fillText(rankName(rank), middle(rank - view.to), -14);
    }
    pen.fillText("Receiving rank", side / 2, -34);
    pen.save();
    pen.rotate(-Math.PI / 2);
    pen.fillText("Sending rank", -side / 2, 8 - MARGIN.left);
    pen.restore();
  }

  /** Frames the cells between two corners, in place of any earlier frame. @param {Cell} a @param {Cell} b */
  frame(a, b = a) {
    const { pen, view } = this;
    pen.save();
    pen.resetTransform();
    pen.globalCompositeOperation = "copy";
    pen.drawImage(this.picture, 0, 0);
    pen.restore();
    if (!this.contains(a) || !this.contains(b)) return;
    /** @type {(one: number, other: number) => number[]} */
    const extent = (one, other) => {
      const [start, end] = [this.edge(Math.min(one, other)), this.edge(Math.max(one, other) + 1)];
      const length = Math.max(end - start, 8);
      return [(start + end - length) / 2, length];
    };
    const [x, width] = extent(a.to - view.to, b.to - view.to);
    const [y, height] = extent(a.from - view.from, b.from - view.from);
    for (const [colour, thickness] of Object.entries({ paper: 4, bad: 2 })) {
      pen.strokeStyle = themeColour(colour);
      pen.lineWidth = thickness;
      pen.strokeRect(x, y, width, height);
    }
  }
}
