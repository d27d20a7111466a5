// The page's calls to its server.
import { byId, control } from "./dom.js";

const keyName = "idem-api-key";
let asking = null;

// Requests that are refused together share one question.
function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = /** @type {HTMLDialogElement} */ (byId("login"));
    byId("login-hint").textContent = sessionStorage.getItem(keyName)
      ? "That key was refused."
      : "It is kept until you close this tab.";
    control("key").value = "";
    dialog.addEventListener("close", () => {
      const entered = control("key").checkValidity();
      if (entered) sessionStorage.setItem(keyName, control("key").value);
      asking = null;
      resolve(entered);
    }, { once: true });
    dialog.showModal();
  });
  return asking;
}

async function call(path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem(keyName);
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error("The server does not answer.");
    });
    if (response.ok) return response;
    if (response.status === 401 && await askForKey()) continue;
    const body = await response.json().catch(() => null);
    throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
  }
}

// The page keeps to one model: that of its address, or else the first that the server shows it.
let model = new URLSearchParams(location.search).get("model");

export async function status() {
  const now = await (await call(model ? `status?${new URLSearchParams({ model })}` : "status")).json();
  model = now.model.name;
  return now;
}

// complete streams an answer, calls grew with it after each step, and returns it whole.
export async function complete(request, signal, grew) {
  const body = JSON.stringify({ ...request, model, stream: true, logits_digest: true });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const answer = { text: "", reasoning: "" };
  for await (const chunk of events(response)) {
    if (chunk.error) throw new Error(chunk.error.message);
    const choice = chunk.choices[0];
    answer.text += choice.delta.content ?? "";
    answer.reasoning += choice.delta.reasoning_content ?? "";
    grew(answer);
    if (choice.finish_reason) {
      return { ...answer, finish: choice.finish_reason, digest: choice.logits_digest, seed: chunk.seed, timings: chunk.timings };
    }
  }
  throw new Error("The connection ended before the answer did.");
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}
