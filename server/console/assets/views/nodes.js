// The nodes of the fleet, or the one that stands alone.

import { h } from "../dom.js";
import { counted, number, since } from "../format.js";
import { badge, heading, moment, note, table } from "../parts.js";

export const title = "Nodes";

function reach([own, ...peers]) {
  if (!own.fleet) return "This node stands alone.";
  return own.degraded ? "This node is cut off from the fleet, so it cannot see the others." : `${counted(peers.length + 1, "node")} in the fleet`;
}

function health({ notices }) {
  if (!notices.length) return badge("healthy", "good");
  return [
    badge(counted(notices.length, "notice"), notices.some((notice) => notice.urgent) ? "bad" : "warn"),
    notices.map((notice) => note(h("bdi", null, notice.problem))),
  ];
}

export function draw(answers, parameters, nodes) {
  const name = (node) => node.node + node.started_at;
  const figure = (text, field) => [text, (node) => number(node[field]), "figure"];
  return [
    heading(title, reach(nodes)),
    h("div.card", null, table(nodes.toSorted((a, b) => name(a).localeCompare(name(b))), name, [
      ["Node", (node) => [h("div.tags", null, h("strong", null, node.node), node === nodes[0] && badge("this node")), note(node.version)], "lead"],
      ["State", health, "wide"],
      figure("Envoy connections", "envoys"),
      figure("Requests/s", "rate"),
      figure("Requests", "requests"),
      figure("Subjects", "subjects"),
      ["Up for", (node) => moment(node.started_at, since(node.started_at)), "figure"],
    ])),
  ];
}
