// @ts-check
// The tables of the profile: by function, call site, communicator and rank.

/** @typedef {"function" | "site" | "communicator" | "rank"} Grouping */

const FIRST_ROWS = 15;

/** @param {Totals[]} all @returns {Totals} */
function addTotals(all) {
  return {
    calls: sum(all, (it) => it.calls),
    bytes: sum(all, (it) => it.bytes),
    seconds: sum(all, (it) => it.seconds),
    late_seconds: sum(all, (it) => it.late_seconds),
  };
}

/** @param {Totals} totals */
function movingSeconds({ seconds, late_seconds }) {
  return Math.max(0, seconds - late_seconds);
}

/** Like `shareBar`, with the wait for partners in its own colour. @param {Totals} totals @param {number} whole */
function splitBar(totals, whole) {
  const part = (/** @type {string} */ colour, /** @type {number} */ seconds) => {
    const bar = element("i");
    bar.style.width = `${whole ? (100 * seconds) / whole : 0}%`;
    bar.style.background = `var(--${colour})`;
    return bar;
  };
  const parts = [part("late", totals.late_seconds), part("accent", movingSeconds(totals))];
  const share = element("span", formatShare(totals.seconds, whole));
  return element("div.share", share, element("span.parts", ...parts));
}

/** @param {Site} site */
function placeName(site) {
  const fileName = (/** @type {string} */ path) => path.slice(path.lastIndexOf("/") + 1);
  const position =
    site.file !== null && site.line !== null
      ? `${fileName(site.file)}:${site.line}`
      : site.object
        ? `${fileName(site.object)}+0x${site.address.toString(16)}`
        : "an unknown place";
  const place = element("div.place", site.function, " ", element("span.note", position));
  place.title = `${site.function}\n${site.file ?? site.object}`;
  return place;
}

/** @param {Communicator | undefined} communicator */
function communicatorName(communicator) {
  if (!communicator) return element("span.empty", "none");
  const { name, origin, size } = communicator;
  const ranks = element("span.note", counted(size, "rank"));
  return element("div.place", name || (origin ? `from ${origin}` : "unnamed"), " ", ranks);
}

/** @param {Profile} profile @returns {Content[]} */
function timeSection(profile) {
  const all = addTotals(profile.functions);
  const whole = Math.max(profile.seconds, all.seconds);
  const files = addTotals(profile.sites.filter((site) => site.kind === "file"));
  /** @type {[string, string, number][]} */
  const parts = [
    ["Computing", "rule", whole - all.seconds],
    ["Waiting for late partners", "late", all.late_seconds],
    ["Moving data", "accent", Math.max(0, movingSeconds(all) - movingSeconds(files))],
    ["Accessing files", "file", movingSeconds(files)],
  ];
  const bar = element("div.parts.whole");
  for (const [, colour, seconds] of parts) {
    const part = bar.appendChild(element("i"));
    part.style.flex = `${seconds / (whole || 1)}`;
    part.style.background = `var(--${colour})`;
  }
  /** @type {(part: typeof parts[0]) => [Content, Content]} */
  const fact = ([name, colour, seconds]) => [
    swatch(`var(--${colour})`, name),
    formatShare(seconds, whole),
  ];
  return [facts(parts.map(fact)), bar];
}

