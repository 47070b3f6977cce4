// @ts-check
// Follows a page's own script: uses the page as a reader would, and leaves what it saw as JSON.

{
  const canvas = /** @type {HTMLCanvasElement} */ (byId("map"));
  const text = (/** @type {string} */ id) => byId(id).innerText.replaceAll("\u00a0", " ");

  /** The colour at these shares of the plot's height and width. @param {number} down @param {number} across */
  const colourAt = (down, across) => {
    const [x, y] = place(down, across).map((pixels) => pixels * devicePixelRatio);
    return String(canvas.getContext("2d")?.getImageData(x, y, 1, 1).data);
  };
  /** @param {number} down @param {number} across */
  const place = (down, across) => {
    const side = canvas.clientHeight - MARGIN.top - MARGIN.bottom;
    return [MARGIN.left + side * across, MARGIN.top + side * down];
  };
  /** @param {string} action @param {number} down @param {number} across */
  const point = (action, down, across) => {
    const [box, [x, y]] = [canvas.getBoundingClientRect(), place(down, across)];
    const where = { clientX: box.left + x, clientY: box.top + y, bubbles: true };
    canvas.dispatchEvent(new PointerEvent(`pointer${action}`, where));
    return text("pair");
  };
  /** @param {Record<string, string>} values by the input's id */
  const type = (values) => {
    for (const [id, value] of Object.entries(values)) {
      Object.assign(byId(id), { value }).dispatchEvent(new Event("input"));
    }
    return text("pair");
  };

  const useMap = () => {
    /** @type {Record<string, unknown>} */
    const seen = {};
    for (const button of document.querySelectorAll("button")) {
      if (!button.dataset.measure) continue;
      button.click();
      const colours = [colourAt(0.13, 0.38), colourAt(0.63, 0.88), colourAt(0.13, 0.88)];
      seen[button.dataset.measure] = { legend: text("legend"), colours: new Set(colours).size };
    }
    seen.note = text("map-note");
    seen.typed = type({ from: "1", to: " 2 " });
    seen.mistyped = type({ to: "none" });
    seen.hovered = point("move", 0.63, 0.88);
    point("down", 0.88, 0.63);
    point("up", 0.88, 0.63);
    seen.clicked = point("leave", 0, 0);
    point("down", 0.5, 0.5);
    point("move", 0.55, 0.55);
    point("up", 0.55, 0.55);
    seen.zoomed = text("map-note");
    return seen;
  };

  const useProfile = () => {
    /** @type {Record<string, unknown>} */
    const seen = {};
    for (const button of document.querySelectorAll("button")) {
      if (!button.dataset.grouping) continue;
      button.click();
      seen[button.dataset.grouping] = text("calls-table");
    }
    byId("calls-table").querySelector("button")?.click();
    seen.busiest = text("calls-table");
    type({ "calls-rank": "none" });
    seen.mistyped = text("calls-table");
    const picture = /** @type {HTMLCanvasElement} */ (byId("timeline").querySelector("canvas"));
    const { left, top } = picture.getBoundingClientRect();
    const corner = { clientX: left + 1, clientY: top };
    picture.dispatchEvent(new PointerEvent("pointermove", corner));
    seen.hovered = text("timeline");
    picture.dispatchEvent(new PointerEvent("click", corner));
    seen.clicked = text("calls-table");
    return seen;
  };

  /** @type {string[]} */
  const errors = [];
  addEventListener("error", (event) => errors.push(event.message));
  // A headless window may not have its size yet.
  document.body.style.width = "1200px";
  dispatchEvent(new Event("resize"));
  const seen = {
    state: document.body.dataset.state,
    title: document.title,
    sections: Object.fromEntries(
      [byId("outcome"), ...document.querySelectorAll("section")].map(({ id }) => [id, text(id)]),
    ),
    bars: document.querySelectorAll("#waiting g").length,
    foreign: document.querySelectorAll("img, [src], [href], [onerror]").length,
    map: canvas && useMap(),
    profile: report.profile && useProfile(),
    errors,
  };
  document.body.replaceChildren(
    element("output", JSON.stringify(seen).replace(/[<>&\u00a0]/g, escapeForJson)),
  );

  /** Keeps the browser from writing entities. @param {string} character */
  function escapeForJson(character) {
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  }
}
