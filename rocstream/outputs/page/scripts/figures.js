// Plotly figures in the page's theme, each with its values in a table beneath it.

const dark = matchMedia("(prefers-color-scheme: dark)");
// On a touch screen a drag across a figure has to scroll the page.
const touch = matchMedia("(pointer: coarse)").matches;

class Figure {
  // `onPoint` is told of each point that is clicked.
  constructor(box, onPoint) {
    box.append(byId("figure").content.cloneNode(true));
    [this.plot, this.details, this.values] = box.querySelectorAll(".plot, details, .values");
    this.onPoint = onPoint;
    this.details.ontoggle = () => this.showValues();
    this.resizes = new ResizeObserver(() => this.plot.data && this.plot.offsetParent && Plotly.Plots.resize(this.plot));
    this.resizes.observe(this.plot);
  }

  // Zoom and hidden curves last until the `subject` or the meaning of the axis changes.
  show(figure, subject) {
    const content = JSON.stringify([figure, subject, dark.matches, narrow.matches]);
    if (content === this.content) return;
    const isNew = !this.content;
    Object.assign(this, { figure, content });
    const { data, layout } = structuredClone(figure); // Plotly writes into what it is given
    const hasToolbar = !narrow.matches && !touch;
    if (hasToolbar) layout.margin.r = 28;
    const uirevision = subject + layout.xaxis.title.text;
    const config = {
      displaylogo: false,
      showTips: false,
      displayModeBar: hasToolbar && "hover",
      modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    };
    this.plot.classList.toggle("crowded", data.filter((trace) => trace.showlegend !== false).length > 7);
    Plotly.react(this.plot, data, { ...layout, ...theme(), uirevision }, config);
    if (isNew) this.plot.on("plotly_click", ({ points }) => this.onPoint(points[0]));
    this.showValues();
  }

  showValues() {
    const traces = this.figure.data.filter((trace) => trace.meta);
    this.details.hidden = !traces.length;
    const isDated = this.figure.layout.xaxis.type === "date";
    if (this.details.open) fill(this.values, ...traces.map((trace) => valuesTable(trace, isDated)));
  }

  remove() {
    this.resizes.disconnect();
    Plotly.purge(this.plot);
  }
}

function theme() {
  const style = getComputedStyle(document.body);
  const colour = (name) => style.getPropertyValue(name);
  const font = { family: style.fontFamily, size: 11, color: colour("--muted") };
  return {
    font,
    paper_bgcolor: colour("--card"),
    plot_bgcolor: colour("--card"),
    hoverlabel: { bgcolor: colour("--card"), font: { ...font, size: 12, color: colour("--text") } },
    modebar: { orientation: "v", bgcolor: "transparent", color: font.color, activecolor: colour("--accent") },
    dragmode: touch ? false : "zoom",
  };
}

function valuesTable(trace, isDated) {
  const text = (attribute, value) => {
    if (attribute === "x" && isDated) return `${new Date(value).toISOString().slice(0, 19)}Z`;
    if (typeof value === "number") return value.toLocaleString("en", { maximumFractionDigits: 4 });
    return value.replaceAll("<br>", ", ");
  };
  const cells = (row) => Object.values(trace.meta).map((attribute) => text(attribute, trace[attribute][row]));
  // A name has been escaped for Plotly, so that it holds entities and no tags.
  const name = new DOMParser().parseFromString(trace.name, "text/html").body.textContent;
  return plainTable(Object.keys(trace.meta), [...trace.y.keys()].map(cells), name);
}
