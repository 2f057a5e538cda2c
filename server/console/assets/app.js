// Picks the view that the address names, and keeps it fresh while the tab is in sight.

import { closeDialog } from "./actions.js";
import { forgetToken, keepToken, read, token } from "./api.js";
import { h, show } from "./dom.js";
import { compact, sentence, setNow, time } from "./format.js";
import { button, empty, heading } from "./parts.js";
import * as alert from "./views/alert.js";
import * as alerts from "./views/alerts.js";
import * as delivery from "./views/delivery.js";
import * as lookup from "./views/lookup.js";
import * as nodes from "./views/nodes.js";
import * as overview from "./views/overview.js";
import * as rules from "./views/rules.js";
import { signIn } from "./views/signin.js";
import * as silences from "./views/silences.js";

// A view has a title, draw(answers, parameters, nodes), and load(parameters) if it needs more than the nodes' status.
const views = new Map(Object.entries({ "": overview, alerts, lookup, rules, delivery, silences, nodes }));
const missing = { title: "Not found", draw: () => heading("There is no such page") };
const refreshEvery = 2000;

const bar = document.getElementById("bar");
const main = document.getElementById("view");

let timer;
let turn = 0; // an answer to an earlier turn is thrown away
let shown = null; // the page on view: {hash, section, at, draw}

function route() {
  const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id] = path.split("/");
  const view = section === "alerts" && id ? alert : (views.get(section) ?? missing);
  return { section, view, parameters: { ...Object.fromEntries(new URLSearchParams(search.join("?"))), id } };
}

// takeToken moves a token out of the address before anything else can see it.
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  keepToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"), false);
  history.replaceState(null, "", "#/");
}

const brand = () => h("a.brand", { href: "#/" }, h("img", { src: "assets/icon.svg", alt: "", width: 24, height: 24 }), "ratewatch");

function drawBar(section, open, live) {
  const tab = ([name, view]) => h("a", { href: `#/${name}`, "aria-current": name === section && "page" },
    view.title, view === alerts && open > 0 && h("span.tally", null, compact(open), h("span.unseen", null, " firing")));
  const [tone, state] = !live ? ["bad", "Offline"] : getSelection().isCollapsed ? ["good", "Live"] : ["warn", "Selection held"];
  show(bar, h("div.inner", null,
    h("button.skip", { onclick: () => main.focus() }, "Skip to content"),
    brand(),
    h("nav", { "aria-label": "Views" }, [...views].map(tab)),
    h("div.session", null, h(`span.pulse.${tone}`, null, state), button("Sign out", signOut))));
}

function signOut() {
  forgetToken();
  refresh();
}

function drawSignIn(refused) {
  closeDialog();
  shown = null;
  document.title = "Sign in · ratewatch";
  show(bar);
  show(main, signIn(brand(), refused, refresh));
  main.querySelector("input").focus();
}

// drawPage starts afresh for a new address. The same address is only patched.
function drawPage(page, banner, content) {
  const moved = page.hash !== shown?.hash;
  if (moved && !getSelection().isCollapsed) getSelection().removeAllRanges(); // or the selected text would outlive its page
  show(main, banner, h("div.page", { key: page.section, class: banner && "stale" }, content));
  if (moved) scrollTo(0, 0);
  if (moved && shown && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  shown = page;
}

function drawOutage(section, error) {
  const last = shown?.hash === location.hash && shown.draw ? shown : { hash: location.hash, section };
  const banner = h("p.outage", { role: "alert" }, sentence(error.message),
    last.draw && ` This is how things stood at ${time(last.at)}.`, " Trying again.");
  document.title = "Offline · ratewatch";
  drawBar(section, 0, false);
  drawPage(last, banner, last.draw?.() ?? empty("Nothing can be shown until it does."));
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  takeToken();
  if (token() === null) return drawSignIn(false);
  const { section, view, parameters } = route();
  const [status, firing, ...answers] = await Promise.all([read("status"), read("alerts", { limit: 1 }), ...(view.load?.(parameters) ?? [])]);
  if (mine !== turn) return;
  if (status.error?.status === 401) {
    forgetToken();
    return drawSignIn(true);
  }
  timer = setTimeout(() => document.hidden || refresh(), refreshEvery);
  if (status.error) return drawOutage(section, status.error);

  setNow(status.time);
  const draw = () => view.draw(answers, parameters, [status, ...status.peers]);
  document.title = `${firing.open ? `(${compact(firing.open)}) ` : ""}${view.title} · ratewatch`;
  drawPage({ hash: location.hash, section, at: status.time, draw }, false, draw());
  drawBar(section, firing.open, true);
}

addEventListener("hashchange", () => {
  closeDialog();
  refresh();
});
addEventListener("acted", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
