// Sorts, filters and shortens the tables. Without it the page is complete, in its first order.
"use strict";

const ROWS_AT_ONCE = 100;
const filter = document.getElementById("filter");
const views = [...document.querySelectorAll("table.sortable")].map(prepare);

function prepare(table) {
  const section = table.matches(".filtered") ? table.closest("[data-filter]") : null;
  const more = Object.assign(document.createElement("button"), { type: "button", className: "more" });
  const rows = [...table.tBodies[0].rows].map((element) => ({
    element,
    text: `${section?.dataset.filter} ${element.cells[0].textContent}`.toLowerCase(),
  }));
  const view = { table, section, more, rows, limit: ROWS_AT_ONCE };
  table.parentElement.after(more);
  more.addEventListener("click", () => {
    view.limit += 5 * ROWS_AT_ONCE;
    show(view);
  });
  for (const button of table.tHead.querySelectorAll("button")) {
    button.addEventListener("click", () => sort(view, button.parentElement));
  }
  return view;
}

function sort(view, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = heading.matches(".number");
  const order = new Intl.Collator("en", { numeric: true });
  for (const row of view.rows) {
    const cell = row.element.cells[heading.cellIndex];
    row.key = numeric ? parseFloat(cell.dataset.value) : cell.textContent;
  }
  // Cells without a value go last in either direction.
  view.rows.sort((a, b) =>
    numeric ? isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) || 0 : sign * order.compare(a.key, b.key),
  );
  show(view);
}

function show(view) {
  const words = view.section && filter ? filter.value.toLowerCase().split(/\s+/) : [];
  const matching = view.rows.filter((row) => words.every((word) => row.text.includes(word)));
  view.table.tBodies[0].replaceChildren(...matching.slice(0, view.limit).map((row) => row.element));
  view.more.hidden = matching.length <= view.limit;
  view.more.textContent = `Show more (${matching.length - view.limit} left)`;
  if (!view.section) return 0;
  const card = document.querySelector(`[data-follows="${view.section.id}"]`);
  for (const part of [view.section, card]) if (part) part.hidden = !matching.length;
  return matching.length;
}

function showAll() {
  const count = views.reduce((total, view) => total + show(view), 0);
  if (filter) document.getElementById("matches").value = filter.value ? `${count} matching` : "";
}

if (filter) {
  filter.parentElement.hidden = false;
  filter.addEventListener("input", showAll);
}
showAll();
