// Choosing a threshold: for a goal, or as a point of the curves. chooser.py describes the data.

const BY_HAND = "A point of the curve";

class Chooser {
  // `onChoice` is called when the threshold has changed.
  constructor(box, onChoice) {
    box.append(byId("chooser").content.cloneNode(true));
    const controls = box.querySelectorAll("select, [type=range], [readonly], button, [role=status], .rates");
    [this.goal, this.slider, this.field, this.button, this.message, this.rates] = controls;
    this.onChoice = onChoice;
    this.goal.onchange = () => this.pick(this.goal.value === BY_HAND ? this.slider.value : null);
    this.slider.oninput = () => this.pick(this.slider.value);
    this.button.onclick = () => {
      this.field.select();
      // The newer clipboard interface is missing on plain HTTP, which is how most services are reached.
      fill(this.message, document.execCommand("copy") ? "Copied." : "Copy the selected text.");
    };
  }

  show(data, subject) {
    this.data = data;
    fill(this.goal, ...[...Object.keys(data.goals), BY_HAND].map((name) => new Option(name)));
    if (subject !== this.subject && this.picked) this.goal.selectedIndex = 0;
    if (this.goal.value !== BY_HAND) this.picked = null;
    this.subject = subject;
    this.draw();
  }

  // A point that was picked keeps its threshold and its counts, while a goal's follow the events.
  pick(index) {
    this.picked = index === null ? null : this.ratesAt(this.data.points[index]);
    if (this.picked) this.goal.value = BY_HAND;
    fill(this.message);
    this.draw();
    this.onChoice();
  }

  get chosen() {
    return this.picked ?? this.ratesAt(this.data.goals[this.goal.value]);
  }

  ratesAt(point) {
    if (!point) return null;
    const [threshold, tp, fp] = point;
    const [, positives, negatives] = this.data.points.at(-1);
    const [fn, tn] = [positives - tp, negatives - fp];
    const rates = {
      recall: tp / positives,
      precision: tp / (tp + fp),
      "false positive rate": fp / negatives,
      F1: (2 * tp) / (2 * tp + fp + fn),
      "share flagged": (tp + fp) / (positives + negatives),
    };
    const counts = { "true positives": tp, "false positives": fp, "false negatives": fn, "true negatives": tn };
    return { threshold, rates, counts };
  }

  draw() {
    const { points, in_use } = this.data;
    const { chosen } = this;
    const threshold = chosen?.threshold ?? "No threshold meets this goal";
    if (this.field.value !== threshold) this.field.value = threshold;
    this.button.disabled = !chosen;
    this.slider.max = points.length - 1;
    this.slider.value = points.findIndex(([text]) => text === threshold || Number(text) <= Number(threshold));
    this.slider.ariaValueText = threshold;

    const columns = [this.ratesAt(in_use), chosen];
    const rate = (value) => (isNaN(value) ? "-" : value.toFixed(4));
    const count = (value) => value?.toLocaleString("en", { maximumFractionDigits: 2 }) ?? "-";
    const { rates, counts } = this.ratesAt(points.at(-1));
    const rows = [
      ...Object.keys(rates).map((name) => [name, ...columns.map((column) => rate(column?.rates[name]))]),
      ...Object.keys(counts).map((name) => [name, ...columns.map((column) => count(column?.counts[name]))]),
    ];
    fill(this.rates, plainTable(["", in_use ? `in use: ${in_use[0]}` : "in use", "chosen"], rows));
  }

  // The curve's figure with the chosen point marked on it.
  marked(figure, curve) {
    const rates = this.chosen?.rates;
    if (!rates) return figure;
    const [x, y] = curve === "roc" ? [rates["false positive rate"], rates.recall] : [rates.recall, rates.precision];
    const marker = { symbol: "circle-open", size: 17, color: "#8a919c", line: { width: 2 } };
    const mark = { uid: "chosen", name: "chosen", x: [x], y: [y], mode: "markers", marker, hoverinfo: "skip" };
    return { ...figure, data: [...figure.data, { ...mark, cliponaxis: false }] };
  }
}
