// These functions list tensors, each with its shape and its whole stack. page.js calls them on the
// browser's main thread, and lends them the functions that make elements, so names from the user's
// program only ever become text.

function shapeLabel({ dtype, shape, shape_from_step: step }) {
  if (!dtype) return element("span.note", "shape not known");
  const label = element("code", `${dtype}[${shape.join(", ")}]`);
  return element("span", label, step !== undefined && element("span.note", ` as in step ${step}`));
}

function stackLabel({ site, stack }) {
  if (stack.length === 0) return sourceLineLabel(site);
  const frames = stack.map((frame) =>
    element("li", element("code", `${frame.file.split("-packages/").at(-1)}:${frame.line}`), element("span.note", ` ${frame.function}`)));
  return element("details", element("summary", sourceLineLabel(site)), element("ol.stack", ...frames));
}

// A row may stand for several equal tensors, which its site counts.
function tensorsTable(tensors) {
  const rows = tensors.map((tensor) => {
    const times = Number(tensor.site.allocations);
    return element("tr",
      element("td.number", times > 1 && `${times.toLocaleString("en")} times `, bytes(tensor.bytes)),
      element("td", categoryLabel(tensor.category)),
      element("td.shape", shapeLabel(tensor)),
      element("td.note", [tensor.name, tensor.site.op].filter(Boolean).join(" · ")),
      element("td", stackLabel(tensor)));
  });
  return element("table.tensors", ...rows);
}

function showTensors(peak, tensors) {
  const note = `Of ${nameOf(peak)}. Click a line to see the whole stack.`;
  $("tensors-note").replaceChildren(...(tensors ? [note] : noteOnOmitted("the tensors", peak)));
  $("tensors").replaceChildren(tensorsTable(tensors ?? []));
}