/** The tables, and the reader's choice of a grouping and of one rank or all. */
class Calls {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    /** @type {Grouping} */
    this.grouping = "site";
    this.input = /** @type {HTMLInputElement} */ (byId("calls-rank"));
    this.input.oninput = () => this.show(this.grouping === "rank" ? "site" : this.grouping);
    this.buttons = [...byId("calls").querySelectorAll("button")];
    for (const button of this.buttons) {
      button.onclick = () => this.show(/** @type {Grouping} */ (button.dataset.grouping));
    }
    this.show(this.grouping);
  }

  /** @param {RankProfile} rank */
  select(rank) {
    this.input.value = rankName(rank.rank);
    this.show(this.grouping === "rank" ? "site" : this.grouping);
    byId("calls").scrollIntoView();
  }

  /** @param {Grouping} grouping */
  show(grouping) {
    this.grouping = grouping;
    for (const button of this.buttons) {
      button.setAttribute("aria-pressed", String(button.dataset.grouping === grouping));
    }
    if (grouping === "rank") this.input.value = "";
    const name = this.input.value.trim();
    const rank = this.profile.ranks.find((it) => rankName(it.rank) === name);
    const content =
      grouping === "rank"
        ? this.rankTable()
        : name && !rank
          ? [empty("The report has no profile of that rank.")]
          : this.callTable(rank);
    byId("calls-table").replaceChildren(...content);
  }

  /** @param {RankProfile} rank */
  link(rank) {
    const link = element("button.link", rankName(rank.rank));
    link.onclick = () => this.select(rank);
    return link;
  }

  /** Which row a site belongs to. @param {number} index */
  keyOf(index) {
    const { call, communicator } = this.profile.sites[index];
    return this.grouping === "site" ? index : this.grouping === "function" ? call : communicator;
  }

  /** @param {Share[]} shares @returns {Map<unknown, Share>} each row's totals, with one of its sites */
  group(shares) {
    const rows = new Map();
    for (const share of shares) {
      const key = this.keyOf(share.site);
      rows.set(key, rows.has(key) ? { ...share, ...addTotals([rows.get(key), share]) } : share);
    }
    return rows;
  }

  /** For each row, the rank that spent the most time there. */
  slowestRanks() {
    /** @type {Map<unknown, {rank: RankProfile, seconds: number}>} */
    const slowest = new Map();
    for (const rank of this.profile.ranks) {
      for (const [key, { seconds }] of this.group(rank.sites)) {
        if (seconds > (slowest.get(key)?.seconds ?? -1)) slowest.set(key, { rank, seconds });
      }
    }
    return slowest;
  }

  /** @param {RankProfile | undefined} rank all ranks without one @returns {Content[]} */
  callTable(rank) {
    const { profile, grouping } = this;
    const shares = rank?.sites ?? profile.sites.map((totals, site) => ({ ...totals, site }));
    const rows = [...this.group(shares)].sort(([, a], [, b]) => b.seconds - a.seconds);
    const all = rank?.mpi ?? addTotals(shares);
    const whole = Math.max((rank ?? profile).seconds, all.seconds);
    const mean = (/** @type {number} */ seconds) =>
      formatSeconds(seconds / (rank ? 1 : profile.rank_count));
    const slowest = rank ? null : this.slowestRanks();
    const cells = (/** @type {typeof rows[0]} */ [key, totals]) => {
      const [site, most] = [profile.sites[totals.site], slowest?.get(key)];
      const on = communicatorName(profile.communicators[site.communicator ?? -1]);
      const names = grouping === "site" ? [site.call, placeName(site), on] : [site.call];
      return [
        ...(grouping === "communicator" ? [on] : names),
        splitBar(totals, whole),
        mean(totals.late_seconds),
        mean(movingSeconds(totals)),
        formatCount(totals.calls),
        formatBytes(totals.bytes),
        ...(slowest ? [most ? element("span", formatSeconds(most.seconds), " on ", this.link(most.rank)) : ""] : []),
      ];
    };
    const on = "Communicator, window or file";
    const names = grouping === "site" ? ["Function", "Called from", on] : ["Function"];
    const headings = [
      ...(grouping === "communicator" ? [on] : names),
      ...["Share of the run", "#Late partner", "#Moving data", "#Calls", "#Data"],
      ...(slowest ? ["#Longest"] : []),
    ];
    const unlisted = all.calls - sum(shares, (it) => it.calls);
    const note = !rank
      ? "Times are means over the ranks; calls and data are sums."
      : `Rank ${rankName(rank.rank)} ran on ${report.ranks[rank.rank]?.host}.` +
        (unlisted > 0 ? ` The report has no room for ${counted(unlisted, "lighter call")} of it.` : "");
    return [
      folded(rows, FIRST_ROWS, (some) => table(headings, some.map(cells))),
      element("p.note", note),
    ];
  }

  /** @returns {Content[]} */
  rankTable() {
    const { ranks, rank_count: count } = this.profile;
    const computing = (/** @type {RankProfile} */ it) => Math.max(0, it.seconds - it.mpi.seconds);
    const cells = (/** @type {RankProfile} */ rank) => [
      this.link(rank),
      report.ranks[rank.rank]?.host ?? "",
      rank.processors,
      splitBar(rank.mpi, Math.max(rank.seconds, rank.mpi.seconds)),
      ...[computing(rank), rank.mpi.late_seconds, movingSeconds(rank.mpi)].map(formatSeconds),
      formatSeconds(rank.delayed_seconds),
      formatCount(rank.mpi.calls),
      formatBytes(rank.mpi.bytes),
    ];
    const headings = [
      ...["Rank", "Host", "CPUs", "Share in MPI", "#Computing", "#Late partner", "#Moving data"],
      ...["#Without a processor", "#Calls", "#Data"],
    ];
    const busiest = [...ranks].sort((a, b) => computing(b) - computing(a));
    const sample = ranks.length < count ? ` This is a sample of ${counted(count, "rank")}.` : "";
    return [
      folded(busiest, FIRST_ROWS, (some) => table(headings, some.map(cells))),
      element("p.note", `The ranks that computed longest come first.${sample}`),
    ];
  }
}
