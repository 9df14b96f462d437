// This script fills page.html with the data that `rankmem report` has embedded in it, and handles
// the user's clicks. The data is the query service's answers, as compressed JSON. The script owns
// that data and the page's elements, and runs on the browser's main thread.
//
// Names from the user's program only ever become text nodes, so they cannot inject markup.

const $ = (id) => document.getElementById(id);

// `name` is a tag, with a class after each dot.
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

// Protobuf's JSON has 64-bit numbers as strings, and times need all of their bits.
function withNumbers(value, key = "") {
  if (typeof value === "string") {
    if (key.endsWith("_ns")) return BigInt(value);
    return /bytes|step/.test(key) ? Number(value) : value;
  }
  if (typeof value !== "object" || key === "notices") return value;
  const ofSizes = ["at_peak", "categories", "activity_peaks"].includes(key);
  for (const name in value) value[name] = withNumbers(value[name], ofSizes ? "bytes" : name);
  return value;
}

// Null if the report has no such part.
async function unpack(id) {
  if (!$(id)) return null;
  const packed = Uint8Array.from(atob($(id).textContent), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return withNumbers(await new Response(stream).json());
}

// As a file of its own, the library is compiled on another thread while the findings are shown.
const library = new Promise((onload) => {
  const src = URL.createObjectURL(new Blob([$("library").text], { type: "text/javascript" }));
  document.body.append(Object.assign(element("script"), { src, onload }));
});

const detailId = (peak) => `detail-${peak.rank}-${peak.step}`;
const nameOf = (peak) => `rank ${peak.rank}, step ${peak.step}`;

const { opening, comparison, diagnosis, map, activity_peaks: activityPeaks } = await unpack("overview");
// Every peak whose categories are known, by its name.
const peaks = new Map([...map.cells, ...comparison.ranks, opening].map((peak) => [nameOf(peak), peak]));
const groups = comparison.peer_groups;
const groupOfRank = new Map([...peaks.values(), ...comparison.ranks]
  .filter((peak) => groups.length > 1 && peak.peer_group).map((peak) => [peak.rank, peak.peer_group]));

function categoryLabel(category) {
  const swatch = element("span.swatch");
  swatch.style.background = colour(category);
  const title = $(`about-${category}`)?.textContent ?? "";
  return Object.assign(element("span.category", swatch, category), { title });
}

function sourceLineLabel(site) {
  const title = [site.file, site.library_frame?.file].filter(Boolean).join("\n");
  return Object.assign(element("code", sourceLines(site)), { title });
}

function showHeader() {
  const run = map.run + (map.attempt > 0 ? `, attempt ${map.attempt}` : "");
  document.title = `${run} · rankmem`;
  $("run").textContent = run;
  const totals = {
    "highest peak": bytes(Math.max(opening.peak_bytes, ...map.cells.map((cell) => cell.peak_bytes))),
    [`spread ${groups.length > 1 ? "among peers " : ""}in step ${comparison.step}`]:
      bytes(Math.max(...(groups.length > 1 ? groups : [comparison]).map(({ spread }) => spread.spread_bytes))),
    ranks: map.world_size.toLocaleString("en"),
    steps: diagnosis.steps.toLocaleString("en"),
    problems: String(diagnosis.problems.length),
  };
  for (const [name, value] of Object.entries(totals)) {
    $("totals").append(element("div", element("dt", name), element("dd", value)));
  }
}

function showActivities() {
  const known = Object.entries(activityPeaks).filter(([, size]) => size > 0);
  const most = Math.max(...known.map(([, size]) => size));
  $("activities").hidden = known.length === 0;
  $("activity-peaks").append(...known.map(([activity, size]) => {
    const bar = element("div");
    bar.style.width = `${(100 * size) / most}%`;
    return element("tr", element("td", activity), element("td.number", bytes(size)), element("td.bar", bar));
  }));
}

function sitesTable(sites) {
  return element("table", ...sites.slice(0, 5).map((site) => element("tr",
    element("td.number", site.bytes > 0 && bytes(site.bytes)),
    element("td", site.category && categoryLabel(site.category)),
    element("td", sourceLineLabel(site)),
    element("td.note", [site.split_free_bytes && `splits ${bytes(site.split_free_bytes)} of free memory`,
      site.tag, site.module, site.op].filter(Boolean).join(" · ")))));
}

function sizeOfFinding({ bytes: size, training_bytes: inTraining }, sort) {
  if (inTraining > size) return `saves ${size > 0 ? bytes(size) : "none"} of the run's peak, ${bytes(inTraining)} in training`;
  if (size === 0) return "";
  return { saving: `saves ${bytes(size)}`, peak: `${bytes(size)} above training` }[sort] ?? bytes(size);
}

async function findingCard(finding, sort) {
  const title = element("h3",
    element("span.kind", sort === "peak" ? `The peak is in ${finding.cause}` : finding.kind),
    finding.recovered && element("span.kind", "survived"),
    element("span.note", `${ranks(finding.ranks)} · ${finding.device}`),
    finding.failed_allocation && element("span.note", `cause: ${finding.cause || "not certain"}`),
    element("span.size", sizeOfFinding(finding, sort)));
  const summary = element("p", finding.summary);
  const holders = finding.holders.map((holder) => element("p.holder", element("b", "Held by: "), element("code", holder)));
  const sites = sitesTable(finding.sites);
  const tensors = finding.tensors.length > 0
    && element("div", element("p.note", "The largest tensors from these lines:"), tensorsTable(finding.tensors));
  if (sort === "saving") {
    const reason = element("details", element("summary", "Why"), summary, sites, tensors);
    return element("article.card.finding.saving", title, element("p", finding.advice), ...holders, reason);
  }
  const peak = { rank: finding.ranks[0], step: finding.step };
  const known = (await unpack(detailId(peak)))?.peak.step.device === finding.device;
  const link = known ? element("button", `Open ${nameOf(peak)}`) : null;
  link?.addEventListener("click", () => openAndScroll(peak));
  const advice = finding.advice && element("p", element("b", "Advice: "), finding.advice);
  const classes = finding.recovered ? "problem.survived" : sort;
  return element(`article.card.finding.${classes}`, title, summary, ...holders, advice, sites, tensors, link);
}

async function showFindings() {
  const cards = await Promise.all([
    ...(diagnosis.peak ? [findingCard(diagnosis.peak, "peak")] : []),
    ...diagnosis.problems.map((finding) => findingCard(finding, "problem")),
    ...(diagnosis.problems.length > 0 ? [] : [element("p.card.finding.healthy", $("no-problem").content.textContent)]),
    ...diagnosis.savings.map((finding) => findingCard(finding, "saving")),
  ]);
  $("findings").append(...cards);
}

function noteOnOmitted(what, peak) {
  const device = peak.device === "unknown" ? "" : ` --device ${peak.device}`;
  const flags = `--attempt ${map.attempt}${device} --rank ${peak.rank} --step ${peak.step}`;
  return [`This file lacks ${what} of this step. Unless that has been deleted from the history, `,
    element("code", `rankmem report RUN ${flags}`), " has it."];
}

function showStep(peak, timeline) {
  $("step-title").textContent = `Rank ${peak.rank}, step ${peak.step}: ${bytes(peak.peak_bytes)} on ${peak.device}`;
  const used = Object.entries(peak.at_peak).filter(([category, size]) =>
    size > 0 || timeline?.points.some((point) => point.categories[category] > 0));
  $("legend").replaceChildren(...used.map(([category, size]) =>
    element("li", categoryLabel(category), size > 0 && element("b", bytes(size)))));

  const remarks = ["The figures are those at the peak. "];
  const { failed_allocation: failure, provenance } = peak;
  if (!peak.complete) remarks.push("Events were lost, so they are not exact. ");
  if (failure) remarks.push(`${failedRequest(failure)} at ${sourceLine(failure)}${survival(failure)}. `);
  if (provenance?.not_known.length) remarks.push(`The imported file lacks: ${provenance.not_known.join(", ")}. `);
  $("timeline").hidden = !timeline?.points.length;
  $("step-note").replaceChildren(...remarks, ...($("timeline").hidden ? noteOnOmitted("the timeline", peak) : []));
  return $("timeline").hidden || drawTimeline($("timeline"), timeline);
}

function showFlameGraph(peak, explanation) {
  $("flame").hidden = !explanation;
  $("flame-note").replaceChildren(
    ...(explanation ? [`Of ${nameOf(peak)}. Click to zoom.`] : noteOnOmitted("the lines", peak)));
  return explanation && drawFlameGraph($("flame"), explanation);
}

function showSides(one, other) {
  const sides = [one, other].filter(Boolean);
  const most = Math.max(1, ...sides.flatMap((peak) => Object.values(peak.at_peak)));
  const row = (tag, label, sizeOf, category) => element(tag, element("td", label),
    ...sides.flatMap((peak) => {
      const bar = category && element("div");
      if (bar) bar.style.cssText = `width: ${(100 * sizeOf(peak)) / most}%; background: ${colour(category)}`;
      return [element("td.number", bytes(sizeOf(peak))), element("td.bar", bar)];
    }),
    element("td.number", other && change(sizeOf(one) - sizeOf(other))));
  $("sides").replaceChildren(
    element("tr", element("th"),
      ...sides.flatMap((peak) => [element("th.number", `rank ${peak.rank}`), element("th.bar")]),
      element("th.number", other && "difference")),
    ...Object.keys(one.at_peak)
      .filter((category) => sides.some((peak) => peak.at_peak[category] > 0))
      .map((category) => row("tr", categoryLabel(category), (peak) => peak.at_peak[category], category)),
    row("tr.total", "peak", (peak) => peak.peak_bytes));
}

// The lines at which two peaks differ most.
function showExcess(details) {
  const lines = new Map();
  details.forEach((detail, side) => {
    for (const site of details.every(Boolean) ? detail.peak.sites : []) {
      const key = lineKey(site);
      lines.set(key, { site, size: (lines.get(key)?.size ?? 0) + (side === 0 ? site.bytes : -site.bytes) });
    }
  });
  const rows = [...lines.values()]
    .filter(({ size }) => size !== 0)
    .sort((a, b) => Math.abs(b.size) - Math.abs(a.size))
    .slice(0, 8)
    .map(({ site, size }) => element("tr",
      element("td.number", change(size)), element("td", categoryLabel(site.category)),
      element("td", sourceLineLabel(site), site.tag && element("span.note", ` ${site.tag}`))));
  $("excess").hidden = rows.length === 0;
  $("excess").replaceChildren(
    element("tr", element("th.number", "difference"), element("th", "category"), element("th", "line")), ...rows);
}

// Offers the other ranks of the step or, where the heat map joins steps, of its column. The choice
// begins at the median peer.
function showComparison(peak, detail) {
  const all = [...peaks.values()].filter((other) => other.rank !== peak.rank);
  const ofStep = all.filter((other) => other.step === peak.step);
  const others = ofStep.length > 0 ? ofStep : all.filter((other) => columnOf(map, other) === columnOf(map, peak));
  const prefer = (some, test) => (some.some(test) ? some.filter(test) : [...some]);
  const peers = prefer(others, (other) => groupOfRank.get(other.rank) === groupOfRank.get(peak.rank));
  const bySize = prefer(peers, (other) => $(detailId(other))).sort((a, b) => a.peak_bytes - b.peak_bytes);
  const groupOf = (other) => (groupOfRank.has(other.rank) ? ` (${groupOfRank.get(other.rank)})` : "");
  const median = bySize[Math.floor((bySize.length - 1) / 2)];
  const select = $("other");
  select.parentNode.hidden = others.length === 0;
  select.replaceChildren(...others.sort((a, b) => a.rank - b.rank).map((other) =>
    new Option(`${nameOf(other)}${groupOf(other)}: ${bytes(other.peak_bytes)}`, nameOf(other), false, other === median)));
  select.onchange = async () => {
    const other = peaks.get(select.value);
    const otherDetail = other && (await unpack(detailId(other)));
    showSides(peak, other);
    showExcess([detail, otherDetail]);
  };
  return select.onchange();
}

async function open(wanted) {
  const detail = await unpack(detailId(wanted));
  const peak = detail?.peak.step ?? wanted;
  await Promise.all([
    showStep(peak, detail?.timeline),
    markCell($("map"), map, peak),
    showComparison(peak, detail),
    showTensors(peak, detail?.largest?.tensors),
    showFlameGraph(peak, detail?.peak),
  ]);
  document.body.dataset.shown = nameOf(peak);
}

async function openAndScroll(peak) {
  await drawn;
  await open(peak);
  $("step").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

showHeader();
await showFindings();
showLayout((await unpack("allocator"))?.layout);
showPeerGroups(comparison);
showActivities();
const shared = map.ranks_per_row * map.steps_per_column > 1;
$("map-note").textContent = `Click a cell to open its step.${
  shared ? ` Each is the highest of ${count(map.ranks_per_row, "rank")} and ${count(map.steps_per_column, "step")}.` : ""}`;
// Stages differ by design, and would hide a rank that differs from its peers.
$("map-choice").hidden = groups.length < 2 || groups.every((group) => group.ranks.length < 2);
const byExcess = () => !$("map-choice").hidden && $("shade").value === "excess";
const drawn = library.then(() => drawHeatMap($("map"), map, byExcess(), openAndScroll)).then(() => open(opening));
$("shade").onchange = () => drawn.then(() => shadeHeatMap($("map"), map, byExcess()));
