// Sorts, filters and shortens the tables. Without it the page is complete, in its first order.
// The view is kept in the address, so that it can be reloaded, shared and gone back to.
"use strict";

const ROWS_AT_ONCE = 100;
const FIELDS = ["task", "prior", "method"];
const form = document.getElementById("filters");
const collator = new Intl.Collator("en", { numeric: true });
const views = [...document.querySelectorAll("table.sortable")].map(prepare);
let isTyping = false;

// "CIFAR-10" and "cifar10" are the same word, and brackets and commas only part words.
function plain(text) {
  return text.toLowerCase().replace(/[-_]/g, "").replace(/[(),:]/g, " ");
}

function prepare(table, number) {
  const section = table.matches(".filtered") ? table.closest("section") : null;
  const more = Object.assign(document.createElement("button"), { type: "button", className: "more" });
  const rows = [...table.tBodies[0].rows].map((element) => ({
    element,
    fields: { ...section?.dataset, ...element.dataset },
    text: plain(`${section?.dataset.title} ${element.dataset.prior} ${element.dataset.method} ${[...element.cells[0].childNodes].map((node) => node.textContent).join(" ")}`),
  }));
  const view = { key: `sort-${section?.id ?? number}`, table, section, more, rows, limit: ROWS_AT_ONCE };
  table.parentElement.after(more);
  more.addEventListener("click", () => {
    view.limit += 5 * ROWS_AT_ONCE;
    showAll();
  });
  for (const button of table.tHead.querySelectorAll("button")) {
    const heading = button.parentElement;
    button.addEventListener("click", () => {
      const direction = heading.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
      change(view.key, `${heading.cellIndex}-${direction}`);
    });
  }
  return view;
}

function change(key, value) {
  const address = new URL(location.href);
  if (value) address.searchParams.set(key, value);
  else address.searchParams.delete(key);
  // A word that is being typed makes one step of the history, and not one for each letter.
  history[isTyping && key === "q" ? "replaceState" : "pushState"](null, "", address);
  isTyping = key === "q";
  showAll();
}

// A test for each filter. A row needs every word, but only one of the words that name priors.
function rowTests(query) {
  const tests = FIELDS.filter((field) => query.get(field)).map((field) => (row) => row.fields[field] === query.get(field));
  const words = plain(query.get("q") ?? "").split(/\s+/).filter(Boolean);
  const priors = words.filter((word) => [...form.elements.prior.options].some((option) => plain(option.value) === word));
  if (priors.length) tests.push((row) => priors.some((word) => row.text.includes(word)));
  for (const word of words.filter((each) => !priors.includes(each))) tests.push((row) => row.text.includes(word));
  return tests;
}

function sorted(view, order) {
  const [column, direction] = (order ?? "").split("-");
  const headings = [...view.table.tHead.rows[0].cells];
  for (const heading of headings) heading.removeAttribute("aria-sort");
  const heading = headings[parseInt(column)];
  if (!heading || !["ascending", "descending"].includes(direction)) return view.rows;
  heading.setAttribute("aria-sort", direction);
  const sign = direction === "ascending" ? 1 : -1;
  const cell = (row) => row.element.cells[heading.cellIndex];
  if (!heading.matches(".number")) {
    return [...view.rows].sort((a, b) => sign * collator.compare(cell(a).textContent, cell(b).textContent));
  }
  // Cells without a value go last in either direction.
  const value = (row) => parseFloat(cell(row).dataset.value);
  return [...view.rows].sort((a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0);
}

// Returns how many of the table's rows pass the filters, or 0 if they do not apply to it.
function show(view, query, tests) {
  const rows = sorted(view, query.get(view.key)).filter((row) => !view.section || tests.every((test) => test(row)));
  view.table.tBodies[0].replaceChildren(...rows.slice(0, view.limit).map((row) => row.element));
  view.more.hidden = rows.length <= view.limit;
  view.more.textContent = `Show more (${rows.length - view.limit} left)`;
  if (!view.section) return 0;
  const link = document.querySelector(`[data-follows="${view.section.id}"]`);
  for (const element of [view.section, link]) if (element) element.hidden = !rows.length;
  return rows.length;
}

function showAll() {
  const query = new URLSearchParams(location.search);
  const tests = form ? rowTests(query) : [];
  const count = views.reduce((total, view) => total + show(view, query, tests), 0);
  if (!form) return;
  for (const name of ["q", ...FIELDS]) {
    const wanted = query.get(name) ?? "";
    if (form.elements[name].value !== wanted) form.elements[name].value = wanted;
  }
  for (const part of document.querySelectorAll(".part")) part.hidden = !part.querySelector("section:not([hidden])");
  document.getElementById("matches").value = tests.length ? `${count} matching` : "";
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", (event) => change(event.target.name, event.target.value));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => {
    history.pushState(null, "", location.pathname);
    isTyping = false;
    showAll();
  });
  // A link to a table that the filters hide lifts them.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (link && document.getElementById(link.hash.slice(1))?.hidden) link.search = "";
  });
}
addEventListener("popstate", () => {
  isTyping = false;
  showAll();
});
showAll();
