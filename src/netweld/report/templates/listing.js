const collator = new Intl.Collator("en", { numeric: true });

for (const listing of document.querySelectorAll(".listing")) {
  const filter = listing.querySelector("input");
  const more = listing.querySelector("button");
  const body = listing.querySelector("tbody");
  const rows = [...body.rows].map((element) => {
    const cells = [...element.cells].map((cell) => cell.textContent.trim());
    return { element, cells, text: cells.join(" ").toLowerCase() };
  });
  let limit = Number(listing.dataset.step);
  const headers = [...listing.querySelectorAll("thead th")];
  headers[0].ariaSort = "ascending";

  function refresh() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const matches = rows.filter((row) => words.every((word) => row.text.includes(word)));
    const shown = new Set(matches.slice(0, limit));
    for (const row of rows) row.element.hidden = !shown.has(row);
    listing.querySelector("output").value = `${shown.size} of ${matches.length} rows`;
    more.hidden = shown.size === matches.length;
  }

  // Measurements sort largest first; a second click reverses any order.
  function sortBy(column) {
    const isNumber = headers[column].classList.contains("number");
    const order = headers[column].ariaSort;
    const descends = order ? order === "ascending" : isNumber && column > 0;
    const value = (text) => parseFloat(text) || 0;
    const compare = isNumber ? (a, b) => value(a) - value(b) : collator.compare;
    rows.sort((a, b) => compare(a.cells[column], b.cells[column]) * (descends ? -1 : 1));
    for (const header of headers) header.ariaSort = null;
    headers[column].ariaSort = descends ? "descending" : "ascending";
    body.replaceChildren();
    for (const row of rows) body.append(row.element);
    refresh();
  }

  filter.addEventListener("input", refresh);
  more.addEventListener("click", () => {
    limit *= 4;
    refresh();
  });
  for (const header of headers) {
    header.addEventListener("click", () => sortBy(header.cellIndex));
    header.addEventListener("keydown", (event) => event.key === "Enter" && header.click());
  }
  refresh();
}
