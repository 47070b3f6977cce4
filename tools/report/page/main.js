// @ts-check
// Fills the page.

function showTraffic() {
  const heaviest = pairs.heaviest(HEAVIEST_PAIRS);
  if (heaviest.length) {
    const explorer = new Explorer({ from: pairs.from[heaviest[0]], to: pairs.to[heaviest[0]] });
    byId("heaviest").append(...heaviestSection(heaviest, explorer));
  } else {
    const measured = report.ranks.some((rank) => rank.measured);
    const nothing = total("messages")
      ? "No rank sent anything within its own world."
      : "No rank sent anything.";
    byId("explorer").replaceWith(empty(measured ? nothing : "No rank was measured."));
    byId("heaviest").hidden = true;
  }
  byId("traffic").append(...otherWorldsSection());
  byId("routes").hidden = !heaviest.length && !report.routes.length;
}

/** @param {Profile} profile */
function showProfile(profile) {
  byId("profile").hidden = false;
  byId("time").append(...timeSection(profile));
  byId("timeline").append(...timelineSection(profile, new Calls(profile)));
}

document.title = `Job report: ${commandLine()}`;
document.querySelector("main")?.removeAttribute("hidden");
byId("outcome").append(...outcomeSection());
byId("advice").append(...adviceSection());
if (report.profile) showProfile(report.profile);
byId("routes").append(...routesSection());
byId("sizes").append(...sizesSection());
byId("waiting").append(...waitingSection());
byId("events").append(...eventsSection());
byId("parameters").append(...parametersSection());
// Last, since the map's width depends on whether the page has a scroll bar.
showTraffic();
document.body.dataset.state = "drawn";
