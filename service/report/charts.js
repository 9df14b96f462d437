// These functions draw the report's three charts with Plotly: the timeline of a step, the heat map
// of ranks and steps, and the flame graph of a peak. page.js owns the elements that they draw into,
// and calls them on the browser's main thread once Plotly has loaded.
//
// Plotly reads HTML tags in its labels, so names from the user's program must pass `escapeMarkup`.

const PHASE_SHADES = ["#f3f5f8", "#ffffff"];
const MAX_FLAME_NODES = 400;

function escapeMarkup(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function unitFor(size) {
  const power = Math.max(0, Math.min(3, Math.floor(Math.log2(size / 4) / 10)));
  return { size: KIB ** power, name: ["B", "KiB", "MiB", "GiB"][power] };
}

function draw(node, traces, layout) {
  const font = { family: getComputedStyle(node).fontFamily, size: 12, color: colour("faint") };
  const hoverlabel = { bgcolor: "white", bordercolor: colour("rule"), font: { ...font, color: colour("ink") } };
  return Plotly.react(node, traces, { font, hoverlabel, showlegend: false, ...layout }, {
    responsive: true, displayModeBar: false, showTips: false,
  });
}

function drawTimeline(node, timeline) {
  const { points, peak, phases } = timeline;
  const duration = Number(timeline.end_time_ns - timeline.start_time_ns);
  const [tick, suffix] = duration > 5e9 ? [1e9, " s"] : [1e6, " ms"];
  const since = (time) => Number(time - timeline.start_time_ns) / tick;
  const end = Math.max(duration, 1) / tick;
  const unit = unitFor(peak.bytes);
  const held = [...points, { ...points.at(-1), time_ns: timeline.end_time_ns }];
  const traces = Object.keys(peak.categories)
    .filter((category) => points.some((point) => point.categories[category] > 0))
    .map((category) => ({
      name: category,
      x: held.map((point) => since(point.time_ns)),
      y: held.map((point) => point.categories[category] / unit.size),
      text: held.map((point) => bytes(point.categories[category])),
      hovertemplate: "%{text}",
      stackgroup: "all", mode: "lines", fillcolor: colour(category),
      line: { shape: "hv", width: 0, color: colour(category) },
    }));

  const spans = phases.map((span, i) => ({
    name: span.phase.replace("_", " "),
    from: since(span.start_time_ns),
    to: i + 1 < phases.length ? since(phases[i + 1].start_time_ns) : end,
  }));
  const shapes = spans.map(({ from, to }, i) => ({
    type: "rect", layer: "below", x0: from, x1: to, yref: "paper", y0: 0, y1: 1.09,
    fillcolor: PHASE_SHADES[i % 2], line: { width: 0 },
  }));
  const annotations = spans
    .filter(({ name, from, to }) => ((to - from) / end) * node.clientWidth > 5 * name.length)
    .map(({ name, from, to }) => ({
      text: name, x: (from + to) / 2, yref: "paper", y: 1, yanchor: "bottom", showarrow: false,
    }));
  const late = since(peak.time_ns) > end / 2;
  annotations.push({
    text: `<b>peak ${bytes(peak.bytes)}</b>`, x: since(peak.time_ns), y: peak.bytes / unit.size,
    ax: late ? -30 : 30, ay: -14, xanchor: late ? "right" : "left",
    arrowhead: 6, arrowwidth: 1.2, arrowcolor: colour("ink"), font: { color: colour("ink") },
  });
  return draw(node, traces, {
    height: 320, margin: { l: 72, r: 12, t: 36, b: 28 }, hovermode: "x unified", shapes, annotations,
    xaxis: { range: [0, end], ticksuffix: suffix, hoverformat: ".1f", showgrid: false, zeroline: false, ticks: "outside" },
    yaxis: {
      range: [0, (1.16 * peak.bytes) / unit.size || 1], ticksuffix: ` ${unit.name}`,
      gridcolor: colour("rule"), fixedrange: true, ticklabelstandoff: 6,
    },
  });
}

function rowOf(map, peak) {
  return Math.floor(peak.rank / map.ranks_per_row);
}

function columnOf(map, peak) {
  return Math.floor((peak.step - map.first_step) / map.steps_per_column);
}

// Returns what `describe` makes of each cell, row by row.
function gridOf(map, describe) {
  const columns = columnOf(map, { step: map.last_step }) + 1;
  const grid = Array.from({ length: rowOf(map, { rank: map.world_size - 1 }) + 1 }, () => Array(columns).fill(null));
  for (const cell of map.cells) grid[rowOf(map, cell)][columnOf(map, cell)] = describe(cell);
  return grid;
}

const excessOf = (cell) => Math.max(0, cell.peak_bytes - (cell.peer_median_bytes ?? Infinity));

// A few bytes must not span all colours, so the scale covers a twentieth of the highest peak at least.
function shadesOf(map, byExcess) {
  const sizeOf = byExcess ? excessOf : (cell) => cell.peak_bytes;
  const sizes = Float64Array.from(map.cells, sizeOf).sort();
  const span = map.cells.reduce((most, cell) => Math.max(most, cell.peak_bytes), 0) / 20;
  const most = Math.max(sizes.at(-1), span);
  const unit = unitFor(most);
  // The lowest few are those of set-up and exit.
  const least = Math.min(sizes[Math.floor(sizes.length / 16)], most - span);
  return {
    z: gridOf(map, (cell) => sizeOf(cell) / unit.size), zmin: least / unit.size, zmax: most / unit.size,
    colorbar: {
      thickness: 10, outlinewidth: 0, tickprefix: byExcess ? "+" : "", ticksuffix: ` ${unit.name}`, ypad: 0, nticks: 5,
    },
  };
}

function shadeHeatMap(node, map, byExcess) {
  const { z, ...scale } = shadesOf(map, byExcess);
  return Plotly.restyle(node, { z: [z], ...scale });
}

function describeCell(cell) {
  const text = `rank ${cell.rank}, step ${cell.step}<br><b>${bytes(cell.peak_bytes)}</b>`;
  if (!cell.peer_group) return text;
  const excess = excessOf(cell) > 0 ? `, ${bytes(excessOf(cell))} over its median peer` : "";
  return `${text}<br>${escapeMarkup(cell.peer_group)}${excess}`;
}

// Calls `open` with the cell that is clicked.
async function drawHeatMap(node, map, byExcess, open) {
  const grid = gridOf(map, (cell) => cell);
  const [rows, columns] = [grid.length, grid[0].length];
  const gap = rows <= 32 && columns <= 64 ? 2 : 0;
  const axis = (title, values) => ({
    title: { text: title, standoff: 6 }, dtick: values <= 16 ? 1 : undefined, tickformat: ",d",
    showgrid: false, zeroline: false, fixedrange: true, automargin: true,
  });

  await draw(node, [{
    type: "heatmap", ...shadesOf(map, byExcess), xgap: gap, ygap: gap,
    x0: map.first_step + (map.steps_per_column - 1) / 2, dx: map.steps_per_column,
    y0: (map.ranks_per_row - 1) / 2, dy: map.ranks_per_row,
    text: gridOf(map, describeCell),
    hovertemplate: "%{text}<extra></extra>", hoverongaps: false,
    colorscale: [[0, "#e3ebf6"], [0.45, "#f5c77e"], [0.8, "#df6439"], [1, "#8f1d2c"]],
  }], {
    height: 60 + Math.min(384, Math.max(80, 24 * rows)), margin: { l: 66, r: 8, t: 12, b: 44 },
    xaxis: axis("step", map.last_step - map.first_step + 1),
    yaxis: { ...axis("rank", map.world_size), autorange: "reversed" },
  });
  node.on("plotly_click", ({ points: [{ pointIndex: [row, column] }] }) => open(grid[row][column]));
}

// Frames the cell that has `peak`.
function markCell(node, map, peak) {
  const x0 = map.first_step + columnOf(map, peak) * map.steps_per_column - 0.5;
  const y0 = rowOf(map, peak) * map.ranks_per_row - 0.5;
  const frame = { x0, x1: x0 + map.steps_per_column, y0, y1: y0 + map.ranks_per_row };
  return Plotly.relayout(node, { shapes: [{ type: "rect", ...frame, line: { color: colour("ink"), width: 2 } }] });
}

// Returns the modules that repeat a numbered block, by their paths. Three or more blocks fold into
// one if each has over half the size of the largest, as they do on the command line.
function repeatedBlocks(sites) {
  const families = new Map();
  for (const site of sites) {
    const path = site.module.split(".");
    path.forEach((name, depth) => {
      if (!/^\d+$/.test(name)) return;
      const parent = path.slice(0, depth).join(".");
      if (!families.has(parent)) families.set(parent, new Map());
      families.get(parent).set(name, (families.get(parent).get(name) ?? 0) + site.bytes);
    });
  }
  const repeated = new Map();
  for (const [parent, sizes] of families) {
    const sorted = [...sizes].sort(([, a], [, b]) => b - a);
    const similarTo = ([, most]) => sorted.filter(([, size]) => size <= most && size > most / 2);
    const similar = sorted.slice(0, 3).map(similarTo).find((blocks) => blocks.length >= 3);
    if (!similar) continue;
    const range = [...new Set([similar.at(-1), similar[0]].map(([, size]) => bytes(size)))].join(" to ");
    repeated.set(parent, { numbers: new Set(similar.map(([name]) => name)), each: `${similar.length} times ${range}` });
  }
  return repeated;
}

// The sites as a tree: the parts of each module's path, and then the line. What is too narrow to
// see is left out, since each node takes time to draw.
function flameNodes(peak) {
  const nodes = new Map([["[]", { parent: "", label: "the peak", bytes: peak.step.peak_bytes }]]);
  const add = (path, size, details) => {
    const id = JSON.stringify(path);
    if (!nodes.has(id)) nodes.set(id, { parent: JSON.stringify(path.slice(0, -1)), bytes: 0, ...details });
    nodes.get(id).bytes += size;
  };
  const repeated = repeatedBlocks(peak.sites);
  for (const site of peak.sites) {
    const path = [];
    (site.module ? site.module.split(".") : []).forEach((name, depth, names) => {
      const blocks = repeated.get(names.slice(0, depth).join("."));
      const folds = blocks?.numbers.has(name);
      path.push(folds ? "*" : name);
      const label = path.slice(/^\d+$/.test(name) ? -2 : -1).join(".") + (folds ? ` (${blocks.each})` : "");
      add(path, site.bytes, { label, about: path.join(".") });
    });
    const about = [site.tag, site.category, site.op, path.join("."), site.library_frame && sourceLines(site)]
      .filter(Boolean).join(" · ");
    const label = site.tag || sourceLines(site).split("/").at(-1);
    add([...path, [lineKey(site)]], site.bytes, { label, category: site.category, about });
  }
  const sizes = Float64Array.from(nodes.values(), (node) => node.bytes).sort();
  const least = Math.max(peak.step.peak_bytes / 2000, sizes.at(-MAX_FLAME_NODES) ?? 0);
  return new Map([...nodes].filter(([, node]) => node.bytes >= least));
}

function drawFlameGraph(node, peak) {
  const tree = flameNodes(peak);
  const nodes = [...tree.values()];
  const levels = Math.min(10, 1 + Math.max(...[...tree.keys()].map((id) => JSON.parse(id).length)));
  return draw(node, [{
    type: "icicle", branchvalues: "total", maxdepth: levels,
    ids: [...tree.keys()].map(encodeURIComponent),
    parents: nodes.map((entry) => encodeURIComponent(entry.parent)),
    labels: nodes.map((entry) => escapeMarkup(entry.label)),
    values: nodes.map((entry) => entry.bytes),
    text: nodes.map((entry) => bytes(entry.bytes)),
    hovertext: nodes.map((entry) => escapeMarkup(entry.about ?? "")),
    // A label that does not fit is hidden, so only the wide ones have their size.
    texttemplate: nodes.map((entry) => (entry.bytes > nodes[0].bytes / 7 ? "%{label}  %{text}" : "%{label}")),
    textposition: "middle left",
    hovertemplate: "<b>%{text}</b>  %{label}<br>%{hovertext}<extra></extra>",
    marker: {
      colors: nodes.map((entry) => (entry.category ? colour(entry.category) : "#dfe4eb")),
      line: { color: "white", width: 0.6 },
    },
    tiling: { orientation: "v", flip: "y", pad: 0 }, leaf: { opacity: 1 }, pathbar: { visible: false },
  }], {
    height: 12 + 30 * levels, margin: { l: 0, r: 0, t: 10, b: 2 }, uniformtext: { minsize: 11, mode: "hide" },
  });
}

