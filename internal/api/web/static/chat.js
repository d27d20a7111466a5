// The chat view: the history, the composer and its settings.
import { AnswerView } from "./answer.js";
import { complete } from "./api.js";
import { byId, control, element } from "./dom.js";

// Someone who has scrolled further up than this, in pixels, is reading and is left alone.
const followDistance = 80;

let history = [];
let running = null;

function request(messages) {
  const number = (id) => (control(id).value === "" ? undefined : control(id).valueAsNumber);
  const system = control("system").value.trim();
  const thinking = control("thinking").value;
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: number("temperature"),
    seed: number("seed"),
    max_tokens: number("max-tokens"),
    chat_template_kwargs: thinking ? { enable_thinking: thinking === "on" } : undefined,
  };
}

function following(change) {
  const scroller = byId("scroller");
  const follow = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < followDistance;
  change();
  if (follow) scroller.scrollTop = scroller.scrollHeight;
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = controller !== null;
  byId("stop").hidden = controller === null;
}

async function send(content) {
  const turns = history; // a new chat replaces it while this answer may still be ending
  const question = { role: "user", content };
  const asked = request([...turns, question]);
  const view = new AnswerView();
  byId("welcome").hidden = true;
  byId("messages").append(element("article", "question", content), view.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  setRunning(new AbortController());

  let latest = { text: "", reasoning: "" };
  let frame = 0;
  const grew = (answer) => {
    latest = answer;
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      following(() => view.show(latest));
    });
  };
  try {
    latest = await complete(asked, running.signal, grew);
    following(() => view.finish(asked, latest));
  } catch (error) {
    const stopped = error.name === "AbortError";
    following(() => view.end(latest, stopped ? "Stopped." : error.message, stopped ? "cut" : "failed"));
    if (!stopped && !control("prompt").value.trim()) control("prompt").value = content;
  }
  if (latest.text || latest.reasoning) {
    turns.push(question, { role: "assistant", content: latest.text, reasoning_content: latest.reasoning });
  }
  setRunning(null);
}

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("show-settings").ariaExpanded = shown;
}

export function startChat() {
  const prompt = control("prompt");
  const composer = /** @type {HTMLFormElement} */ (byId("composer"));
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    const content = prompt.value.trim();
    if (running || !content) return;
    prompt.value = "";
    send(content);
  });
  composer.addEventListener("invalid", () => showSettings(true), { capture: true });
  prompt.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  byId("stop").addEventListener("click", () => running?.abort());
  byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
  byId("new-chat").addEventListener("click", () => {
    running?.abort();
    history = [];
    byId("messages").replaceChildren();
    byId("welcome").hidden = false;
    prompt.focus();
  });
}
