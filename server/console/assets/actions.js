// What an operator can change, and how the page says that it is done.

import { call } from "./api.js";
import { h } from "./dom.js";
import { counted, date, sentence } from "./format.js";
import { button, field, form } from "./parts.js";

const dialog = document.getElementById("dialog");
const toast = document.getElementById("toast");
const toastTime = 8000;
let toastTimer;

function announce(text, tone) {
  toast.replaceChildren(h(`p.${tone}`, null, sentence(text)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), toastTime);
  dispatchEvent(new Event("acted"));
}

// act makes a handler of work that gives the words for its result.
const act = (work) => () => work().then((text) => announce(text, "done"), (error) => announce(error.message, "failed"));

// ask opens a form outside the view, where no refresh can touch it. Its work gives words, or a warning that waits to be read.
function ask(title, verb, work, ...content) {
  async function submit(values) {
    const { text, warning } = await work(values);
    dialog.close();
    announce(text, "done");
    if (!warning) return;
    dialog.replaceChildren(form(null, closeDialog, h("h2", { id: "dialog-title" }, sentence(text)), h("p", null, warning),
      h("div.actions", null, h("button.primary", null, "Close"))));
    dialog.showModal();
  }
  dialog.replaceChildren(form(null, submit, h("h2", { id: "dialog-title" }, title), content,
    h("div.actions", null, button("Cancel", () => dialog.close()), h("button.primary", null, verb))));
  dialog.showModal();
}

export const closeDialog = () => dialog.close();

const labels = { rule: "Rule", scope: "Rule’s scope", key: "Key fingerprint", customer: "Customer", ip: "Address", route: "Route", topic: "Topic" };

// silence offers only the given matchers, or every label if there are none.
export const silence = (matchers) => () => ask("Silence", "Silence",
  async ({ for: span, comment, ...chosen }) => {
    const made = await call("POST", "silences", { matchers: chosen, for: span, comment });
    return { text: `silenced until ${date(made.until)}`, warning: made.warning };
  },
  h("p", null, "Alerts that match every filled field are still recorded, but not sent. Clear a field to match more; * stands for any text."),
  h("div.fields", null,
    Object.keys(matchers ?? labels).map((name) => field(labels[name], name, { value: matchers?.[name] })),
    field("For, such as 30m or 8h", "for", { value: "1h", required: true, autofocus: Boolean(matchers) })),
  field("Comment", "comment", { maxlength: 2048, spellcheck: "true" }));

export const endSilence = (id) => act(async () => {
  await call("DELETE", `silences/${id}`);
  return "the silence has ended";
});

export const togglePause = ({ lane, paused }) => act(async () => {
  await call("POST", `lanes/${lane}/${paused ? "resume" : "pause"}`);
  return `the ${lane} lane is ${paused ? "running again" : "paused"}`;
});

async function resend(path) {
  const { retried } = await call("POST", path);
  return `${counted(retried, "delivery", "deliveries")} will be sent again`;
}

export const retry = (id) => act(() => resend(`deliveries/${encodeURIComponent(id)}/retry`));

export const retryAll = () => ask("Retry every dead letter?", "Retry all", async () => ({ text: await resend("deliveries/retry") }),
  h("p", null, "Each goes out again under its own id. One whose outcome is unknown may arrive twice."));
