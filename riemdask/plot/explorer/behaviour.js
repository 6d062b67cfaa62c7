// The body of the one callback of an interactive map. `widgets.py` names its arguments.
// A "row" is a position in `columns`, and a "dot" is one in `dots`, which are shuffled.
// Users' text reaches the page only as text nodes, through `element`.

const REACH = 12; // pixels from the pointer to a dot
const REACH_OF_A_TAP = 20;
const MOST_ON_CARD = 14;
const MOST_LISTED = 100;
const MOST_RINGS = 50;
const LONGEST_CELL = 200;
const identifiers = columns[0];

// Cells

function restored(text) {
  return text.replaceAll("&lt;", "<").replaceAll("&amp;", "&");
}

function spelled(number, isSingle) {
  if (Number.isNaN(number)) return "";
  for (let digits = 1; isSingle && digits < 10; digits++) {
    const short = Number(number.toPrecision(digits));
    if (Math.fround(short) === number) return String(short);
  }
  return String(number);
}

function cell(column, row) {
  const value = column.values[row];
  if (column.texts) return restored(column.texts[value]);
  return spelled(value, column.values instanceof Float32Array);
}

// For the eye. The download has every digit and letter.
function shortCell(column, row) {
  const text = cell(column, row);
  if (column !== identifiers && column.is_numeric && /\.\d{8}/.test(text) && isFinite(text)) {
    const whole = Math.trunc(Math.abs(text)).toFixed().length;
    return String(Number(Number(text).toPrecision(Math.max(6, whole + 3))));
  }
  return text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// Elements

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function valueIn(tag, column, row) {
  const text = shortCell(column, row);
  if (text === "") return element(tag, "gap", "missing");
  return element(tag, column.is_numeric && column !== identifiers ? "number" : "", text);
}

function image(row, side) {
  const { strips, per_strip, pitch, width, height } = thumbnails;
  const zoom = side / Math.max(width, height);
  const strip = element("img");
  strip.src = strips[Math.floor(row / per_strip)];
  strip.alt = "";
  strip.style.height = `${height * zoom}px`;
  strip.style.marginLeft = `${-(row % per_strip) * pitch * zoom}px`;
  const frame = element("div", "image", strip);
  frame.style.width = `${width * zoom}px`;
  return frame;
}

function details(row, shown) {
  const name = element("span", "", `${restored(identifiers.name)} `);
  const heading = element("h3", "", name, shortCell(identifiers, row));
  const pairs = shown.map((column) =>
    element("div", "", element("dt", "", restored(column.name)), valueIn("dd", column, row)),
  );
  return [heading, ...(thumbnails ? [image(row, 112)] : []), element("dl", "", ...pairs)];
}

function table(rows) {
  const heads = columns.map((column, at) =>
    element("th", at && column.is_numeric ? "number" : "", restored(column.name)),
  );
  if (thumbnails) heads.splice(1, 0, element("th", "", "image"));
  const lines = rows.map((row) => {
    const cells = columns.map((column) => valueIn("td", column, row));
    if (thumbnails) cells.splice(1, 0, element("td", "", image(row, 42)));
    return element("tr", "", ...cells);
  });
  const head = element("thead", "", element("tr", "", ...heads));
  return element("div", "scroll", element("table", "", head, element("tbody", "", ...lines)));
}

function say(where, text) {
  where.text = text && element("span", "", text).outerHTML;
}

// Pointing

function nearestDot({ x, y }, reach) {
  const across = plot.inner_width / (plot.x_range.end - plot.x_range.start);
  const up = plot.inner_height / (plot.y_range.end - plot.y_range.start);
  const { x: xs, y: ys } = dots.data;
  let nearest = null;
  let least = reach ** 2;
  for (let dot = 0; dot < xs.length; dot++) {
    const squared = ((xs[dot] - x) * across) ** 2 + ((ys[dot] - y) * up) ** 2;
    if (squared <= least) {
      nearest = dot;
      least = squared;
    }
  }
  return nearest;
}

function hideCard() {
  const host = cb_context.index.find_one(plot).el;
  host.shadowRoot.querySelector(".card")?.remove();
  return host;
}

// Not a Bokeh widget, whose every change would draw the whole map again.
function showCard(pointer) {
  const host = hideCard();
  const dot = nearestDot(pointer, REACH);
  if (dot === null) return;
  const shown = columns.slice(1, 1 + MOST_ON_CARD - (thumbnails ? 5 : 0));
  const colouring = columns[Number(colour.value)];
  if (colouring && colouring !== identifiers && !shown.includes(colouring)) {
    shown.splice(-1, 1, colouring);
  }
  const card = element("div", "card", ...details(dots.data.row[dot], shown));
  const rest = columns.length - 1 - shown.length;
  if (rest) card.append(element("p", "", `Click for ${counted(rest, "more column")}.`));
  host.shadowRoot.append(card);
  const { offsetWidth: width, offsetHeight: height } = card;
  const fitsRight = pointer.sx + 16 + width <= host.offsetWidth;
  const left = fitsRight ? pointer.sx + 16 : pointer.sx - 16 - width;
  const beside = Math.max(Math.min(pointer.sy - 20, host.offsetHeight - height), 0);
  card.style.left = `${left < 0 ? (host.offsetWidth - width) / 2 : left}px`;
  card.style.top = `${left < 0 ? pointer.sy + 16 : beside}px`;
}

function tap(pointer) {
  const dot = nearestDot(pointer, REACH_OF_A_TAP);
  dots.selected.indices = dot === null ? [] : [dot];
  say(found, "");
  showCard(pointer);
}

// Colours

function recolour() {
  const { shades, palette, legend: key } = shadings[Number(colour.value)];
  mapper.setv({ palette, high: palette.length - 0.5 });
  dots.data = { ...dots.data, shade: Uint8Array.from(dots.data.row, (row) => shades[row]) };
  legend.text = key;
}

function restoreNames() {
  if (find.placeholder) return;
  colour.options = colour.options.map(([value, label]) => [value, restored(label)]);
  find.placeholder = `${restored(identifiers.name)}, such as ${shortCell(identifiers, 0)}`;
}

// Finding

function crc32(text) {
  let sum = ~0;
  for (const byte of new TextEncoder().encode(text)) {
    sum ^= byte;
    for (let bit = 0; bit < 8; bit++) sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
  }
  return ~sum >>> 0;
}

function dotsWhere(column, matches) {
  const wanted = column.texts.map((text) => matches(restored(text).trim()));
  const rows = dots.data.row;
  return Array.from(rows.keys()).filter((dot) => wanted[column.values[rows[dot]]]);
}

// The dots that answer a query, and what to say of them.
function search(query) {
  const quoted = `“${query}”`;
  const sum = crc32(query);
  const hidden = undrawn ? undrawn.reduce((count, each) => count + Number(each === sum), 0) : 0;
  const exact = dotsWhere(identifiers, (text) => text === query);
  if (exact.length) {
    const others = hidden ? `, and ${hidden.toLocaleString("en")} more not drawn` : "";
    return [exact, `Found ${counted(exact.length, "row")}${others}.`];
  }
  if (hidden) return [[], `${quoted} is in the data, but not in the drawn sample.`];
  const drawn = counted(dots.data.row.length, "row");
  const absent = undrawn
    ? `No row has the identifier ${quoted}.`
    : `${quoted} is not among the ${drawn} that are drawn, of ${n_rows.toLocaleString("en")}.`;
  // A number is no part of another, and is in many columns by chance.
  const isWord = !isFinite(query);
  const lower = query.toLowerCase();
  const isSame = (text) => text.toLowerCase() === lower;
  const holds = (text) => text.toLowerCase().includes(lower);
  for (const matches of isWord ? [isSame, holds] : []) {
    for (const column of columns.filter((each) => each.texts && !each.is_numeric)) {
      const some = dotsWhere(column, matches);
      const where = `${restored(column.name)}, in ${counted(some.length, "row")}`;
      if (some.length) return [some, `${absent} It occurs under ${where}.`];
    }
  }
  return [[], absent];
}

function bringIntoView(dot) {
  for (const axis of ["x", "y"]) {
    const range = plot[`${axis}_range`];
    const place = dots.data[axis][dot];
    const half = (range.end - range.start) / 2;
    if (place < range.start || place > range.end) {
      range.setv({ start: place - half, end: place + half });
    }
  }
}

function findRows() {
  const query = find.value.trim();
  const [some, message] = query ? search(query) : [[], ""];
  const placed = some.filter((dot) => !Number.isNaN(dots.data.x[dot]));
  const lost = some.length - placed.length;
  say(found, lost ? `${message} No place on the map for ${counted(lost, "row")}.` : message);
  dots.selected.indices = some;
  if (placed.length) bringIntoView(placed[0]);
}

// Selections

function selectedDots() {
  return Array.from(dots.selected.indices).sort((a, b) => dots.data.row[a] - dots.data.row[b]);
}

function listSelection() {
  const some = selectedDots();
  const rows = some.slice(0, MOST_LISTED).map((dot) => dots.data.row[dot]);
  const ringed = some.length <= MOST_RINGS ? some : [];
  rings.data = { x: ringed.map((d) => dots.data.x[d]), y: ringed.map((d) => dots.data.y[d]) };
  download.disabled = !some.length;
  const sample = dots.data.row.length < n_rows ? ", of those that are drawn" : "";
  const cut = some.length > rows.length ? ` The first ${rows.length} are listed.` : "";
  say(status, some.length ? `${counted(some.length, "row")} selected${sample}.${cut}` : hint);
  if (rows.length === 1) {
    listing.text = element("div", "one", ...details(rows[0], columns.slice(1))).outerHTML;
  } else {
    listing.text = rows.length ? table(rows).outerHTML : "";
  }
}

// A leading apostrophe keeps a spreadsheet from running the cell as a formula.
function csvCell(text, isNumeric) {
  const isNumber = isNumeric && /^[+-]?([\d.,]+(e[+-]?\d+)?|inf|infinity)$/i.test(text);
  const safe = !isNumber && /^\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function downloadSelection() {
  const names = columns.map((column) => restored(column.name));
  for (let name of axes.map(restored)) {
    while (names.includes(name)) name += "_";
    names.push(name);
  }
  const lines = selectedDots().map((dot) => [
    ...columns.map((column) => csvCell(cell(column, dots.data.row[dot]), column.is_numeric)),
    ...axes.map((_, at) => spelled(dots.data[at ? "y" : "x"][dot], false)),
  ]);
  lines.unshift(names.map((name) => csvCell(name, false)));
  const text = lines.map((cells) => `${cells.join(",")}\r\n`);
  const link = element("a");
  link.href = URL.createObjectURL(new Blob(text, { type: "text/csv;charset=utf-8" }));
  link.download = "selected-rows.csv";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// Events

const event = cb_obj.event_name;
if (cb_obj === hover) showCard(cb_data.geometry);
else if (cb_obj === plot) restoreNames();
else if (cb_obj === colour) recolour();
else if (cb_obj === dots.selected) listSelection();
else if (cb_obj === find || event === "value_submit") findRows();
else if (event === "tap") tap(cb_obj);
else if (event === "button_click") downloadSelection();
else if (event === "selectiongeometry") say(found, "");
else hideCard();
