// @ts-check
// The report's data. The types follow src/data.rs and src/profile.rs.
// These files are joined into one script.

/**
 * @typedef {{messages: number, bytes: number}} Volume
 * @typedef {{world: number, rank: number, host: string, measured: boolean, seconds: number,
 *   waiting_seconds: number, to_other_worlds: Volume, unlisted: Volume}} Rank
 * @typedef {{transport: string, module: string, latency_ns: number, bandwidth_mbps: number,
 *   exclusivity: number}} Rail
 * @typedef {{chosen: Rail[], standby: Rail[], rejected: {name: string, reason: string}[]}} Route
 * @typedef {object} JobReport
 * @property {string} trunkline
 * @property {string[][]} programs
 * @property {number} started
 * @property {number} seconds
 * @property {number} status
 * @property {?string} failure
 * @property {?string} stuck
 * @property {Rank[]} ranks
 * @property {Route[]} routes
 * @property {(Volume & {up_to: number})[]} sizes
 * @property {{seconds: number, rank: number, kind: string, text: string}[]} events
 * @property {number} unlisted_events
 * @property {Record<"name" | "value" | "default" | "source" | "ranks", string>[]} parameters
 * @property {string[]} advice
 * @property {?Profile} profile
 */

/**
 * @typedef {{calls: number, bytes: number, seconds: number, late_seconds: number}} Totals
 * @typedef {Totals & {name: string, origin: ?string, size: number}} Communicator
 * @typedef {Totals & {call: string, kind: string, communicator: ?number, function: string,
 *   file: ?string, line: ?number, object: string, address: number}} Site
 * @typedef {Totals & {site: number}} Share
 * @typedef {{rank: number, seconds: number, mpi: Totals, delayed_seconds: number,
 *   processors: string, sites: Share[], timeline: number[][]}} RankProfile
 * @typedef {Record<"late" | "point_to_point" | "collective" | "one_sided" | "file" | "other", number>} Step
 * @typedef {{rank_count: number, seconds: number, functions: Totals[], communicators: Communicator[],
 *   sites: Site[], ranks: RankProfile[], step_seconds: number, timeline: Step[]}} Profile
 */

/** The pairs as columns, sorted by sender and receiver. A pair is named by its index in them. */
class Pairs {
  /** @param {string} text what `pack` in src/page.rs wrote @param {JobReport} report */
  constructor(text, report) {
    const ranks = report.ranks.length;
    this.length = 0;
    unpack(text, () => this.length++);
    this.from = new Uint32Array(this.length);
    this.to = new Uint32Array(this.length);
    /** An index in the report's routes, or their number if no route worked. */
    this.route = new Uint32Array(this.length);
    this.messages = new Float64Array(this.length);
    this.bytes = new Float64Array(this.length);
    /** What each route carried, and lastly what had none. */
    this.byRoute = [...report.routes, null].map(() => ({ pairs: 0, messages: 0, bytes: 0 }));

    let pair = 0;
    let cell = 0;
    unpack(text, (fields) => {
      cell += fields[0];
      this.from[pair] = Math.floor(cell / ranks);
      this.to[pair] = cell % ranks;
      this.route[pair] = report.routes[fields[1] - 1] ? fields[1] - 1 : report.routes.length;
      const carried = this.byRoute[this.route[pair]];
      carried.pairs++;
      carried.messages += this.messages[pair] = fields[2];
      carried.bytes += this.bytes[pair] = fields[3];
      pair++;
    });
  }

  /** The first pair that is not before the given one. @param {number} from @param {number} to */
  seek(from, to) {
    let [low, high] = [0, this.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.from[middle] - from || this.to[middle] - to) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** @param {number} from @param {number} to */
  find(from, to) {
    const pair = this.seek(from, to);
    return this.from[pair] === from && this.to[pair] === to ? pair : null;
  }

  /** The pairs with the most bytes, and then messages. @param {number} most */
  heaviest(most) {
    /** @type {(a: number, b: number) => number} */
    const order = (a, b) => this.bytes[b] - this.bytes[a] || this.messages[b] - this.messages[a];
    /** @type {number[]} */
    const best = [];
    for (let pair = 0; pair < this.length; pair++) {
      let place = best.length;
      while (place > 0 && order(pair, best[place - 1]) < 0) place--;
      if (place < most) best.splice(place, 0, pair);
      if (best.length > most) best.pop();
    }
    return best;
  }
}

/** @param {string} text @param {(fields: Float64Array) => void} visit called for each pair */
function unpack(text, visit) {
  const [lowDigit, lastDigit] = ["?".charCodeAt(0), "!".charCodeAt(0)];
  let at = 0;
  const readNumber = () => {
    for (let value = 0, weight = 1; ; weight *= 64) {
      const code = text.charCodeAt(at++);
      if (code >= lowDigit) value += (code - lowDigit) * weight;
      else return value + (code - lastDigit) * weight;
    }
  };
  const fields = new Float64Array(4);
  while (at < text.length) {
    const changed = readNumber();
    for (let field = 0; field < fields.length; field++) {
      if (changed & (1 << field)) fields[field] = readNumber();
    }
    visit(fields);
  }
}

/** @param {string} line what `write_rank` in src/page.rs wrote @returns {Rank} */
function readRank(line) {
  const [world, rank, host, measured, [seconds, waiting_seconds], volumes] = JSON.parse(line);
  const volume = (/** @type {number[]} */ [messages, bytes]) => ({ messages, bytes });
  const [to_other_worlds, unlisted] = volumes.map(volume);
  return { world, rank, host, measured, seconds, waiting_seconds, to_other_worlds, unlisted };
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @template T @param {T[]} items @param {(item: T) => number} amount */
function sum(items, amount) {
  return items.reduce((total, item) => total + amount(item), 0);
}

/** @type {JobReport} */
const report = JSON.parse(byId("report-data").textContent ?? "");
report.ranks = (byId("rank-data").textContent ?? "").split("\n").slice(0, -1).map(readRank);
const unlistedBytes = sum(report.ranks, (rank) => rank.unlisted.bytes);
const hasUnlisted = report.ranks.some((rank) => rank.unlisted.messages > 0);
const pairs = new Pairs(byId("pair-data").textContent ?? "", report);
const hasWorlds = report.ranks.some((rank) => rank.world > 0);
const hostCount = new Set(report.ranks.map((rank) => rank.host)).size;
