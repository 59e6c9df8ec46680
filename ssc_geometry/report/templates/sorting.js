// A click on a heading sorts its table. Without scripts the rows stay worst first.
for (const table of document.querySelectorAll(".sortable table")) {
  const headings = [...table.tHead.rows[0].cells];
  const inWords = new Intl.Collator("en", { numeric: true }).compare;
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[column].textContent;
      const number = (row) => parseFloat(text(row).replaceAll(",", "")) || 0;
      const order = heading.classList.contains("words")
        ? (a, b) => inWords(text(a), text(b))
        : (a, b) => number(a) - number(b);
      const rows = [...table.tBodies[0].rows].sort((a, b) => sign * order(a, b));
      table.tBodies[0].replaceChildren(...rows);
    });
  });
}
