// @ts-check
// The parts of the page that are text and tables.

const HEAVIEST_PAIRS = 10;

/** All that was sent between ranks of one world, or to others. @param {keyof Volume} measure */
function total(measure) {
  const within = sum(pairs.byRoute, (carried) => carried[measure]);
  return within + sum(report.ranks, (it) => it.to_other_worlds[measure] + it.unlisted[measure]);
}

function commandLine() {
  const quote = (/** @type {string} */ word) =>
    /^[\p{L}\p{N}_@%+=:,./-]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return report.programs.map((words) => words.map(quote).join(" ")).join(" : ") || "Unnamed job";
}

/** @returns {Content[]} */
function outcomeSection() {
  const failed = report.status !== 0 || report.failure !== null;
  const started = new Date(report.started * 1000).toJSON()?.replace("T", " ").slice(0, 19);
  const measured = report.ranks.some((rank) => rank.measured);
  const spawned = report.ranks.filter((rank) => rank.world > 0).length;
  /** @type {(heading: string, text: ?string) => Content} */
  const callout = (heading, text) =>
    text === null
      ? ""
      : element("div.callout.failure", element("h3", heading), element("pre", text));
  return [
    element("h1", commandLine()),
    element("p.note", `Started ${started} UTC, under Trunkline ${report.trunkline}`),
    facts([
      [
        "Outcome",
        failed
          ? element("span.bad", `Failed, status ${report.status}`)
          : element("span.good", "Succeeded"),
      ],
      ["Duration", formatSeconds(report.seconds)],
      [
        "Ranks",
        formatCount(report.ranks.length - spawned) +
          (spawned ? ` + ${formatCount(spawned)} spawned` : ""),
      ],
      ["Hosts", formatCount(hostCount)],
      ["Data sent", measured ? formatBytes(total("bytes")) : "unknown"],
      ["Messages", measured ? formatCount(total("messages")) : "unknown"],
    ]),
    callout("Why it failed", report.failure),
    callout("What the ranks were waiting for", report.stuck),
  ];
}

/** @returns {Content[]} */
function adviceSection() {
  if (!report.advice.length) return [empty("The figures give no reason for advice.")];
  return report.advice.map((text) => element("p.callout", text));
}

/** @returns {Content[]} */
function otherWorldsSection() {
  const senders = [...report.ranks.entries()].filter(([, rank]) => rank.to_other_worlds.messages);
  if (!senders.length) return [];
  senders.sort(([, a], [, b]) => b.to_other_worlds.bytes - a.to_other_worlds.bytes);
  const all = total("bytes");
  const rows = senders.map(([index, { host, to_other_worlds: sent }]) => [
    rankName(index),
    host,
    formatCount(sent.messages),
    formatBytes(sent.bytes),
    shareBar(sent.bytes, all),
  ]);
  const headings = ["Rank", "Host", "#Messages", "#Data", "Share of all data"];
  return [
    element("h3", "Sent to other worlds and jobs"),
    folded(rows, 10, (some) => table(headings, some)),
  ];
}

/** @param {number[]} heaviest @param {Explorer} explorer @returns {Content[]} */
function heaviestSection(heaviest, explorer) {
  const rows = heaviest.map((pair) => {
    const [from, to] = [pairs.from[pair], pairs.to[pair]];
    const link = element("button.link", `${rankName(from)} → ${rankName(to)}`);
    link.onclick = () => {
      explorer.select({ from, to });
      byId("traffic").scrollIntoView();
    };
    return [
      link,
      [...new Set([report.ranks[from].host, report.ranks[to].host])].join(" → "),
      routeName(pairs.route[pair]),
      formatCount(pairs.messages[pair]),
      formatBytes(pairs.bytes[pair]),
      shareBar(pairs.bytes[pair], total("bytes")),
    ];
  });
  return [
    table(["Ranks", "Hosts", "Route", "#Messages", "#Data", "Share of all data"], rows),
    pairs.length > rows.length ? element("p.note", pairCount()) : "",
  ];
}

function pairCount() {
  if (!hasUnlisted) return `In all, ${counted(pairs.length, "pair")} carried something.`;
  return (
    `The report has room for only ${counted(pairs.length, "pair")}. The lighter ones, ` +
    `with ${formatShare(unlistedBytes, total("bytes"))} of all data, count only in the totals.`
  );
}

/** @returns {Content[]} */
function routesSection() {
  const routes = [...pairs.byRoute.entries()].filter(
    ([route, { pairs }]) => pairs || report.routes[route],
  );
  routes.sort(([, a], [, b]) => b.bytes - a.bytes);
  const all = total("bytes");
  const describe = (/** @type {typeof routes[0]} */ [route, carried]) => {
    const summary = element(
      "div",
      element("h3", routeName(route)),
      element(
        "p",
        `${counted(carried.pairs, "pair")}, ${formatShare(carried.bytes, all)} of all data`,
      ),
      element("p.note", formatVolume(carried)),
    );
    return element("div.route", summary, routeDetails(route));
  };
  return [folded(routes, 8, (some) => element("div", ...some.map(describe)))];
}

/** @returns {Content[]} */
function sizesSection() {
  const { sizes } = report;
  if (!sizes.length) return [empty("No message was counted.")];
  const [allMessages, allBytes] = [sum(sizes, (it) => it.messages), sum(sizes, (it) => it.bytes)];
  const rows = sizes.map(({ up_to: most, messages, bytes }) => [
    most <= 2 ? formatBytes(most) : `over ${formatBytes(most / 2)}, up to ${formatBytes(most)}`,
    formatCount(messages),
    shareBar(messages, allMessages),
    formatBytes(bytes),
    shareBar(bytes, allBytes),
  ]);
  return [table(["Size", "#Messages", "Share of messages", "#Data", "Share of data"], rows)];
}

/** @returns {Content[]} */
function eventsSection() {
  if (!report.events.length) return [empty("None was recorded.")];
  const row = (/** @type {JobReport["events"][0]} */ { seconds, rank, kind, text }) => [
    formatSeconds(seconds),
    rankName(rank),
    report.ranks[rank]?.host ?? "",
    kind,
    text,
  ];
  const headings = ["#After MPI_Init", "#Rank", "Host", "Kind", "Warning"];
  const later = report.unlisted_events;
  return [
    folded(report.events, 15, (some) => table(headings, some.map(row))),
    later ? element("p.note", `The report has no room for ${counted(later, "later event")}.`) : "",
  ];
}

/** @returns {Content[]} */
function parametersSection() {
  if (!report.parameters.length)
    return [empty("No parameter is known to differ from its default.")];
  const value = (/** @type {string} */ text) =>
    text ? element("code", text) : element("span.empty", "empty");
  const rows = report.parameters.map((it) => [
    element("code", it.name),
    value(it.value),
    value(it.default),
    it.source,
    it.ranks || "mpirun itself",
  ]);
  return [folded(rows, 40, (some) => table(["Name", "Value", "Default", "Set by", "Ranks"], some))];
}
