// Making and updating elements. Text from the data only ever becomes text nodes.

// Attributes that are undefined or false, and children that are empty, are left out.
function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

// Changes only what differs, which keeps focus, scrolling and selected text.
function fill(parent, ...wanted) {
  const children = wanted.filter(Boolean).map((child) => (child instanceof Node ? child : new Text(child)));
  for (const extra of [...parent.childNodes].slice(children.length)) extra.remove();
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old instanceof Element && old.nodeName === child.nodeName) update(old, child);
    else old.replaceWith(child);
  });
}

function update(old, node) {
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  fill(old, ...node.childNodes);
}

const narrow = matchMedia("(max-width: 700px)");
const byId = (id) => document.getElementById(id);

// The choice lives in the address, so that it outlasts a reload and can be sent to someone.
const choice = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// The address of a series, in the window that is chosen.
function address(series) {
  const { window } = choice();
  return `#${new URLSearchParams({ ...series, ...(window && { window }) })}`;
}
