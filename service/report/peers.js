// This function shows the layout of a job whose ranks do different work, such as a pipeline: one row
// for each peer group. page.js calls it once, on the browser's main thread.

const MAX_PEER_GROUPS = 64;

function showPeerGroups({ peer_groups: all, step }) {
  if (all.length < 2) return;
  const shown = all.filter((group, index) => index < MAX_PEER_GROUPS || group.limits_job);
  const used = Object.keys(all[0].at_peak).filter((category) =>
    shown.some((group) => group.at_peak[category] > group.spread.max_bytes / 100));
  const most = Math.max(1, ...shown.map((group) => group.spread.max_bytes));
  const inFlight = shown.some((group) => group.microbatches_in_flight);
  const part = (group, category) => {
    const bar = element("div");
    bar.style.cssText = `width: ${(100 * group.at_peak[category]) / most}%; background: ${colour(category)}`;
    return bar;
  };
  $("peers").hidden = false;
  $("peers-note").textContent = `Each rank is compared only with its peers. These are the highest peaks of ${
    shown.length < all.length ? `${shown.length} of the ${all.length} groups` : "the groups"} in step ${step
  }. The job is limited by ${all.find((group) => group.limits_job).name}.`;
  $("peer-groups").append(
    element("tr", element("th", "peer group"), element("th", "ranks"),
      inFlight && element("th.number", "microbatches", element("br"), "in flight"), element("th.number", "peak"), element("th.bar"),
      ...used.map((category) => element("th.number", categoryLabel(category)))),
    ...shown.map((group) => element(group.limits_job ? "tr.total" : "tr",
      element("td", group.name), element("td", ranks(group.ranks).replace(/^ranks? /, "")),
      inFlight && element("td.number", String(group.microbatches_in_flight ?? "")),
      element("td.number", bytes(group.spread.max_bytes)),
      element("td.bar", ...Object.keys(group.at_peak).map((category) => part(group, category))),
      ...used.map((category) => element("td.number", bytes(group.at_peak[category]))))));
}
