// Lanes, channels, fan-outs and dead letters.

import { retry, retryAll, togglePause } from "../actions.js";
import { read } from "../api.js";
import { bar } from "../charts.js";
import { h } from "../dom.js";
import { counted, number, since, span, sum, until } from "../format.js";
import { badge, button, card, code, facts, heading, link, loaded, moment, note, pager, table } from "../parts.js";

export const title = "Delivery";

export const load = ({ after }) => [read("lanes"), read("fanouts", { limit: 20 }), read("deliveries", { dead: true, after, limit: 25 })];

const deadStates = new Set(["failed", "unknown", "expired", "dropped"]);
const purposes = { critical: "Served first, and never paused", bulk: "Uses what critical leaves", low: "The first to wait" };
const countedUpTo = 100_000;

export function draw([status, fanouts, dead], parameters, nodes) {
  const total = status.dead_letters;
  return [
    heading(title, `${nodes[0].fleet ? "Backlogs are the fleet’s. " : ""}Totals are this node’s, since it started.`),
    status.outage && h("p.outage", null, `The database is failing, so these figures may be old: ${status.outage}`),
    loaded(status, ({ lanes, channels }) => [h("div.cards.lanes", null, lanes.map(laneCard)), card("Channels", null, channelTable(channels))]),
    card("Fan-outs", null, loaded(fanouts, ({ items }) => fanoutTable(items))),
    card("Dead letters",
      total > 0 && h("div.actions", null, note(`${number(total)}${total >= countedUpTo ? " or more" : ""} in all`), button("Retry all", retryAll)),
      loaded(dead, ({ items }) => [deliveryTable(items, "No delivery has been given up on."), pager("delivery", parameters, dead)])),
  ];
}

const sent = ({ ended }) => number((ended.accepted ?? 0) + (ended.delivered ?? 0));
const waiting = ({ depth, oldest, fanouts }) => [number(depth) + (fanouts ? "+" : ""), oldest && note(`oldest ${since(oldest)}`)];

function laneCard(lane) {
  const verb = lane.paused ? "Resume" : "Pause";
  return h("section.card", { key: lane.lane, "aria-label": `The ${lane.lane} lane` },
    h("header", null,
      h("div", null, h("h2.tags", null, lane.lane, lane.paused && badge("paused", "warn")), note(purposes[lane.lane])),
      lane.lane !== "critical" && button(verb, togglePause(lane), `${verb} the ${lane.lane} lane`)),
    facts("totals", [["Waiting", waiting(lane)], ["Sent", sent(lane)], ["Cap", lane.rate]]));
}

function health({ last_error: error, held_until: held, open_breakers: breakers }) {
  return [
    h("div.tags", null,
      error ? badge("failing", "bad") : !held && !breakers && badge("running", "good"),
      held && badge(`asked to wait ${until(held)}`, "warn"),
      breakers > 0 && badge(`${counted(breakers, "breaker")} open`, "warn")),
    error && note(h("bdi", null, error)),
  ];
}

function channelTable(channels) {
  return table(channels, (channel) => channel.name, [
    ["Channel", (channel) => [h("strong", null, channel.name), note(`${channel.kind}, ${channel.rate}`)], "lead"],
    ["State", health, "wide"],
    ["Waiting", waiting, "figure"],
    ["Sent", sent, "figure"],
    ["Given up", ({ ended }) => number(sum([...deadStates], (state) => ended[state])), "figure"],
  ], "No channel is configured, so alerts reach only the log and this console.");
}

const topicName = (topic) => (topic.startsWith("alert.") ? h("a", { href: link(`alerts/${topic.slice(6)}`) }, code(topic)) : code(topic));

function fanoutTable(fanouts) {
  return table(fanouts, (fanout) => fanout.topic, [
    ["Topic", (fanout) => [topicName(fanout.topic), note(`version ${fanout.version}`)], "lead"],
    ["Progress", ({ done, left, counting }) => [
      bar(done / Math.max(1, done + left), "calm"),
      note(`${number(done)} of ${counting ? "at least " : ""}${number(done + left)}`),
    ], "gauge"],
    ["Rate", (fanout) => `${number(fanout.rate)}/s`, "figure"],
    ["Time left", (fanout) => (fanout.seconds_left ? span(fanout.seconds_left * 1000) : "unknown"), "figure"],
  ], "No event is on its way to watchers.");
}

function outcome({ state, attempts, explanation, next_attempt: next }) {
  const tone = deadStates.has(state) ? "bad" : state === "accepted" || state === "delivered" ? "good" : "plain";
  return [
    h("div.tags", null, badge(state, tone), attempts > 1 && note(`${attempts} attempts`), next && note(`next in ${until(next)}`)),
    note(h("bdi", null, explanation)),
  ];
}

export function deliveryTable(deliveries, whenEmpty) {
  return table(deliveries, (delivery) => delivery.id, [
    ["To", ({ channel, watcher }) => [h("strong", null, channel), watcher && note("watcher ", code(watcher))], "lead"],
    ["Message", ({ summary, type, topic }) => [h("bdi", null, summary || type), note(topicName(topic))], "wide"],
    ["Outcome", outcome, "wide"],
    ["When", (delivery) => moment(delivery.ended ?? delivery.created), "figure"],
    ["Action", ({ id, state, channel }) => deadStates.has(state) && button("Retry", retry(id), `Retry ${id} to ${channel}`), "action"],
  ], whenEmpty);
}
