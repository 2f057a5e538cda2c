// Who is doing what: anything wrong, the alerts that are firing, and those nearest their limits.

import { read } from "../api.js";
import { meter } from "../charts.js";
import { h } from "../dom.js";
import { compact, counted, number, sum } from "../format.js";
import { card, empty, facts, heading, link, loaded, note, partsOf, prose, subject, subjectText } from "../parts.js";
import { alertTable } from "./alerts.js";
import { byRule, ruleName, rulesOf, standing } from "./rules.js";

export const title = "Overview";

const alertsShown = 6;
const subjectsShown = 5;

export const load = () => [candidates(), read("top"), read("lanes")];

// candidates asks for the urgent alerts apart, since a storm of others would push them off the first page.
async function candidates() {
  const pages = await Promise.all([true, false].map((urgent) => read("alerts", { urgent, limit: 100 })));
  const byID = new Map(pages.flatMap(({ items = [] }) => items.map((alert) => [alert.id, alert])));
  return pages.find((page) => page.error) ?? { open: pages[1].open, items: [...byID.values()] };
}

export function draw([firing, top, lanes], parameters, nodes) {
  const notices = [...noticesOf(nodes), ...deliveryNotices(lanes)];
  return [
    heading(headline(firing, nodes), nodes[0].fleet ? `Across ${counted(nodes.length, "node")}` : `Node ${nodes[0].node}`, totals(nodes)),
    noticeList("Urgent notices", notices.filter(({ urgent }) => urgent)),
    firing.open !== 0 && card("Firing", firing.open > alertsShown && h("a", { href: link("alerts") }, `All ${number(firing.open)}`),
      loaded(firing, ({ items }) => alertTable(items.toSorted(worstFirst).slice(0, alertsShown), false))),
    noticeList("Notices", notices.filter(({ urgent }) => !urgent)), // which can be many, so the alerts come first
    h("h2.divider", null, "Nearest their limits"),
    loaded(top, ({ items }) => leaderCards(items, parameters, nodes)),
  ];
}

const urgency = (alert) => (alert.dry_run || alert.silenced_until ? 0 : alert.lane === "critical" ? 2 : 1);
const excess = (alert) => alert.peak / Math.max(1, alert.threshold);
const worstFirst = (a, b) => urgency(b) - urgency(a) || excess(b) - excess(a);

function headline(firing, nodes) {
  if (firing.error) return [h("span.lamp.warn"), "Alerts cannot be read"];
  if (firing.open) return [h("span.lamp.bad"), `${counted(firing.open, "alert")} firing`];
  return sum(nodes, (node) => node.envoys) ? [h("span.lamp.good"), "No alerts firing"] : [h("span.lamp.warn"), "Waiting for traffic"];
}

function totals(nodes) {
  const total = (name) => compact(Math.ceil(sum(nodes, (node) => node[name])));
  return facts("totals", [["Requests/s", total("rate")], ["Subjects", total("subjects")], ["Envoy connections", total("envoys")]]);
}

// noticesOf says once what several nodes say alike.
function noticesOf(nodes) {
  const all = nodes.flatMap((node) => node.notices.map((notice) => ({ ...notice, node: node.node })));
  return [...Map.groupBy(all, (notice) => notice.problem).values()].map((alike) => ({
    ...alike[0],
    remedy: prose(alike[0].remedy),
    where: nodes.length > 1 && (alike.length > 1 ? `${alike.length} of ${nodes.length} nodes` : alike[0].node),
  }));
}

function deliveryNotices({ lanes = [], channels = [], dead_letters: dead }) {
  const remedy = h("a", { href: link("delivery") }, "See delivery");
  return [
    ...lanes.filter((lane) => lane.paused).map(({ lane }) => `The ${lane} lane is paused, so its messages are waiting.`),
    ...channels.filter((channel) => channel.last_error).map(({ name }) => `Channel ${name} is failing.`),
    ...(dead ? [`${counted(dead, "message")} could not be delivered.`] : []),
  ].map((problem) => ({ problem, remedy }));
}

function noticeList(label, notices) {
  return notices.length > 0 && h("ul.notices", { key: label, "aria-label": label },
    notices.map(({ urgent, problem, remedy, where }) =>
      h(`li.notice.${urgent ? "bad" : "warn"}`, { key: problem },
        h("span.sign", { role: "img", "aria-label": urgent ? "Urgent" : "Notice" }, "!"),
        h("p", null, h("strong", null, problem), " ", remedy), where && note(where))));
}

function leaderCards(usages, { all }, nodes) {
  const rules = byRule(rulesOf(nodes));
  const cards = [...Map.groupBy(usages, (usage) => usage.rule_id)].map(([id, ofRule]) => {
    const rule = rules.get(id) ?? { name: ofRule[0].rule, levels: [] };
    const leaders = ofRule.map((usage) => ({ ...usage, ...standing(usage, rule) })).sort((a, b) => b.share - a.share);
    return h("section.card", { key: id, "aria-label": `Top subjects of ${ruleName(rule)}` },
      h("header.stacked", null, h("h3", null, ruleName(rule)), note(rule.levels.at(-1)?.alerts_on)),
      h("ol.leaders", null, leaders.slice(0, all === id ? undefined : subjectsShown).map(leader)),
      leaders.length > subjectsShown && h("footer", null,
        h("a", { href: link("", { all: all !== id && id }) }, all === id ? "Show fewer" : `Show ${leaders.length - subjectsShown} more`)));
  });
  return cards.length ? h("div.cards", null, cards) : h("div.card", null, empty("No rule has a request in its window just now."));
}

function leader(usage) {
  const parts = partsOf(usage.subject);
  return h("li", { key: subjectText(usage.subject) },
    subject(usage.subject, Object.keys(parts).length > 0 && link("lookup", parts)),
    h("div", null, meter(usage.share), note(usage.words)));
}
