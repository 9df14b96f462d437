// This function draws the CUDA allocator's layout: a bar for each segment, divided into its blocks.
// It needs no plotting library. page.js calls it on the browser's main thread, and lends it the
// functions that make elements, so names from the user's program only ever become text.

const FIRST_SEGMENTS = 24;

function describeMoment(step) {
  const { failed_allocation: failure } = step;
  if (step.layout_reason === "LAYOUT_REASON_SNAPSHOT") return "at the end of the imported snapshot";
  if (step.layout_reason !== "LAYOUT_REASON_FAILURE") return "when the allocator had to empty its cache";
  return `when ${failedRequest(failure).replace(/^A /, "a ")}${survival(failure)}`;
}

function segmentRow({ segment, blocks }, layout, widest) {
  const bar = element("div.segment", ...blocks.map((block) => {
    const site = layout.sites[block.site];
    const piece = element(block.free ? "span.free" : "span.live");
    piece.style.width = `${(100 * block.bytes) / segment.bytes}%`;
    if (!block.free) piece.style.backgroundColor = colour(site?.category ?? "unknown");
    const owner = site ? `${site.category}, ${sourceLines(site)}` : "in use";
    return Object.assign(piece, { title: `${bytes(block.bytes)} ${block.free ? "free" : owner}` });
  }));
  bar.style.width = `${(100 * segment.bytes) / widest}%`;
  const free = blocks.reduce((sum, block) => sum + (block.free ? block.bytes : 0), 0);
  const remarks = [
    segment.pool && `private pool (${segment.pool.first}, ${segment.pool.second})`,
    segment.stream !== "0" && `stream 0x${BigInt(segment.stream).toString(16)}`,
    segment.expandable && "expandable",
  ];
  return element("tr", element("td.number", bytes(segment.bytes)), element("td.number", bytes(free)),
    element("td.blocks", bar), element("td.note.number", remarks.filter(Boolean).join(", ")));
}

function showLayout(layout) {
  $("layout").hidden = !layout;
  if (!layout) return;
  const { step, segments } = layout;
  $("layout-note").textContent = [
    `These are the segments of ${nameOf(step)} on ${step.device}, ${describeMoment(step)}.`,
    `Of ${bytes(layout.reserved_bytes)} in ${count(layout.segment_count, "segment")}, ${bytes(layout.free_bytes)}`,
    `were free, and the largest free block had ${bytes(layout.largest_free_block_bytes)}.`,
    "Free blocks are hatched, and segments with the most free memory come first.",
  ].join(" ");

  const splitting = layout.sites.filter((site) => site.split_free_bytes > 0).slice(0, 5);
  $("splitting").hidden = splitting.length === 0;
  $("splitting").replaceChildren(
    element("tr", element("th.number", "free memory split"), element("th.number", "by blocks of"),
      element("th", "category"), element("th", "line")),
    ...splitting.map((site) => element("tr",
      element("td.number", bytes(site.split_free_bytes)), element("td.number", bytes(site.bytes)),
      element("td", categoryLabel(site.category)), element("td", sourceLineLabel(site)))));

  const list = (shown) => {
    const widest = Math.max(...shown.map(({ segment }) => segment.bytes));
    $("segments").replaceChildren(
      element("tr", element("th.number", "segment"), element("th.number", "free"), element("th"), element("th")),
      ...shown.map((segment) => segmentRow(segment, layout, widest)));
    $("more-segments").hidden = shown.length === segments.length;
  };
  $("more-segments").textContent = `Show ${count(segments.length, "segment")}`;
  $("more-segments").onclick = () => list(segments);
  list(segments.slice(0, FIRST_SEGMENTS));
}
