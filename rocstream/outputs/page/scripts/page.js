// Finds the view for the address, in the file itself or at the service, and shows it.

const POLL_MS = 2000;
const TIMEOUT_MS = 15000;
const PARTS = ["model", "field", "segment", "class", "window"];

const selects = [...document.querySelectorAll("nav select")];
const title = document.title;
const stored = byId("views") && (await unpacked(byId("views").textContent));

let view = null;
let updatedAt = null;
let requests = 0;
let timer;

function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (char) => char.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Each part narrows the views down, unless none has it.
function storedView(asked) {
  let views = stored.views;
  for (const part of PARTS) {
    const matching = views.filter(({ chosen }) => chosen[part] === asked[part]);
    if (matching.length) views = matching;
  }
  if (views[0].chosen.segment !== asked.segment) return storedView({ ...asked, field: undefined, segment: undefined });
  const part = (index) => stored.parts[index];
  return { ...views[0], options: part(views[0].options), cards: views[0].cards.map(part) };
}

async function fetchedView(asked) {
  // The page opens on a model with an incident and a window with enough events, and stays there.
  const { model, window } = view?.chosen ?? {};
  const query = new URLSearchParams({ ...(model && { model, window }), ...asked });
  const reply = await fetch(`view.json?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  return reply.json();
}

function unknownPart() {
  const asked = choice();
  const part = PARTS.find((name) => name !== "field" && name in asked && asked[name] !== view.chosen[name]);
  return part && view.chosen.model && `There is no ${part} “${asked[part]}” here, so another is shown.`;
}

function show() {
  for (const select of selects) {
    const options = view.options[select.name] ?? [];
    select.parentElement.hidden = options.length < (select.name === "window" ? 1 : 2);
    fill(select, ...options.map((name) => new Option(name, name)));
    if (select.value !== view.chosen[select.name]) select.value = view.chosen[select.name];
  }
  document.title = view.incidents ? `(${view.incidents}) ${title}` : title;
  fill(byId("status"), view.status);
  const notes = { id: "notes", span: 3, notes: [unknownPart(), ...view.notes].filter(Boolean) };
  const [lead, ...rest] = view.cards;
  showCards([lead, ...(notes.notes.length ? [notes] : []), ...rest], view.chosen);
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden && view) return;
  const request = ++requests;
  const next = stored ? storedView(choice()) : await fetchedView(choice()).catch(() => null);
  if (request !== requests) return; // a newer choice has overtaken this one
  if (!stored) timer = setTimeout(refresh, POLL_MS);
  const since = updatedAt ? ` These numbers are from ${updatedAt.toISOString().slice(11, 19)} UTC.` : "";
  fill(byId("problem"), !next && `The server cannot be reached.${since}`);
  if (!next) return;
  [view, updatedAt] = [next, new Date()];
  show();
}

for (const select of selects) {
  select.onchange = () => {
    const { window, ...series } = view.chosen;
    const isWindow = select.name === "window";
    location.hash = isWindow ? new URLSearchParams({ ...series, window: select.value }) : address({ model: select.value });
  };
}
main.onclick = ({ target, detail: clicks }) => {
  if (target.dataset.accept) askToAccept(JSON.parse(target.dataset.accept), refresh);
  // With the keyboard the link keeps the focus, and so has to stay in sight.
  else if (clicks && target.matches("#segments a")) byId("subject").scrollIntoView({ block: "nearest" });
};
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
for (const medium of [dark, narrow]) medium.addEventListener("change", () => view && show());
refresh();
