// @ts-check
// The heat map's controls, and the panel that describes one pair.

/** The pointer must move this many pixels for a click to become a drag. */
const SHORTEST_DRAG = 6;

/** @param {Cell} cell @returns {Content[]} */
function describePair({ from, to }) {
  const [sender, receiver] = [report.ranks[from], report.ranks[to]];
  const hosts =
    sender.host === receiver.host
      ? `Within ${sender.host}`
      : `From ${sender.host} to ${receiver.host}`;
  const heading = [
    element("h3", `Rank ${rankName(from)} to rank ${rankName(to)}`),
    element("p.note", hosts),
  ];
  const pair = pairs.find(from, to);
  if (pair === null) {
    if (!sender.measured) return [...heading, empty("The sender has no figures.")];
    if (sender.world === receiver.world) {
      const perhaps = sender.unlisted.messages || receiver.unlisted.messages;
      const what = perhaps ? "Nothing, or too little to be listed," : "Nothing";
      return [...heading, empty(`${what} was sent in this direction.`)];
    }
    const all = formatVolume(sender.to_other_worlds);
    return [
      ...heading,
      empty(`Traffic between worlds is one sum for each sender. This one sent ${all}.`),
    ];
  }
  const [bytes, messages] = [pairs.bytes[pair], pairs.messages[pair]];
  const back = pairs.find(to, from);
  const returned =
    back === null
      ? `nothing${receiver.unlisted.messages ? " that is listed" : ""}`
      : formatVolume({ bytes: pairs.bytes[back], messages: pairs.messages[back] });
  return [
    ...heading,
    facts([
      ["Data", formatBytes(bytes)],
      ["Messages", formatCount(messages)],
      ["Mean size", formatBytes(bytes / (messages || 1))],
    ]),
    element("p.note", `Exactly ${counted(bytes, "byte")}.`),
    from === to || !receiver.measured ? "" : element("p.note", `The other way: ${returned}.`),
    element("h3", `Route: ${routeName(pairs.route[pair])}`),
    routeDetails(pairs.route[pair]),
  ];
}

/** @param {Volume} volume */
function formatVolume({ bytes, messages }) {
  return `${formatBytes(bytes)} in ${counted(messages, "message")}`;
}

class Explorer {
  /** @param {Cell} selected */
  constructor(selected) {
    this.map = new HeatMap(/** @type {HTMLCanvasElement} */ (byId("map")));
    this.inputs = /** @type {HTMLInputElement[]} */ ([byId("from"), byId("to")]);
    /** @type {NodeListOf<HTMLElement>} */
    this.measureButtons = document.querySelectorAll("[data-measure]");
    /** @type {Measure} */
    this.measure = "bytes";
    this.selected = selected;
    this.listenToControls();
    this.listenToPointer();
    this.draw();
    this.select(selected);
  }

  draw() {
    const { map } = this;
    byId("legend").replaceChildren(...map.draw(this.measure));
    map.frame(this.selected);
    for (const button of this.measureButtons) {
      button.setAttribute("aria-pressed", String(button.dataset.measure === this.measure));
    }
    const whole = map.view.span === report.ranks.length;
    byId("zoom").hidden = report.ranks.length <= 4;
    byId("zoom-in").toggleAttribute("disabled", map.view.span <= 4);
    byId("zoom-out").toggleAttribute("disabled", whole);
    byId("zoom-reset").toggleAttribute("disabled", whole);
    const parted = map.boundaries(map.view.from).length;
    const notes = [
      map.bin > 1 && `Each square shows the heaviest of ${map.bin} × ${map.bin} pairs.`,
      parted > 1 && (hasWorlds ? "Lines separate hosts and worlds." : "Lines separate the hosts."),
      parted === 0 && "Zoom in to see the hosts.",
      hasWorlds && "1:0 is rank 0 of spawned world 1.",
      `Point at a pair to see it, and click to keep it${byId("zoom").hidden ? "" : "; drag to zoom"}.`,
    ];
    byId("map-note").textContent = notes.filter(Boolean).join(" ");
  }

  /** Describes a pair for the moment. @param {Cell} cell */
  preview(cell) {
    byId("pair").replaceChildren(...describePair(cell));
    this.map.frame(cell);
  }

  /** Keeps a pair, and brings it into view. @param {Cell} cell */
  select(cell) {
    this.selected = cell;
    [this.inputs[0].value, this.inputs[1].value] = [rankName(cell.from), rankName(cell.to)];
    if (!this.map.contains(cell)) this.zoom(cell, this.map.view.span);
    this.preview(cell);
  }

  /** @param {Cell} centre @param {number} span */
  zoom(centre, span) {
    this.map.look(centre, span);
    this.draw();
  }

  /** Zooms around the kept pair, or the middle if that is out of view. @param {number} factor */
  zoomBy(factor) {
    const { from, to, span } = this.map.view;
    const middle = { from: from + (span - 1) / 2, to: to + (span - 1) / 2 };
    this.zoom(this.map.contains(this.selected) ? this.selected : middle, span / factor);
  }

  listenToControls() {
    for (const button of this.measureButtons) {
      button.onclick = () => {
        this.measure = /** @type {Measure} */ (button.dataset.measure);
        this.draw();
      };
    }
    byId("zoom-in").onclick = () => this.zoomBy(2);
    byId("zoom-out").onclick = () => this.zoomBy(0.5);
    byId("zoom-reset").onclick = () => this.zoom(this.selected, Infinity);
    const indices = new Map(report.ranks.map((_, index) => [rankName(index), index]));
    for (const input of this.inputs) {
      input.oninput = () => {
        const [from, to] = this.inputs.map(({ value }) => indices.get(value.trim()));
        if (from !== undefined && to !== undefined) return this.select({ from, to });
        const last = rankName(report.ranks.length - 1);
        byId("pair").replaceChildren(empty(`Type two ranks from 0 to ${last}.`));
      };
    }
    addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  listenToPointer() {
    const { map } = this;
    /** @type {?{press: MouseEvent, start: Cell, end: Cell}} */
    let drag = null;
    map.canvas.onpointerdown = (press) => {
      const start = press.button === 0 ? map.cellAt(press) : null;
      drag = start && { press, start, end: start };
    };
    map.canvas.onpointermove = (event) => {
      const cell = map.cellAt(event);
      if (!drag) return this.preview(cell ?? this.selected);
      drag.end = cell ?? drag.end;
      map.frame(drag.start, drag.end);
    };
    map.canvas.onpointerleave = () => {
      if (!drag) this.preview(this.selected);
    };
    addEventListener("pointercancel", () => (drag = null));
    addEventListener("pointerup", (release) => {
      if (!drag) return;
      const { press, start, end } = drag;
      drag = null;
      const moved = Math.hypot(release.clientX - press.clientX, release.clientY - press.clientY);
      if (moved < SHORTEST_DRAG) return this.select(start);
      const span = Math.max(Math.abs(end.from - start.from), Math.abs(end.to - start.to)) + 1;
      this.zoom({ from: (start.from + end.from) / 2, to: (start.to + end.to) / 2 }, span);
    });
  }
}
