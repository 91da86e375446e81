// The cards that views.py describes. Each keeps its section, and what a reader did there.

const main = document.querySelector("main");
const cards = new Map();

// A date would otherwise break across lines at its hyphens.
function paragraph(name, text) {
  const part = (words, place) => (place % 2 ? element("time", {}, words) : words);
  return text && element("p", { class: name }, ...text.split(/(\d{4}-\d\d-\d\d(?:T[\d:]+Z)?)/).map(part));
}

function notice({ tone, heading, text, facts = [], step, links = [], accept, command }) {
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  const actions = links.map(([name, series]) => element("a", { href: address(series) }, name));
  if (accept) actions.push(element("button", { "data-accept": JSON.stringify(accept) }, "Accept as the new normal"));
  return element(
    "article",
    { class: `notice ${tone}` },
    element("h2", {}, heading),
    paragraph("sentence", text),
    command && element("pre", {}, command.replace("{here}", new URL(".", location))),
    facts.length && element("dl", {}, ...facts.map(fact)),
    paragraph("step", step),
    actions.length && element("p", { class: "actions" }, ...actions),
  );
}

function tile({ label, value, detail, tone }) {
  const lines = Object.entries({ label, value, detail }).map(([name, text]) => paragraph(name, text));
  return element("div", { class: `tile ${tone}` }, ...lines);
}

class Card {
  constructor(id) {
    [this.head, this.body, this.foot] = ["head", "body", "foot"].map((name) => element("div", { class: name }));
    this.section = element("section", { id }, this.head, this.body, this.foot);
  }

  show(data, chosen) {
    const { title, caption, up, text, notices = [], notes = [], tiles, reason, footnote } = data;
    const back = up && element("a", { href: address(up) }, "Back to the whole model");
    fill(
      this.head,
      title && element("hgroup", {}, element("h2", {}, title), paragraph("caption", caption), back),
      paragraph("text", text),
      ...notices.map(notice),
      ...notes.map((note) => paragraph("note", note)),
      tiles && element("div", { class: "tiles" }, ...tiles.map(tile)),
    );
    fill(this.foot, paragraph("reason", reason), paragraph("footnote", footnote));

    const subject = JSON.stringify(chosen);
    if (data.table) this.hold(Listing).show(data.table, chosen);
    else if (data.chooser) this.hold(Chooser, showCurves).show(data.chooser, subject);
    else if (data.figure) this.hold(Figure, pickPoint).show(withChoice(data), subject);
    else this.release();
    Object.assign(this, { data, chosen });
  }

  hold(Widget, callback) {
    return (this.widget ??= new Widget(this.body, callback));
  }

  release() {
    this.widget?.remove?.();
    this.widget = null;
    this.body.replaceChildren();
  }
}

const chooser = () => cards.get("threshold")?.widget;
const CURVES = ["roc", "pr"];

function withChoice({ id, figure }) {
  return CURVES.includes(id) && chooser() ? chooser().marked(figure, id) : figure;
}

function showCurves() {
  for (const card of CURVES.map((id) => cards.get(id))) card.show(card.data, card.chosen);
}

function pickPoint({ data, pointIndex }) {
  if (data.uid === `curve-${chooser()?.data.curve}`) chooser().pick(pointIndex);
}

function showCards(wanted, chosen) {
  for (const [id, card] of cards) {
    if (wanted.some((data) => data.id === id)) continue;
    card.release();
    card.section.remove();
    cards.delete(id);
  }
  wanted.forEach(({ id, span }, index) => {
    if (!cards.has(id)) cards.set(id, new Card(id));
    const { section } = cards.get(id);
    section.dataset.span = span ?? 1;
    if (main.children[index] !== section) main.insertBefore(section, main.children[index] ?? null);
  });
  // The curves mark the chosen threshold, so its card goes first.
  const inOrder = [...wanted].sort((a, b) => (b.id === "threshold") - (a.id === "threshold"));
  for (const data of inOrder) cards.get(data.id).show(data, chosen);
}
