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
  let sortedBy = null;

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
    const isNumber = rows[0].element.cells[column].classList.contains("number");
    const value = (row) => parseFloat(row.cells[column]) || 0;
    if (sortedBy === column) rows.reverse();
    else if (isNumber) rows.sort((a, b) => (value(b) - value(a)) * (column ? 1 : -1));
    else rows.sort((a, b) => collator.compare(a.cells[column], b.cells[column]));
    sortedBy = column;
    body.replaceChildren();
    for (const row of rows) body.append(row.element);
    refresh();
  }

  filter.addEventListener("input", refresh);
  more.addEventListener("click", () => {
    limit *= 4;
    refresh();
  });
  for (const header of listing.querySelectorAll("thead th")) {
    header.addEventListener("click", () => sortBy(header.cellIndex));
    header.addEventListener("keydown", (event) => event.key === "Enter" && header.click());
  }
  refresh();
}
