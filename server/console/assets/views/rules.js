// The rules in force, where each came from, and how the last reload went.

import { h } from "../dom.js";
import { counted, number, sum } from "../format.js";
import { badge, card, code, heading, laneBadge, link, moment, note, table } from "../parts.js";

export const title = "Rules";

export const ruleName = ({ name, scope }) => (scope ? `${name} on ${scope}` : name);

// rulesOf adds up the nodes' rules. One that differs between nodes, as in a rollout, comes once for each version.
export function rulesOf(nodes) {
  const versions = Map.groupBy(nodes.flatMap((node) => node.rules), (rule) => JSON.stringify([rule.id, rule.levels, rule.dry_run]));
  return [...versions].map(([version, alike]) => ({
    ...alike[0], version, nodes: alike.length, matched: alike.some((rule) => rule.matched), breaches: sum(alike, (rule) => rule.breaches),
  }));
}

// byRule prefers this node's version, which is the one that its counts are judged by.
export const byRule = (rules) => new Map(rules.toReversed().map((rule) => [rule.id, rule]));

// standing says how near a subject is to a breach. A ratio rule needs both enough requests and enough failures.
export function standing({ count, threshold, share, failing = 0 }, { ratio }) {
  const volume = threshold === 0 && count > 0 ? Infinity : share;
  if (!ratio) return { share: volume, words: `${number(count)} of ${number(threshold)}` };
  const failed = failing / Math.max(1, count) / (parseFloat(ratio) / 100);
  return { share: Math.min(volume, failed), words: `${number(failing)} of ${number(count)} failing` };
}

const origins = { file: "Configuration file", default: "Built-in default", envoy: "Envoy’s configuration" };

function audience({ notify, publish }, rule) {
  const told = rule.dry_run ? [] : [...notify, ...(publish ? ["watchers"] : [])];
  return told.join(", ") || "log and console only";
}

function activity(rule) {
  if (!rule.matched) return badge("no match yet", "warn");
  return rule.breaches ? h("a", { href: link("alerts", { rule: rule.name }) }, number(rule.breaches)) : "0";
}

export function draw(answers, parameters, nodes) {
  const rules = rulesOf(nodes);
  const reach = (rule) => nodes.length > 1 && note(`on ${rule.nodes} of ${nodes.length} nodes`);
  return [
    heading(title, `${counted(rules.length, "rule")} in force`),
    h("div.card", null, table(rules, (rule) => rule.version, [
      ["Rule", (rule) => h("div.tags", null, h("strong", null, h("bdi", null, ruleName(rule))), rule.dry_run && badge("dry run")), "lead"],
      ["Alerts on", (rule) => rule.levels.map((level) => h("div.level", null, h("bdi", null, level.alerts_on),
        h("div.tags.note", null, laneBadge(level.lane), `to ${audience(level, rule)}`))), "wide"],
      ["From", (rule) => [origins[rule.origin], reach(rule)]],
      ["Breaches", activity, "figure"],
    ], "There are no rules, so nothing is counted.")),
    card("Last reload", null, table(nodes, (node) => node.node + node.started_at, [
      ["Node", (node) => [h("strong", null, node.node), note(node.reload.path ? code(node.reload.path) : "no configuration file")], "lead"],
      ["Result", ({ reload }) => reload.error
        ? [badge("refused", "bad"), " The configuration before it is still in force.", note(code(reload.error))]
        : badge("loaded", "good"), "wide"],
      ["When", (node) => moment(node.reload.time), "figure"],
    ])),
  ];
}
