// Builds elements, and brings the page up to date without disturbing whoever is using it.
// Text enters the page only here, and only as text nodes and attribute values.

const svgTags = new Set(["svg", "rect", "line", "path", "text"]);

// h("a.button", {href, onclick}, "text", child) makes an element. False and null leave a thing out.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.handlers = {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === "key") element.key = value;
    else if (name.startsWith("on")) element[name] = element.handlers[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(present));
  return element;
}

const present = (value) => value !== false && value !== null && value !== undefined;

// show makes a parent's children look like these, keeping each node that it can.
export function show(parent, ...children) {
  const selection = getSelection();
  const selected = selection.isCollapsed ? null : selection.getRangeAt(0).commonAncestorContainer;
  patchChildren(parent, [...h("div", null, children).childNodes], selected);
}

function patch(node, fresh, selected) {
  if (node === selected || node.nodeName === "OUTPUT") return; // an output belongs to its form
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name in { ...node.handlers, ...fresh.handlers }) node[name] = fresh.handlers[name] ?? null;
  node.handlers = fresh.handlers;
  patchChildren(node, [...fresh.childNodes], selected);
}

const identity = (node) => `${node.nodeName} ${node.key ?? node.classList?.[0] ?? ""}`;

function patchChildren(parent, wanted, selected) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((fresh) => {
    const node = spare.get(identity(fresh))?.shift();
    if (node) patch(node, fresh, selected);
    return node ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  // Moving a node drops its focus and selection, so the others move around it.
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement) || node.contains(selected)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
