// Tables that can be sorted and searched, and that begin with their first few rows.

const FIRST_ROWS = narrow.matches ? 4 : 10;
const ALARMING = new Set(["incident", "ongoing", "failed"]);
const collator = new Intl.Collator("en", { numeric: true });

function plainTable(columns, rows, caption) {
  const header = element("tr", {}, ...columns.map((name) => element("th", { scope: "col" }, name)));
  const line = ([name, ...cells]) =>
    element("tr", {}, element("th", { scope: "row" }, name), ...cells.map((text) => element("td", {}, text)));
  const parts = [element("thead", {}, header), element("tbody", {}, ...rows.map(line))];
  return element("table", {}, caption && element("caption", {}, caption), ...parts);
}

class Listing {
  constructor(box) {
    box.append(byId("listing").content.cloneNode(true));
    [this.search, this.table, this.more] = box.querySelectorAll("input, table, .more");
    this.sorted = null; // the name of a column, and 1 or -1
    this.places = new Map(); // where each row stood last time, by its first cell
    this.all = false;
    this.search.oninput = () => this.draw();
    this.more.onclick = () => {
      this.all = !this.all;
      this.draw();
    };
    this.table.onclick = ({ target }) => {
      if (target.matches("thead button")) this.sortBy(target.value);
    };
  }

  // A third click on a column goes back to the first order.
  sortBy(column) {
    if (this.sorted?.column !== column) this.sorted = { column, sign: 1 };
    else this.sorted = this.sorted.sign > 0 ? { column, sign: -1 } : null;
    this.draw();
  }

  show(data, chosen) {
    Object.assign(this, { data, chosen });
    // Rows must not trade places under someone who is about to open one.
    this.draw(data.links.length > 0 && this.table.matches(":hover, :focus-within"));
  }

  order(steady) {
    const { columns, words, rows } = this.data;
    const order = [...rows.keys()];
    const place = (row) => this.places.get(rows[row][0]) ?? rows.length;
    if (steady) return order.sort((a, b) => place(a) - place(b));
    const column = columns.indexOf(this.sorted?.column);
    if (column < 0) return order;
    const { sign } = this.sorted;
    if (words[column]) return order.sort((a, b) => sign * collator.compare(rows[a][column], rows[b][column]));
    const numbers = rows.map((row) => parseFloat(row[column].replaceAll(",", "")));
    return order.sort((a, b) => isNaN(numbers[a]) - isNaN(numbers[b]) || sign * (numbers[a] - numbers[b]));
  }

  draw(steady = false) {
    const { columns, words, rows } = this.data;
    const order = this.order(steady);
    this.places = new Map(order.map((row, place) => [rows[row][0], place]));
    this.search.hidden = rows.length <= FIRST_ROWS && !this.search.value;
    const wanted = this.search.value.trim().toLowerCase();
    const matches = (text, column) => words[column] && text.toLowerCase().includes(wanted);
    const found = order.filter((row) => !wanted || rows[row].some(matches));
    const shown = this.all ? found : found.slice(0, FIRST_ROWS);
    const header = element("tr", {}, ...columns.map((name, column) => this.heading(name, words[column])));
    fill(this.table, element("thead", {}, header), element("tbody", {}, ...shown.map((row) => this.line(row))));
    this.more.hidden = found.length <= FIRST_ROWS;
    fill(this.more, this.all ? "Show fewer" : `Show all ${found.length.toLocaleString("en")}`);
  }

  heading(name, isWords) {
    const direction = this.sorted?.column === name && (this.sorted.sign > 0 ? "ascending" : "descending");
    const attributes = { scope: "col", class: isWords && "words", "aria-sort": direction };
    return element("th", attributes, element("button", { value: name }, name));
  }

  line(row) {
    const { columns, words, rows, links } = this.data;
    const link = links[row];
    const cells = rows[row].map((text, column) => {
      const classes = [words[column] && "words", ALARMING.has(text) && "alarm"].filter(Boolean).join(" ");
      if (column > 0) return element("td", { class: classes, "data-column": columns[column] }, text);
      const name = link ? element("a", { href: address(link) }, text) : text;
      return element("th", { scope: "row", class: classes }, name);
    });
    const isChosen = link && Object.entries(link).every(([part, name]) => this.chosen[part] === name);
    return element("tr", { "aria-current": Boolean(isChosen) }, ...cells);
  }
}
