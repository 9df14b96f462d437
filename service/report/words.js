// These functions format sizes, counts, ranks and source lines in the same way as the command line.
//
// `rankmem report` joins words.js, charts.js, segments.js, peers.js, tensors.js and page.js, in that order,
// into one module of the page. Each file can therefore use the names of the others without importing them.
// These functions keep no state, and run on the browser's main thread.

const KIB = 1024;

function bytes(size) {
  const kib = size / KIB;
  if (kib < 1) return `${size} B`;
  const [unit, name, digits] =
    kib < 1023.95 ? [1, "KiB", 1] : kib < 1023.95 * KIB ? [KIB, "MiB", 1] : [KIB * KIB, "GiB", 2];
  // toFixed rounds a half up, and C++ rounds it to even.
  const scaled = (kib / unit) * 10 ** digits;
  const rounded = scaled % 2 === 0.5 ? Math.floor(scaled) : Math.round(scaled);
  return `${(rounded / 10 ** digits).toFixed(digits)} ${name}`;
}

function change(size) {
  return size === 0 ? "" : (size > 0 ? "+" : "−") + bytes(Math.abs(size));
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

// Such as `ranks 0-3, 7`.
function ranks(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const shown = runs.slice(0, 8).map(([from, to]) => (from === to ? from : `${from}-${to}`));
  const rest = runs.length > shown.length ? `, … (${numbers.length} in all)` : "";
  return `${numbers.length === 1 ? "rank" : "ranks"} ${shown.join(", ")}${rest}`;
}

// A site's line, with the last two parts of its path.
function sourceLine(site) {
  return site.file ? `${site.file.split("/").slice(-2).join("/")}:${site.line}` : "(not known)";
}

// The same, followed by the line of the library that it has called.
function sourceLines(site) {
  return [site, site.library_frame].filter(Boolean).map(sourceLine).join(" → ");
}

// Tells apart the sites that `sourceLines` and their categories and tags show differently.
function lineKey({ file, line, library_frame: library, category, tag }) {
  return JSON.stringify([file, line, library?.file, library?.line, category, tag]);
}

function failedRequest({ bytes: size, reading }) {
  return reading?.library ? `${reading.library} ran out of memory` : `A request for ${bytes(size)} failed`;
}

function survival(failure) {
  return failure.recovered ? ", which the rank survived" : "";
}

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

